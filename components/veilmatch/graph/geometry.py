"""Node grids and bilinear sampling of feature maps.

Axes: B images, N nodes, V views, C channels, H and W the map's size, R and X a grid's rows and
columns. Positions are fractions of the map.
"""

import math

import torch
from torch import Tensor


def get_row_count(node_count: int, aspect_ratio: float, row_count: int | None = None) -> int:
    """Return `row_count`, or else the number of rows that gives nearly square cells."""
    return min(node_count, row_count or max(1, round(math.sqrt(node_count / aspect_ratio))))


def create_grid(node_count: int, row_count: int) -> Tensor:
    """Return (N, 2) cell centers, in rows of nearly equal length."""
    bounds = [node_count * row // row_count for row in range(row_count + 1)]
    return torch.tensor(
        [
            ((column + 0.5) / (bounds[row + 1] - bounds[row]), (row + 0.5) / row_count)
            for row in range(row_count)
            for column in range(bounds[row + 1] - bounds[row])
        ]
    )


def sample_nodes(map_BCHW: Tensor, positions_BN2: Tensor, wraps: bool) -> Tensor:
    """Return (B, N, C) bilinear samples (Eq. 1). A matrix product can wrap and is deterministic."""
    height, width = map_BCHW.shape[-2:]
    x_weights_BNW = _get_interpolation_weights(positions_BN2[..., 0], width, wraps)
    y_weights_BNH = _get_interpolation_weights(positions_BN2[..., 1], height, wraps=False)
    weights_BNHW = y_weights_BNH[..., :, None] * x_weights_BNW[..., None, :]
    return weights_BNHW.flatten(2) @ map_BCHW.flatten(2).mT


def rotate_map(map_BCHW: Tensor, rotations_V: Tensor) -> Tensor:
    """Return (B × V, C, H, W): the map shifted circularly by each fraction of its width."""
    weights_VWW = _get_rotation_weights(rotations_V, map_BCHW.shape[-1])
    return torch.einsum("bchw,vxw->bvchx", map_BCHW, weights_VWW).flatten(0, 1)


def sample_rotated_nodes(map_BCHW: Tensor, grid_RX2: Tensor, rotations_V: Tensor) -> Tensor:
    """Return `sample_nodes` of `rotate_map` on a rectangular grid, without the rotated maps."""
    height, width = map_BCHW.shape[-2:]
    y_weights_RH = _get_interpolation_weights(grid_RX2[:, 0, 1], height, wraps=False)
    x_weights_XW = _get_interpolation_weights(grid_RX2[0, :, 0], width, wraps=True)
    x_weights_VXW = x_weights_XW @ _get_rotation_weights(rotations_V, width)
    rows_BCRW = y_weights_RH @ map_BCHW
    return torch.einsum("bcrw,vxw->bvcrx", rows_BCRW, x_weights_VXW).flatten(3).flatten(0, 1).mT


def _get_interpolation_weights(fractions: Tensor, cell_count: int, wraps: bool) -> Tensor:
    """Return (..., cell_count) weights that interpolate between the two nearest cell centers."""
    coordinates = fractions * cell_count - 0.5
    if not wraps:
        coordinates = coordinates.clamp(0, cell_count - 1)
    offsets = coordinates[..., None] - torch.arange(cell_count, device=fractions.device)
    if wraps:
        offsets = offsets - cell_count * torch.round(offsets / cell_count)
    return (1 - offsets.abs()).clamp(min=0)


def _get_rotation_weights(rotations_V: Tensor, width: int) -> Tensor:
    centers_W = (torch.arange(width, device=rotations_V.device) + 0.5) / width
    return _get_interpolation_weights(centers_W + rotations_V[:, None], width, wraps=True)
