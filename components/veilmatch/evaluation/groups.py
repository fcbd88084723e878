"""FMR and FNMR by group, at one threshold. A pair is in a group if both of its images are.

Pairs that share a subject are correlated, so the intervals are Wilson intervals on an effective
pair count: the count divided by a design effect, from a variance that is clustered by subject.
Unlike a bootstrap, this gives a group with no errors an upper bound above zero.
"""

from collections.abc import Mapping
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from veilmatch.core.protocols import Threshold
from veilmatch.data.attributes import NO_GROUP, GroupLabels
from veilmatch.evaluation.roc import Floats
from veilmatch.evaluation.scoring import ScoredPairs

Z_95 = NormalDist().inv_cdf(0.975)
MIN_RATIO_SUBJECTS = 2  # a smaller group is left out of the worst ratio
RATE_KEYS = {False: "fmr", True: "fnmr"}  # by whether the pairs are genuine

type GroupRate = dict[str, Any]


class GroupErrorCounter:
    """Counts pairs and errors by image, in memory that is linear in the number of images."""

    def __init__(
        self, groups: GroupLabels, subjects: NDArray[np.object_], threshold: Threshold
    ) -> None:
        self.groups, self.threshold = groups, threshold
        self.subjects = np.unique(subjects, return_inverse=True)[1]
        self.is_compared = np.zeros(len(subjects), bool)
        # Axes: impostor or genuine; pairs or errors; image.
        self.counts = np.zeros((2, 2, len(subjects)), np.int64)

    def add(self, block: ScoredPairs) -> None:
        self.is_compared[block.pairs.ravel()] = True
        first, second = self.groups.indices[block.pairs].T
        is_grouped = (first == second) & (first != NO_GROUP)
        is_grouped &= block.is_genuine | (block.scores > -np.inf)  # the FMR excludes failures
        is_error = (block.scores >= self.threshold.score) != block.is_genuine
        for index, mask in enumerate((is_grouped, is_grouped & is_error)):
            rows = block.pairs[mask, : 1 if block.is_genuine else 2]  # one image of each subject
            self.counts[int(block.is_genuine), index] += np.bincount(
                rows.ravel(), minlength=len(self.subjects)
            )

    def compute_metrics(self) -> dict[str, Any]:
        """Return the `by_group` entry of the metrics."""
        rows = np.flatnonzero(self.is_compared & (self.groups.indices != NO_GROUP))
        clusters, cluster_indices = np.unique(
            np.column_stack([self.groups.indices[rows], self.subjects[rows]]),
            axis=0,
            return_inverse=True,
        )
        group_ids, cluster_groups, subject_counts = np.unique(
            clusters[:, 0], return_inverse=True, return_counts=True
        )
        groups: dict[str, dict[str, Any]] = {
            self.groups.names[index]: {"subjects": int(count)}
            for index, count in zip(group_ids, subject_counts, strict=True)
        }
        for is_genuine, key in RATE_KEYS.items():
            pair_counts, error_counts = (
                np.bincount(cluster_indices, counts[rows])
                for counts in self.counts[int(is_genuine)]
            )
            rates = estimate_rates(cluster_groups, pair_counts, error_counts, 2 - is_genuine)
            for group, rate in zip(groups.values(), rates, strict=True):
                group[key] = rate
        return {
            "column": self.groups.column,
            "target_fmr": self.threshold.rate,
            "threshold": self.threshold.score,
            "ungrouped_images": int(self.is_compared.sum()) - len(rows),
            "groups": groups,
            "worst_ratio": {key: find_worst_ratio(groups, key) for key in RATE_KEYS.values()},
        }


def estimate_rates(
    groups: NDArray[np.intp],
    pair_counts: NDArray[Any],
    error_counts: NDArray[Any],
    subjects_per_pair: int,
) -> list[GroupRate]:
    """Return each group's error rate. The arrays have one entry for each subject of each group."""
    totals, errors, sizes = (
        np.bincount(groups, values) for values in (pair_counts, error_counts, pair_counts > 0)
    )
    rates = errors / totals.clip(min=1)
    totals, errors = totals / subjects_per_pair, errors / subjects_per_pair
    residuals = error_counts - rates[groups] * pair_counts
    clustered = np.bincount(groups, residuals**2) * sizes / (sizes - 1).clip(min=1)
    binomial = np.where(sizes > subjects_per_pair, totals * rates * (1 - rates), 0)
    # With few errors, a group's own estimate is too low. The pooled one is its minimum.
    if binomial.any():
        pooled = max(1.0, clustered[binomial > 0].sum() / binomial.sum())
        own = np.divide(clustered, binomial, out=np.zeros(len(totals)), where=binomial > 0)
        effective_counts = totals / np.maximum(own, pooled)
    else:  # assume that the pairs of the same subjects fail together
        effective_counts = sizes if subjects_per_pair == 1 else sizes * (sizes - 1) / 2
        effective_counts = np.minimum(effective_counts, totals)
    intervals = compute_wilson_intervals(rates, effective_counts.clip(min=1))
    return [
        {
            "rate": float(rate) if total else None,
            "interval": interval.tolist() if total else None,
            "errors": int(error_count),
            "pairs": int(total),
        }
        for rate, interval, error_count, total in zip(rates, intervals, errors, totals, strict=True)
    ]


def compute_wilson_intervals(rates: Floats, trial_counts: NDArray[Any]) -> Floats:
    """Return (rates, 2) 95% Wilson score intervals."""
    shrinkage = Z_95**2 / trial_counts
    centers = (rates + shrinkage / 2) / (1 + shrinkage)
    radii = np.sqrt(shrinkage * rates * (1 - rates) + shrinkage**2 / 4) / (1 + shrinkage)
    return np.column_stack(
        [np.where(rates > 0, centers - radii, 0), np.where(rates < 1, centers + radii, 1)]
    )


def find_worst_ratio(groups: Mapping[str, Mapping[str, Any]], key: str) -> dict[str, Any]:
    """Return the highest rate over the lowest. A ratio or bound that is infinite is None."""
    rates = {
        name: group[key]
        for name, group in groups.items()
        if group["subjects"] >= MIN_RATIO_SUBJECTS and group[key]["pairs"]
    }
    if len(rates) < 2:
        reason = f"a ratio needs two groups with pairs, each of {MIN_RATIO_SUBJECTS} subjects"
        return {"ratio": None, "reason": reason}
    ranked = sorted(rates, key=lambda name: (rates[name]["rate"], rates[name]["interval"][1]))
    lowest, highest = rates[ranked[0]], rates[ranked[-1]]
    if not highest["errors"]:
        return {"ratio": None, "reason": "no group has an error"}

    def divide(numerator: float, denominator: float) -> float | None:
        return numerator / denominator if denominator else None

    return {
        "ratio": divide(highest["rate"], lowest["rate"]),
        "interval": list(map(divide, highest["interval"], lowest["interval"][::-1], strict=True)),
        "highest": ranked[-1],
        "lowest": ranked[0],
    }


def describe_ratio(worst_ratio: Mapping[str, Any]) -> str:
    """Return the result of `find_worst_ratio` as a phrase."""
    if "reason" in worst_ratio:
        return f"not measured, because {worst_ratio['reason']}"
    highest, lowest, (low, high) = (worst_ratio[key] for key in ("highest", "lowest", "interval"))
    if (ratio := worst_ratio["ratio"]) is None:
        return f"infinite ({highest} over {lowest}, which has no errors; lower bound {low:.2f})"
    return f"{ratio:.2f} ({highest} over {lowest}; interval {low:.2f} to {high:.2f})"
