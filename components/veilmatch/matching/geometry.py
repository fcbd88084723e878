"""Distances and edges between nodes. Axes: N nodes. Positions are fractions of the crop."""

from veilmatch.core.batch import Array, get_namespace
from veilmatch.core.config import MatchingSettings


def compute_squared_distances(positions_N2: Array, wraps: bool) -> Array:
    """Return (..., N, N) squared distances. With `wraps`, x is periodic."""
    xp = get_namespace(positions_N2)
    x_N, y_N = positions_N2[..., 0], positions_N2[..., 1]
    dx_NN = x_N[..., :, None] - x_N[..., None, :]
    if wraps:
        dx_NN = dx_NN - xp.round(dx_NN)
    return dx_NN**2 + (y_N[..., :, None] - y_N[..., None, :]) ** 2


def compute_adjacency(positions_N2: Array, radius: float, wraps: bool) -> Array:
    """Return (..., N, N) edge weights (Eq. 2): a Gaussian of the distance, 0 beyond `radius`."""
    squared_NN = compute_squared_distances(positions_N2, wraps)
    xp = get_namespace(squared_NN)
    return xp.exp(-squared_NN / (2 * radius**2)) * (squared_NN < radius**2)


def get_view_rotations(settings: MatchingSettings, crop_width: int) -> list[float]:
    """Return each view's rotation as a fraction of a turn. Each side of a pair rotates by half."""
    steps = range(-settings.shifts, settings.shifts + 1)
    return [step * settings.shift_step / (2 * crop_width) for step in steps]
