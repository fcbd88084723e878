import itertools
import math
from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close

from factories import create_templates
from veilmatch.core.config import MatchingSettings
from veilmatch.device import to_tensors
from veilmatch.matching import graph_score
from veilmatch.matching.graph_score import GraphMatcher
from veilmatch.matching.node_scores import NodeComparison

RADIUS = 0.6


def create_matcher(wraps=False, **settings):
    settings = {"global_weight": 0.3, "structure_weight": 0.7} | settings
    return GraphMatcher(MatchingSettings(**settings), RADIUS, wraps)


def create_occluded_templates(count, seed, **shape):
    clean = create_templates(count, seed=seed, **shape)
    uniform = np.random.default_rng(seed).random(clean.visible.shape, np.float32)
    return replace(clean, visible=(2 * uniform - 0.25).clip(0, 1))


def compute_edge(positions, first, second, wraps):
    dx, dy = abs(positions[first] - positions[second]).tolist()
    distance = math.hypot(min(dx, 1 - dx) if wraps else dx, dy)
    return math.exp(-(distance**2) / (2 * RADIUS**2)) if distance < RADIUS else 0


def compute_reference_score(probe, reference, view, dynamic, wraps):
    first = probe.map(lambda values: values[0, view])
    second = reference.map(lambda values: values[0, -1 - view])
    cosines = [float(a @ b) for a, b in zip(first.nodes, second.nodes, strict=True)]
    overlap = (first.visible * second.visible).tolist()
    min_cosine = fmean(cosines, overlap) - 1e-6 if dynamic else -1
    weights = [w * (cosine >= min_cosine) for cosine, w in zip(cosines, overlap, strict=True)]
    squared_error = 0
    for a, b in itertools.product(range(len(weights)), repeat=2):
        edge, other_edge = (compute_edge(t.positions, a, b, wraps) for t in (first, second))
        squared_error += weights[a] * weights[b] * (edge - other_edge) ** 2
    structure = math.sqrt(squared_error) / max(1, sum(weights))
    node_score = fmean(cosines, weights) * math.sqrt(fmean(overlap))
    return 0.3 * float(first.global_vector @ second.global_vector) + 0.7 * (node_score - structure)


