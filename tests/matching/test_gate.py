from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from factories import create_templates
from veilmatch.core.config import GateLimits, MatchingSettings
from veilmatch.errors import ModelMismatch
from veilmatch.matching import gate
from veilmatch.matching.comparison import TemplateScorer
from veilmatch.matching.gate import FailureCode, QualityGate
from veilmatch.matching.graph_score import GraphMatcher


def create_scorer(**limits):
    matcher = GraphMatcher(MatchingSettings(), 0.3, wraps=False)
    return TemplateScorer(matcher, QualityGate(GateLimits(**limits)))


def create_templates_with_shared_node(seed):
    """Return 14 templates, the first 9 of which have one occluder. Number 8 has another too."""
    rng = np.random.default_rng(seed)
    nodes = rng.standard_normal((14, 1, 5, 32), np.float32)
    nodes /= np.linalg.norm(nodes, axis=-1, keepdims=True)
    nodes[:9, :, 0] = nodes[0, :, 0]
    visible = np.ones((14, 1, 5), np.float32)
    visible[:, :, 0] = rng.random((14, 1)) ** 0.3
    visible[8, :, 1:3] = 0
    batch = replace(create_templates(14, seed=seed), nodes=nodes, visible=visible)
    batch.cohort_stats[:] = 0.3, 1
    return replace(batch, strength=np.ones(14, np.float32))


def compute_reference_code(first, second):
    visible = first.unrotated_visible[0], second.unrotated_visible[0]
    if min(each.mean() for each in visible) < 0.3:
        return FailureCode.OCCLUDED
    if (visible[0] * visible[1]).mean() < 0.15:
        return FailureCode.LOW_OVERLAP
    is_low_quality = max(first.strength[0], second.strength[0]) < 0.5
    return FailureCode.LOW_QUALITY if is_low_quality else FailureCode.NONE


@pytest.mark.parametrize("seed", range(3))
def test_failure_codes_match_reference_loop(to_array, seed):
    rng = np.random.default_rng(seed)
    visible, strength = rng.random((25, 3, 5), np.float32) ** 1.5, rng.random(25, np.float32)
    batch = replace(create_templates(25, views=3, seed=seed), visible=visible, strength=strength)
    expected = [[compute_reference_code(batch[q], batch[g]) for g in range(25)] for q in range(20)]
    assert set(np.ravel(expected)) == set(range(FailureCode.SHARED_OCCLUDER))
    scorer, batch = create_scorer(min_visible=0.3, min_strength=0.5), batch.map(to_array)
    comparison = scorer.compare(batch[:20], batch)
    assert comparison.failure_codes_QG.tolist() == expected
    assert np.isfinite(np.asarray(comparison.scores_QG)).all()
    masked = np.where(expected, -np.inf, comparison.scores_QG)
    assert_array_equal(scorer.score(batch[:20], batch), masked)


def test_identical_nodes_never_match_with_low_visibility(to_array):
    visible = [[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [0, 0, 0, 1, 1], [1, 0, 0, 0, 0], [0, 0, 0, 0, 0]]
    batch = replace(create_templates(1)[[0] * 5], visible=np.float32(visible)[:, None]).map(
        to_array
    )
    scores = np.asarray(create_scorer(min_visible=0.3).score(batch, batch))
    assert not np.isnan(scores).any()
    assert np.argwhere(np.isfinite(scores)).tolist() == [
        [0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [2, 0], [2, 2],
    ]  # fmt: skip


@pytest.mark.parametrize("seed", range(3))
def test_shared_occluder_fails_only_similar_pairs(to_array, seed, monkeypatch):
    monkeypatch.setattr(gate, "BLOCK_SIZE", 4)
    batch, scorer = create_templates_with_shared_node(seed), create_scorer(min_strength=0.5)
    visible, vectors = batch.visible[:, 0, 0], batch.unrotated_vector
    expected = np.zeros((14, 14), bool)
    for a, b in np.ndindex(8, 8):
        expected[a, b] = visible[a] * visible[b] > 0.5 and vectors[a] @ vectors[b] < 0.7
    batch = batch.map(to_array)
    codes = scorer.gate.compute_failure_codes(batch, scorer.matcher.prepare(batch))
    assert_array_equal(codes, expected * FailureCode.SHARED_OCCLUDER)
    ungated = replace(batch, strength=None)
    is_failed = np.isinf(np.asarray(scorer.score(batch, batch)))
    assert_array_equal(is_failed, expected & np.asarray(scorer.score(ungated, ungated) > 0))
    assert 0 < is_failed.sum() < expected.sum()
    assert not is_failed.diagonal().any()


@pytest.mark.parametrize("seed", range(3))
def test_shared_occluder_needs_no_margin_if_one_image_has_low_quality(to_array, seed):
    batch = create_templates_with_shared_node(seed)
    batch.global_vector[:] = batch.global_vector[0]
    low_quality = replace(batch, strength=0.4 * batch.strength).map(to_array)
    expected = np.outer(batch.visible[:8, 0, 0], batch.visible[:8, 0, 0]) > 0.5
    np.fill_diagonal(expected, True)
    compute_codes = create_scorer(min_strength=0.5).gate.compute_failure_codes
    batch = batch.map(to_array)
    assert not compute_codes(batch, batch).any()
    codes = compute_codes(low_quality, batch)[:8, :8]
    assert_array_equal(codes, expected * FailureCode.SHARED_OCCLUDER)


def test_narrow_nodes_are_not_searched_for_shared_occluders():
    batch = create_templates_with_shared_node(0)
    assert not create_scorer(shared_node_min_size=33).gate.compute_failure_codes(batch, batch).any()


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (FailureCode.OCCLUDED, "the visible fraction is 0.400, below the minimum of 0.5"),
        (FailureCode.LOW_OVERLAP, "mutually visible fraction is 0.200, below the minimum of 0.25"),
        (FailureCode.LOW_QUALITY, "the quality is 0.600, below the minimum of 0.75"),
        (FailureCode.SHARED_OCCLUDER, "the same occluder (a node's cosine is 0.723)"),
    ],
)
def test_failure_description_gives_value_and_limit(code, expected):
    visible = np.float32([[[1, 1, 0, 0, 0]], [[0, 1, 1, 1, 0]]])
    batch = replace(create_templates(2), visible=visible, strength=np.float32([0.6, 0.3]))
    quality_gate = create_scorer(min_visible=0.5, min_strength=0.75).gate
    assert quality_gate.describe_failure(code, batch[0], batch[1]).endswith(expected)


def test_templates_of_two_models_are_rejected():
    with pytest.raises(ModelMismatch, match=r"first.*second"):
        create_scorer().score(
            create_templates(1, model_id="first"), create_templates(1, model_id="second")
        )
