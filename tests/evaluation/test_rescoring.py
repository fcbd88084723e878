import numpy as np
import pytest
import torch

import factories
from veilmatch.core.batch import to_numpy
from veilmatch.evaluation.rescoring import rescore
from veilmatch.evaluation.scoring import EncodedSet
from veilmatch.matching.comparison import TemplateScorer
from veilmatch.matching.normalization import CONDITIONS, AdaptiveScoreNormalizer

ROWS = np.arange(6)


def build_scorer(**matching):
    return TemplateScorer.from_config(factories.create_design(**matching), factories.CROP_SPEC)


def compute_scores(convert, scorer):
    """Rescore random templates, after applying `convert` to every array."""
    templates, original_scorer = (
        factories.create_templates(len(ROWS)).map(convert),
        build_scorer(cohort=10),
    )
    cohort = factories.create_templates(10 * len(CONDITIONS), seed=1).map(convert)
    prior = convert(np.ones((len(CONDITIONS), len(CONDITIONS), 2), np.float32))
    normalizer = AdaptiveScoreNormalizer(
        original_scorer.matcher, prior, cohort.global_vector, cohort.nodes, cohort.visible
    )
    rescored = rescore(EncodedSet(original_scorer, templates, ROWS), normalizer, scorer)
    assert type(rescored.templates.cohort_stats) is type(prior)
    expected_stats = factories.create_templates(len(ROWS)).cohort_stats
    np.testing.assert_array_equal(to_numpy(templates.cohort_stats), expected_stats)
    return rescored.score_rows(ROWS, rescored, ROWS)


@pytest.mark.parametrize("cohort", [0, 10])
def test_numpy_and_torch_give_equal_scores(cohort):
    scorer = build_scorer(cohort=cohort, dynamic=False, global_weight=0.2)
    scores = compute_scores(np.asarray, scorer)
    np.testing.assert_allclose(scores, compute_scores(torch.from_numpy, scorer), 1e-4, 1e-4)
    templates = factories.create_templates(len(ROWS))
    raw_scores = scorer.matcher.compute_raw_scores(templates, templates)
    assert np.isfinite(scores).all()
    assert np.allclose(scores, raw_scores, atol=1e-5) == (cohort == 0)