@pytest.mark.parametrize("dynamic", [True, False])
@pytest.mark.parametrize(("views", "wraps"), [(1, False), (3, True)])
@pytest.mark.parametrize("create", [create_templates, create_occluded_templates])
def test_raw_scores_match_reference_loop(to_array, dynamic, views, wraps, create):
    probes, references = create(3, views=views, seed=1), create(4, views=views, seed=2)
    matcher = create_matcher(wraps, dynamic=dynamic)
    scores = matcher.compute_raw_scores(probes.map(to_array), references.map(to_array))
    assert type(scores) is type(to_array(probes.nodes))
    assert scores.dtype == to_array(probes.nodes).dtype
    for q, g in np.ndindex(3, 4):
        expected = max(
            compute_reference_score(probes[q], references[g], view, dynamic, wraps)
            for view in range(views)
        )
        assert float(scores[q, g]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_scores_are_symmetric_and_maximal_for_identical_templates(to_array, seed):
    batch = create_templates(6, nodes=3 + seed, views=3, seed=seed).map(to_array)
    scores = np.asarray(create_matcher().compute_raw_scores(batch, batch))
    assert_allclose(scores, scores.T, atol=1e-5)
    assert_allclose(scores.diagonal(), 1, atol=1e-5)
    assert scores.max() <= 1 + 1e-6


@pytest.mark.parametrize("seed", range(6))
def test_scores_ignore_node_order_and_fully_occluded_nodes(to_array, seed):
    rng, batch = np.random.default_rng(seed), create_occluded_templates(6, seed, nodes=9)
    is_occluded = (batch.visible == 0)[..., None]
    fields = {
        "nodes": np.where(is_occluded, -batch.nodes, batch.nodes),
        "positions": np.where(is_occluded, 1 - batch.positions, batch.positions),
        "visible": batch.visible,
    }
    order = rng.permutation(9)
    changed = replace(batch, **{name: values[:, :, order] for name, values in fields.items()})
    score = create_matcher(dynamic=bool(seed % 2)).compute_raw_scores
    expected, actual = (score(t.map(to_array), t.map(to_array)) for t in (batch, changed))
    assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("dynamic", [True, False])
@pytest.mark.parametrize("block_size", [1, 60, 300])
def test_scores_do_not_depend_on_blocks_or_preparation(to_array, dynamic, block_size, monkeypatch):
    probes = create_occluded_templates(19, 1, views=3).map(to_array)
    references = create_occluded_templates(5, 2, views=3).map(to_array)
    matcher = create_matcher(dynamic=dynamic)
    expected = matcher.score_block(probes, references)
    monkeypatch.setattr(graph_score, "CPU_BLOCK_SIZE", block_size)
    monkeypatch.setattr(graph_score, "CPU_NODE_BLOCK_SIZE", block_size)
    assert matcher.get_block_shape(probes, references)[0] < len(probes)
    for each in (references, matcher.prepare(references)):
        assert_allclose(matcher.compute_raw_scores(probes, each), expected, atol=1e-5)


def test_empty_batches_give_empty_scores(to_array):
    batch = create_templates(3).map(to_array)
    assert create_matcher().compute_raw_scores(batch[:0], batch).shape == (0, 3)
    assert create_matcher().compute_raw_scores(batch, batch[:0]).shape == (3, 0)


@pytest.mark.parametrize("dynamic", [True, False])
def test_gradients_match_finite_differences(dynamic):
    batch = to_tensors(create_templates(4, views=3, seed=1)).map(torch.Tensor.double)
    batch.visible[:, :, 1] = 0.5
    names = "global_vector", "nodes", "positions", "visible"

    def score(*values):
        changed = replace(batch, **dict(zip(names, values, strict=True)))
        return create_matcher(dynamic=dynamic).score_block(changed[:2], changed[2:])

    inputs = [getattr(batch, name).clone().requires_grad_() for name in names]
    assert_close(score(*inputs), score(*(each.detach() for each in inputs)))
    assert torch.autograd.gradcheck(score, inputs, fast_mode=True)


@pytest.mark.parametrize("dynamic", [True, False])
def test_gradients_are_finite_for_identical_and_fully_occluded_templates(dynamic):
    batch = to_tensors(create_templates(3))
    batch.visible[0] = 0
    inputs = [each.requires_grad_() for each in (batch.nodes, batch.positions, batch.visible)]
    total = create_matcher(dynamic=dynamic).score_block(batch, batch).sum()
    gradients = torch.autograd.grad(total, inputs)
    assert all(gradient.isfinite().all() and gradient.any() for gradient in gradients)


def test_mean_gate_keeps_equal_cosines_despite_rounding(to_array):
    cosines = np.random.default_rng(0).random((2000, 1, 1), np.float32).repeat(7, 1)
    assert (cosines.mean(1) > cosines[:, 0]).any()
    ones = to_array(np.ones((2000, 7), np.float32))
    nodes = NodeComparison(ones[:1, :, None], to_array(cosines), ones[:1], ones, True)
    assert nodes.compute_weights().all()


@pytest.mark.parametrize(("dynamic", "expected"), [(True, 1), (False, 0.72)])
def test_mean_gate_discards_a_replaced_node(to_array, dynamic, expected):
    clean, occluded = create_templates(1).map(to_array), create_templates(1).map(to_array)
    occluded.nodes[:, :, 2] *= -1
    score = create_matcher(dynamic=dynamic).compute_raw_scores(clean, occluded).item()
    assert score == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("dynamic", [True, False])
def test_score_without_nodes_is_the_cosine(to_array, dynamic):
    batch = create_templates(4, nodes=0).map(to_array)
    scores = create_matcher(dynamic=dynamic).compute_raw_scores(batch, batch)
    assert_allclose(scores, batch.unrotated_vector @ batch.unrotated_vector.T, atol=1e-6)


def test_impostor_variance_is_independent_of_overlap(to_array):
    clean = create_templates(300, nodes=40)
    quarter = replace(clean, visible=clean.visible * (np.arange(40) < 10))
    matcher = create_matcher(dynamic=False, global_weight=0, structure_weight=0)
    clean_std, quarter_std = (
        matcher.compute_raw_scores(each[:150].map(to_array), clean[150:].map(to_array)).std()
        for each in (clean, quarter)
    )
    assert float(quarter_std / clean_std) == pytest.approx(1, rel=0.05)
