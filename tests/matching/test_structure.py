import pytest
import torch
from torch.testing import assert_close

from veilmatch.matching.geometry import compute_adjacency
from veilmatch.matching.node_scores import NodeComparison
from veilmatch.matching.structure import compute_structure_distance


def create_graphs(count, noise):
    """Return positions near a grid, whose adjacency is sparse, and visibilities and nodes."""
    generator = torch.Generator().manual_seed(0)
    grid = torch.cartesian_prod(torch.arange(4) / 4, torch.arange(3) / 3)
    positions = grid + noise * torch.rand(count, 12, 2, generator=generator)
    visible = 0.5 + torch.rand(count, 12, generator=generator) / 2
    nodes = torch.randn(count, 12, 4, generator=generator)
    return positions.requires_grad_(), visible.requires_grad_(), nodes


@pytest.mark.parametrize("uses_mean_gate", [True, False])
@pytest.mark.parametrize("noise", [0.1, 1e-3])  # training starts with nearly equal graphs
def test_distance_and_gradients_match_reference_loop(uses_mean_gate, noise):
    positions, visible, nodes = create_graphs(7, noise)
    probes, references = compute_adjacency(positions, 0.35, False).split([3, 4])
    comparison = NodeComparison(*nodes.split([3, 4]), *visible.split([3, 4]), uses_mean_gate)
    expected = torch.zeros(3, 4)
    for row in range(3):
        for column in range(4):
            weights = comparison.compute_weights()[:, row, column]
            errors = (probes[row] - references[column]) ** 2
            expected[row, column] = (weights @ errors @ weights).sqrt() / weights.sum()
    pair = compute_structure_distance(probes, references, comparison), expected
    assert_close(*pair, rtol=1e-4, atol=0)
    assert_close(
        *(torch.autograd.grad(each.sum(), (positions, visible), retain_graph=True) for each in pair)
    )


def test_training_saves_no_array_for_each_pair_and_node():
    positions, visible, nodes = create_graphs(200, 0.1)
    edges, sizes = compute_adjacency(positions, 0.35, False), []

    def record_size(tensor):
        sizes.append(tensor.numel())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
        compute_structure_distance(edges, edges, NodeComparison(nodes, nodes, visible, visible))
    assert max(sizes) == 200 * 200
