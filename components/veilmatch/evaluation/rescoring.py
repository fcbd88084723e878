"""Ablations without training: DGR's templates, scored with other matching settings."""

from dataclasses import replace
from typing import cast

from veilmatch.core.batch import get_namespace
from veilmatch.core.template import Template
from veilmatch.evaluation.scoring import EncodedSet
from veilmatch.matching.comparison import TemplateScorer
from veilmatch.matching.normalization import AdaptiveScoreNormalizer


def rescore(
    encoded: EncodedSet, normalizer: AdaptiveScoreNormalizer, scorer: TemplateScorer
) -> EncodedSet:
    """Return `encoded` for `scorer`, with the cohort statistics that its settings give."""
    templates = cast("Template", encoded.templates)
    if scorer.matcher.settings.cohort:
        normalizer = replace(normalizer, matcher=scorer.matcher)
        normalizer = replace(normalizer, prior_KK2=normalizer.estimate_prior())
        templates = normalizer.add_statistics(templates)
    else:
        identity_BK2 = get_namespace(templates.cohort_stats).ones_like(templates.cohort_stats)
        identity_BK2[..., 0] = 0
        templates = replace(templates, cohort_stats=identity_BK2)
    return replace(encoded, scorer=scorer, templates=templates)
