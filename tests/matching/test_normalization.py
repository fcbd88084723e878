from statistics import fmean, stdev

import numpy as np
import pytest
from numpy.testing import assert_allclose

from factories import create_templates
from veilmatch.core.config import GateLimits, MatchingSettings
from veilmatch.matching import normalization
from veilmatch.matching.comparison import TemplateScorer
from veilmatch.matching.gate import QualityGate
from veilmatch.matching.graph_score import GraphMatcher
from veilmatch.matching.normalization import (
    CONDITIONS,
    AdaptiveScoreNormalizer,
    compute_top_statistics,
)

CONDITION_COUNT, MEMBER_COUNT, TOP_COUNT = len(CONDITIONS), 15, 3
MATCHER = GraphMatcher(MatchingSettings(), 0.6, wraps=False)
COHORT = create_templates(CONDITION_COUNT * MEMBER_COUNT, seed=3)
PRIOR = np.random.default_rng(0).random((CONDITION_COUNT, CONDITION_COUNT, 2), np.float32)


def create_normalizer(to_array, cohort=COHORT, dynamic=True):
    arrays = PRIOR, cohort.global_vector, cohort.nodes, cohort.visible
    return AdaptiveScoreNormalizer(MATCHER.with_settings(dynamic=dynamic), *map(to_array, arrays))


def score_cohort(batch, dynamic=True):
    matcher = MATCHER.with_settings(structure_weight=0, dynamic=dynamic)
    return matcher.compute_raw_scores(batch, COHORT).reshape(-1, CONDITION_COUNT, MEMBER_COUNT)


def compute_reference_statistics(scores):
    top = sorted(scores.tolist())[-TOP_COUNT:]
    return fmean(top), max(stdev(top), 1e-3)


def test_normalized_scores_match_reference_loop(to_array):
    probes, references = create_templates(3, seed=1), create_templates(4, seed=2)
    raw_scores = MATCHER.compute_raw_scores(probes, references)
    scorer = TemplateScorer(MATCHER, QualityGate(GateLimits()))
    scores = scorer.score(probes.map(to_array), references.map(to_array))
    for q, g in np.ndindex(3, 4):
        sides = [
            sum(other.conditions[0, k] * own.cohort_stats[0, k] for k in range(CONDITION_COUNT))
            for own, other in ((probes[q], references[g]), (references[g], probes[q]))
        ]
        expected = fmean((raw_scores[q, g] - mean) / std for mean, std in sides)
        assert float(scores[q, g]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("dynamic", [True, False])
@pytest.mark.parametrize("in_blocks", [True, False])
def test_cohort_statistics_match_reference_loop(to_array, dynamic, in_blocks):
    batch, normalizer = create_templates(3), create_normalizer(to_array, dynamic=dynamic)
    actual = normalizer.add_statistics(batch.map(to_array), in_blocks=in_blocks).cohort_stats
    scores = score_cohort(batch, dynamic)
    for row, condition in np.ndindex(3, CONDITION_COUNT):
        mean, std = compute_reference_statistics(scores[row, condition])
        prior_std = batch.conditions[row] @ PRIOR[:, condition, 1]
        assert_allclose(actual[row, condition], [mean, (std + prior_std) / 2], atol=1e-5)


def test_empty_cohort_uses_the_prior(to_array):
    batch, normalizer = create_templates(3), create_normalizer(to_array, COHORT[:0])
    actual = normalizer.add_statistics(batch.map(to_array)).cohort_stats
    assert_allclose(actual, np.einsum("bk,kcs->bcs", batch.conditions, PRIOR), atol=1e-6)
    assert_allclose(normalizer.estimate_prior(), PRIOR)


@pytest.mark.parametrize("sample_size", [4, MEMBER_COUNT])
def test_prior_excludes_each_member_under_every_condition(to_array, sample_size, monkeypatch):
    monkeypatch.setattr(normalization, "MAX_PRIOR_MEMBERS", sample_size)
    prior, scores = create_normalizer(to_array).estimate_prior(), score_cohort(COHORT)
    for own, other in np.ndindex(CONDITION_COUNT, CONDITION_COUNT):
        statistics = [
            compute_reference_statistics(np.delete(scores[own * MEMBER_COUNT + m, other], m))
            for m in range(sample_size)
        ]
        assert_allclose(prior[own, other], np.mean(statistics, 0), atol=1e-5)


def test_constant_scores_have_a_positive_standard_deviation(to_array):
    assert_allclose(compute_top_statistics(to_array(np.full(3, 0.5))), [0.5, 1e-3])
