"""Fits a `QualityModel`.

The impostor scores within a group show how much its condition inflates scores. The pair network
learns to predict that from one pair, so that it also applies to conditions that it has not seen.
Scores are standardized. Axes: B images, C conditions, S a group's images, P pairs, F features.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from veilmatch.core.template import Template
from veilmatch.data.selection import RowIndices
from veilmatch.evaluation.quality_samples import GROUPS_PER_SELECTION, QualitySamples
from veilmatch.matching.descriptors import CleanStatistics
from veilmatch.matching.graph_score import GraphMatcher
from veilmatch.matching.normalization import normalize_scores
from veilmatch.matching.perceptron import Floats, Perceptron
from veilmatch.matching.quality_model import (
    MIN_CORRECTED_SCORE,
    ImageEncoder,
    QualityModel,
    get_regression_inputs,
)

MAX_CLEAN_IMAGES = 2500
# Errors count only between these scores, which span the thresholds of all practical rates.
LOWEST_THRESHOLD, STRICT_THRESHOLD, HIGHEST_THRESHOLD = 1.7, 2.3, 6.8
OFFSET_NOISE, SCALE_NOISE = 0.4, 0.5  # of the estimates between two groups
TEXTURE_RIDGE, NOISE_STD, STEPS_PER_CONDITION = 0.2, 0.2, 5
MAX_MIN_QUALITY = 0.3
MIN_RELIABLE_IDENTITIES, EXEMPT_QUANTILE = 300, 0.25
# Loss weights of a score above and below its target.
IMPOSTOR_WEIGHTS, GENUINE_WEIGHTS, FALSE_MATCH_WEIGHT = (0.9, 0.1), (2.0, 1.0), 15.0
HIGH_SCORE_WEIGHT = 0.2  # of a score that is below its target, but above every threshold
# Weights of each kind of pair.
FOREIGN_WEIGHT = 3.0  # both have a part of another subject, which inflates scores most
CLEAN_WEIGHTS = 2.5, 1.25, 2.5  # of genuine pairs, impostor pairs and identical images
MATE_WEIGHT = 12.0  # in addition: two images of one subject with the same defect
ONE_SIDED_WEIGHT = 3.0  # one image is clean
UNLIKE_WEIGHT = 0.5  # the images have different defects
COPY_WEIGHT = 0.03  # an image and its occluded copy are like impostors with one printed mask


class Pairs(NamedTuple):
    """Rows index the clean templates followed by the degraded ones."""

    first_P: RowIndices
    second_P: RowIndices
    scores_P: Floats
    targets_P: Floats
    weights_P: Floats


@dataclass(frozen=True, eq=False)
class ScoredTemplates:
    templates: Template
    labels_B: NDArray[np.intp]
    matcher: GraphMatcher
    mean: float = 0
    std: float = 1

    def score(self, first: RowIndices, second: RowIndices) -> tuple[Floats, NDArray[np.bool_]]:
        """Return the scores of all combinations, and whether each is an impostor pair."""
        probes, references = self.templates[first], self.templates[second]
        raw = self.matcher.compute_raw_scores(probes, references)
        scores = (normalize_scores(raw, probes, references) - self.mean) / self.std
        return scores, self.labels_B[first, None] != self.labels_B[second]


def fit_quality_model(samples: QualitySamples, matcher: GraphMatcher) -> QualityModel:
    clean_count, sources_CS = len(samples.clean), samples.sources_CS
    sources_B = np.concatenate([np.arange(clean_count), sources_CS.ravel()])
    templates = Template.join([samples.clean, samples.degraded])
    scored = ScoredTemplates(templates, samples.labels[sources_B], matcher)
    clean_rows = np.arange(clean_count)[:MAX_CLEAN_IMAGES]
    scores, is_impostor = scored.score(clean_rows, clean_rows)
    mean, std = float(scores[is_impostor].mean()), float(scores[is_impostor].std())
    scored = replace(scored, mean=mean, std=std)
    groups_CS = clean_count + np.arange(sources_CS.size).reshape(sources_CS.shape)

    offsets_C = np.array([np.mean(s, where=m) for s, m in (scored.score(g, g) for g in groups_CS)])
    raw_scores = matcher.compute_raw_scores(*[samples.clean[:400]] * 2)[is_impostor[:400, :400]]
    chance, threshold = raw_scores.mean(), np.quantile(raw_scores, 0.999)
    similarities_CS = np.stack([_compute_self_similarity(scored, g, sources_B) for g in groups_CS])
    targets_BO = np.tile(np.float32([1, 1, 0.5]), (len(templates), 1))
    targets_BO[groups_CS, 0] = ((similarities_CS - chance) / (1 - chance)).clip(0, 1)
    targets_BO[groups_CS, 1] = 1 - samples.occluded_fractions_C[:, None]
    targets_BO[groups_CS, 2] = np.sqrt(offsets_C.clip(min=0) + 0.25)[:, None]

    encoder = _fit_image_encoder(CleanStatistics.fit(samples.clean), templates, targets_BO)
    descriptors = encoder.describe_images(templates)
    steps = int(np.clip(STEPS_PER_CONDITION * len(groups_CS), 1000, 10_000))
    image_network = Perceptron.fit(
        descriptors.features_BF,
        (1, 1),
        lambda outputs, rows: np.sign(outputs - targets_BO[rows, :2]),
        steps=steps // 2,
        noise_std=0.05,
    )
    parts = [
        *_select_clean_pairs(clean_rows, (scores - mean) / std, is_impostor, len(groups_CS)),
        *_select_degraded_pairs(scored, samples, groups_CS),
    ]
    pairs = Pairs(*map(np.concatenate, zip(*parts, strict=True)))
    features_PF = np.concatenate(
        [
            encoder.statistics.describe_pairs(
                pairs.scores_P[rows],
                descriptors[pairs.first_P[rows]],
                descriptors[pairs.second_P[rows]],
            )
            for rows in np.array_split(np.arange(len(pairs.scores_P)), len(groups_CS))
        ]
    )
    is_impostor_P = scored.labels_B[pairs.first_P] != scored.labels_B[pairs.second_P]
    pair_network = _fit_pair_network(features_PF, pairs, is_impostor_P, steps)
    clean_quality_B = image_network(descriptors.features_BF[:clean_count])[:, 0].clip(0, 1)
    # Below it, genuine pairs would not reach a threshold. No clean image may be near it.
    min_quality = min(
        MAX_MIN_QUALITY,
        1.4 * (threshold - chance) / (1 - chance),
        0.6 * np.quantile(clean_quality_B, 0.01),
    )
    # From few subjects, the pair network misjudges some genuine pairs of clean images.
    is_reliable = np.count_nonzero(np.bincount(samples.labels) > 1) >= MIN_RELIABLE_IDENTITIES
    exempt_quality = np.inf if is_reliable else np.quantile(clean_quality_B, EXEMPT_QUANTILE)
    limits = float(min_quality), float(exempt_quality)
    return QualityModel(encoder, image_network, pair_network, mean, std, *limits)


def _compute_self_similarity(
    scored: ScoredTemplates, rows: RowIndices, sources_B: RowIndices
) -> Floats:
    """Return each degraded template's raw score with its source, over that of the source itself."""
    sources = scored.templates[sources_B[rows]]
    degraded_S, clean_S = (
        scored.matcher.compute_raw_scores(probes, sources).diagonal()
        for probes in (scored.templates[rows], sources)
    )
    return degraded_S / clean_S.clip(min=1e-3)


