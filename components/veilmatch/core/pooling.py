"""Weights that average regions of a feature map, for both the ONNX and the PyTorch encoders."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

MAX_TEXTURE_CHANNELS = 256


def compute_area_weights(edges: ArrayLike, size: int) -> NDArray[np.float64]:
    """Return how much of each of `size` cells lies between consecutive fractional `edges`."""
    below = (np.asarray(edges)[:, None] * size - np.arange(size)).clip(0, 1)
    return np.diff(below, axis=0)


def create_texture_pooling(height: int, width: int, wraps: bool) -> NDArray[np.float32]:
    """Return (positions, 2) weights that average the upper and the lower part of the subject."""
    rows, columns = ((0, 0.5, 1), (0, 1)) if wraps else ((0.25, 0.5, 1), (0.25, 0.75))
    weights = np.kron(compute_area_weights(rows, height), compute_area_weights(columns, width))
    return (weights / weights.sum(1, keepdims=True)).T.astype(np.float32)
