"""The structure term's forward and backward pass, against the sum by node that searches use."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from benchmarks.speed.harness import BenchmarkContext, Ratio
from veilmatch.graph.geometry import create_grid, get_row_count
from veilmatch.matching.geometry import compute_adjacency
from veilmatch.matching.structure import sum_errors_by_node, sum_factorized_errors

SIZES = (64, 64), (64, 128), (128, 128)  # nodes and images
RADIUS, MAX_OFFSET = 0.25, 0.1


def run(context: BenchmarkContext) -> Iterator[Ratio]:
    return (_measure_gradient(context, *size) for size in SIZES)


def _measure_gradient(context: BenchmarkContext, node_count: int, image_count: int) -> Ratio:
    offsets = torch.rand(image_count, node_count, 2, generator=torch.Generator().manual_seed(0))
    grid = create_grid(node_count, get_row_count(node_count, 1))
    edges = compute_adjacency(grid + MAX_OFFSET * offsets, RADIUS, wraps=False).requires_grad_()
    visible = torch.ones(image_count, node_count)
    weights = torch.ones(node_count, image_count, image_count)
    gradients = {}

    def run_pass(sum_errors: Callable[..., Tensor], arguments: list[Tensor], _: int) -> int:
        [gradient] = torch.autograd.grad(sum_errors(edges, edges.detach(), *arguments).sum(), edges)
        # The sum by node visits each edge once, and only near the diagonal.
        gradients[sum_errors] = (gradient + gradient.mT) * (edges.detach() > 0)
        return 1

    ours, theirs = context.time_workloads(
        partial(run_pass, sum_factorized_errors, [visible, visible]),
        partial(run_pass, sum_errors_by_node, [weights]),
    )
    actual, expected = gradients.values()
    return Ratio(
        work=f"Structure term and gradient, {node_count} nodes, batch {image_count}",
        ours=ours,
        peer="sum by node",
        theirs=theirs,
        checks=f"gradients differ by {(actual - expected).norm() / expected.norm():.0e}",
    )