def _fit_image_encoder(
    statistics: CleanStatistics, templates: Template, targets_BO: Floats
) -> ImageEncoder:
    inputs_BF = get_regression_inputs(statistics.describe_images(templates)).astype(float)
    penalties_F = np.ones(inputs_BF.shape[1])
    penalties_F[: statistics.texture_mean_HT.size] = TEXTURE_RIDGE * max(len(inputs_BF), 15_000)
    gram_FF = inputs_BF.T @ inputs_BF + np.diag(penalties_F)
    return ImageEncoder(statistics, np.linalg.solve(gram_FF, inputs_BF.T @ targets_BO).astype("f4"))


def _create_pairs(
    first: RowIndices,
    second: RowIndices,
    scores: Floats,
    targets: Floats,
    is_selected: NDArray[np.bool_],
    weight: float,
) -> Pairs:
    i, j = np.nonzero(is_selected & (scores > MIN_CORRECTED_SCORE))
    return Pairs(first[i], second[j], scores[i, j], targets[i, j], np.full(len(i), weight, "f4"))


def _select_clean_pairs(
    rows: RowIndices, scores: Floats, is_impostor: NDArray[np.bool_], condition_count: int
) -> Iterator[Pairs]:
    """Their targets are their scores. Their total weight is in proportion to the other pairs'."""
    rng = np.random.default_rng(0)
    selections = np.triu(~is_impostor, 1), np.triu(is_impostor), np.eye(len(rows), dtype=bool)
    for is_selected, weight in zip(selections, CLEAN_WEIGHTS, strict=True):
        pairs = _create_pairs(rows, rows, scores, scores, is_selected, weight)
        if count := len(pairs.scores_P):
            sample = rng.integers(count, size=4 * condition_count)
            yield Pairs._make(values[sample] for values in pairs)


