"""Confidence intervals of error rates, from a bootstrap over subjects."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from veilmatch.evaluation.roc import (
    Curve,
    Floats,
    Integers,
    count_accepted,
    format_rate_key,
    validate_score_sets,
)

TOP_IMPOSTOR_COUNT = 100_000  # subsampling keeps this many top scores, and as many of the rest


@dataclass(frozen=True, eq=False, kw_only=True)
class LabeledScores:
    """Scores with their subjects, which are indices below `subject_count`."""

    genuine: Floats
    genuine_subjects: Integers
    impostor: Floats
    impostor_subjects: Integers  # (impostors, 2)
    impostor_weights: Integers | None = None  # from `subsample_scores`
    subject_count: int


def bootstrap_rates(
    scores: LabeledScores, rates: Sequence[float], resample_count: int = 200, seed: int = 0
) -> dict[str, Floats]:
    """Return replicates of the EER ("eer") and of the TPR at each of `rates`.

    The resamples depend only on `seed` and the subject count, so the replicates of two methods
    are paired. A resample with no genuine or no impostor comparison gives NaN.
    """
    genuine, impostor = validate_score_sets(scores.genuine, scores.impostor)
    genuine_rows = np.argsort(genuine)
    impostor_rows, weights = subsample_scores(impostor, scores.impostor_weights)
    impostor_counts, genuine_counts = count_accepted(genuine[genuine_rows], impostor[impostor_rows])
    genuine_subjects = scores.genuine_subjects[genuine_rows]
    first, second = scores.impostor_subjects[impostor_rows].T.astype(np.intp, "C")

    rng, subject_count = np.random.default_rng(seed), scores.subject_count
    replicates = np.full((1 + len(rates), resample_count), np.nan)
    for index in range(resample_count):
        resample = rng.integers(subject_count, size=subject_count)
        copy_counts = np.bincount(resample, minlength=subject_count)
        genuine_sums = _sum_from_top(copy_counts[genuine_subjects])
        impostor_sums = _sum_from_top(copy_counts[first] * copy_counts[second] * weights)
        if genuine_sums[-1] and impostor_sums[-1]:
            curve = Curve(
                impostor_sums[impostor_counts] / impostor_sums[-1],
                genuine_sums[genuine_counts] / genuine_sums[-1],
            )
            replicates[:, index] = curve.compute_eer(), *curve.get_tprs(rates)
    return dict(zip(["eer", *map(format_rate_key, rates)], replicates, strict=True))


def subsample_scores(scores: Floats, weights: Integers | None = None) -> tuple[Integers, Integers]:
    """Return the top rows and a systematic sample of the rest, by ascending score, with weights.

    A row's weight is the number of scores that it represents. `weights` come from an earlier call.
    """
    ascending_rows = np.argsort(scores)
    total = len(scores) if weights is None else int(weights.sum())
    bulk_count = max(0, total - TOP_IMPOSTOR_COUNT)
    stride = max(1, math.ceil(bulk_count / TOP_IMPOSTOR_COUNT))
    edges = np.append(np.arange(0, bulk_count, stride), np.arange(bulk_count, total + 1))
    indices = (edges[:-1] + edges[1:]) // 2
    if weights is not None and total > len(scores):
        indices = weights[ascending_rows].cumsum().searchsorted(indices, "right")
    return ascending_rows[indices], np.diff(edges)


def _sum_from_top(ascending_weights: Integers) -> Integers:
    """Return an array whose entry n is the total weight of the n highest scores."""
    return np.cumulative_sum(ascending_weights[::-1], include_initial=True)


def compute_interval(replicates: ArrayLike, level: float = 0.95) -> tuple[float, float]:
    """Return the percentile interval of bootstrap `replicates`, ignoring NaN."""
    low, high = np.nanquantile(np.asarray(replicates), [(1 - level) / 2, (1 + level) / 2])
    return float(low), float(high)
