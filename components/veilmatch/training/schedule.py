"""The learning rate schedule."""

import math


def get_learning_rate_factor(step: int, step_count: int) -> float:
    """Return the factor at `step`: a linear warm-up over the first 5%, and a cosine decay."""
    return (
        min(1.0, (step + 1) / (step_count / 20)) * (1 + math.cos(math.pi * step / step_count)) / 2
    )