def _select_degraded_pairs(
    scored: ScoredTemplates, samples: QualitySamples, groups_CS: RowIndices
) -> Iterator[Pairs]:
    for index, (group, sources) in enumerate(zip(groups_CS, samples.sources_CS, strict=True)):
        has_foreign_pixels = samples.has_foreign_pixels_C[index]
        for other in range(index - index % GROUPS_PER_SELECTION, index + 1):
            scores, is_impostor = scored.score(group, groups_CS[other])
            # A group's standard deviation is noisy, so it is averaged with that of clean pairs.
            offset, scale = scores[is_impostor].mean(), (scores[is_impostor].std() + 1) / 2
            if other != index:  # mostly no effect, and the loss would follow the noise
                offset, scale = offset - OFFSET_NOISE, scale - SCALE_NOISE
            targets = (scores - offset.clip(min=0)) / scale.clip(min=1)
            if other == index:
                is_selected, weight = (
                    np.triu(np.ones_like(is_impostor), 1),
                    FOREIGN_WEIGHT if has_foreign_pixels else 1,
                )
            else:
                is_ambiguous = has_foreign_pixels or samples.has_foreign_pixels_C[other]
                is_selected, weight = (
                    is_impostor | ((sources[:, None] != sources) & (not is_ambiguous)),
                    UNLIKE_WEIGHT,
                )
            yield _create_pairs(group, groups_CS[other], scores, targets, is_selected, weight)
            if other == index and not has_foreign_pixels:
                is_mate = is_selected & ~is_impostor & (sources[:, None] != sources)
                yield _create_pairs(group, group, scores, targets, is_mate, MATE_WEIGHT)
        # A face with a part of another face is like an impostor who shares the remaining parts.
        if not has_foreign_pixels:
            scores, is_impostor = scored.score(group, sources)
            is_copy = sources[:, None] == sources
            yield _create_pairs(group, sources, scores, scores, ~is_copy, ONE_SIDED_WEIGHT)
            yield _create_pairs(group, sources, scores, scores, is_copy, COPY_WEIGHT)


def _fit_pair_network(
    features_PF: Floats, pairs: Pairs, is_impostor_P: NDArray[np.bool_], steps: int
) -> Perceptron:
    """Minimize a quantile loss, in which a false match costs far more than a false non-match."""
    weights_P2 = np.where(is_impostor_P[:, None], IMPOSTOR_WEIGHTS, GENUINE_WEIGHTS)

    def compute_gradient(outputs_B1: Floats, rows: RowIndices) -> Floats:
        penalties_B, targets_B = outputs_B1[:, 0], pairs.targets_P[rows]
        corrected_B = pairs.scores_P[rows] - penalties_B.clip(min=0)
        is_above_B = corrected_B > targets_B.clip(min=LOWEST_THRESHOLD) + 1e-4
        is_above_B &= targets_B < HIGHEST_THRESHOLD
        is_below_B = (corrected_B < targets_B - 1e-4) & (targets_B > LOWEST_THRESHOLD)
        below_B = is_below_B * np.where(corrected_B < HIGHEST_THRESHOLD, 1, HIGH_SCORE_WEIGHT)
        is_false_match_B = is_impostor_P[rows] & (corrected_B > STRICT_THRESHOLD)
        above_B = is_above_B * (weights_P2[rows, 0] + FALSE_MATCH_WEIGHT * is_false_match_B)
        gradient_B = (below_B * weights_P2[rows, 1] - above_B) * (penalties_B > 0)
        return (pairs.weights_P[rows] * gradient_B)[:, None]

    return Perceptron.fit(features_PF, (1.5,), compute_gradient, steps=steps, noise_std=NOISE_STD)
