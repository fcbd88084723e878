"""Graph scores, score normalization, the quality gate and threshold tables."""
