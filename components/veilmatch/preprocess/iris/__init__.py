"""Iris segmentation, masking and rubber-sheet normalization."""
