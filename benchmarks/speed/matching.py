"""Dynamic matching of all pairs in NumPy, against the matrix products that are its lower bound."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from numpy.typing import NDArray

from benchmarks.speed.harness import BenchmarkContext, Ratio, Workload
from veilmatch import Template
from veilmatch.core.config import GraphSettings, MatchingSettings
from veilmatch.graph.geometry import create_grid, get_row_count
from veilmatch.matching.graph_score import GraphMatcher

TEMPLATE_COUNT = 1536
GRAPH = GraphSettings(nodes=32)
VECTOR_SIZE = 512
BLOCK_SIZE = 128  # the fastest for the matrix products


def run(context: BenchmarkContext) -> Iterator[Ratio]:
    count, rng = context.scale_count(TEMPLATE_COUNT), np.random.default_rng(0)
    probes, references = _create_templates(count, rng), _create_templates(count, rng)
    probes_NQD = np.ascontiguousarray(probes.unrotated_nodes.transpose(1, 0, 2))
    references_NDG = np.ascontiguousarray(references.unrotated_nodes.transpose(1, 2, 0))
    blocks = [slice(start, start + BLOCK_SIZE) for start in range(0, count, BLOCK_SIZE)]

    def compute_products(_: int) -> int:
        for rows, columns in product(blocks, blocks):
            np.matmul(probes_NQD[:, rows], references_NDG[..., columns])
            np.matmul(probes.unrotated_vector[rows], references.unrotated_vector[columns].T)
        return count**2

    def create_workload(**settings: float) -> Workload:
        matcher = GraphMatcher(MatchingSettings(dynamic=True, **settings), GRAPH.radius, False)
        return lambda _: matcher.compute_raw_scores(probes, references).size

    products, dynamic, total = context.time_workloads(
        compute_products, create_workload(structure_weight=0), create_workload()
    )
    for work, ours in (
        (f"Dynamic matching, a pair of {GRAPH.nodes} nodes", dynamic),
        ("The structure term", np.subtract(total, dynamic).tolist()),
    ):
        yield Ratio(work=work, ours=ours, peer="matrix products", theirs=products, is_cost=True)


def normalize_vectors(values: NDArray[np.float32]) -> NDArray[np.float32]:
    return values / np.linalg.norm(values, axis=-1, keepdims=True)


def _create_templates(count: int, rng: np.random.Generator) -> Template:
    """Return random templates, with nodes up to `max_offset` from their grid positions."""

    def sample_normal(*shape: int) -> NDArray[np.float32]:
        return rng.standard_normal((count, 1, *shape), np.float32)

    grid_N2 = create_grid(GRAPH.nodes, get_row_count(GRAPH.nodes, aspect_ratio=1)).numpy()
    offsets = GRAPH.max_offset * np.tanh(sample_normal(GRAPH.nodes, 2) / 2)
    unused = np.empty((count, 0), np.float32)
    return Template(
        global_vector=normalize_vectors(sample_normal(VECTOR_SIZE)),
        nodes=normalize_vectors(sample_normal(GRAPH.nodes, GRAPH.node_size)),
        positions=(grid_N2 + offsets).clip(0, 1),
        visible=1 / (1 + np.exp(-sample_normal(GRAPH.nodes))),
        conditions=unused,
        cohort_stats=unused,
    )
