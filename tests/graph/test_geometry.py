import itertools
import math

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from veilmatch.graph import geometry
from veilmatch.matching.geometry import compute_adjacency
from veilmatch.training.losses import compute_node_spacing


@pytest.mark.parametrize(
    ("nodes", "aspect_ratio"), list(itertools.product([2, 7, 8, 32, 128], [1, 2]))
)
def test_grid_has_distinct_nodes_centered_on_crop(nodes, aspect_ratio):
    grid = geometry.create_grid(nodes, geometry.get_row_count(nodes, aspect_ratio))
    assert len(grid.unique(dim=0)) == nodes
    assert ((grid > 0) & (grid < 1)).all()
    assert float(grid[:, 0].mean()) == pytest.approx(0.5)


def test_sampling_matches_grid_sample():
    rng = torch.Generator().manual_seed(0)
    maps, positions = torch.randn(2, 3, 5, 7, generator=rng), torch.rand(2, 40, 2, generator=rng)
    expected = F.grid_sample(
        maps, positions[:, None] * 2 - 1, padding_mode="border", align_corners=False
    )
    assert_close(geometry.sample_nodes(maps, positions, wraps=False), expected[:, :, 0].mT)


def test_wrapping_sample_at_seam_interpolates_both_ends():
    maps = torch.tensor([2.0, 0.0, 0.0, 6.0]).view(1, 1, 1, 4)
    assert geometry.sample_nodes(maps, torch.tensor([[[0.0, 0.5]]]), wraps=True).item() == 4


def test_rotation_by_whole_cells_equals_roll():
    maps = torch.randn(2, 3, 4, 8, generator=torch.Generator().manual_seed(0))
    views = geometry.rotate_map(maps, torch.tensor([-0.25, 0, 0.125])).unflatten(0, (2, 3))
    assert_close(views, torch.stack([maps.roll(cells, -1) for cells in (2, 0, -1)], dim=1))


@pytest.mark.parametrize("wraps", [False, True])
def test_adjacency_matches_reference_loop(wraps):
    positions = torch.rand(9, 2, generator=torch.Generator().manual_seed(1))
    edges = compute_adjacency(positions, 0.4, wraps)
    for a, b in itertools.product(range(9), repeat=2):
        dx, dy = (positions[a] - positions[b]).abs().tolist()
        distance = math.hypot(min(dx, 1 - dx) if wraps else dx, dy)
        expected = math.exp(-(distance**2) / (2 * 0.4**2)) if distance < 0.4 else 0
        assert float(edges[a, b]) == pytest.approx(expected, abs=1e-6)
    assert (edges == 0).any()


def test_coincident_nodes_have_finite_gradient_and_zero_spacing():
    positions = torch.full((3, 2), 0.5, requires_grad=True)
    compute_adjacency(positions, 0.3, wraps=False).sum().backward()
    assert positions.grad.isfinite().all()
    assert compute_node_spacing(positions.detach(), wraps=False) == 0
    assert float(compute_node_spacing(geometry.create_grid(16, 4), False)) == pytest.approx(0.25)
