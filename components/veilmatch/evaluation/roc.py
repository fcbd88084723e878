"""The receiver operating characteristic (ROC), and the error rates that are read from it.

A comparison is accepted if `score >= threshold`. A score of -inf is a failed comparison: it stays
in the denominator, and no threshold accepts it.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from veilmatch.errors import DataError
from veilmatch.matching.thresholds import MIN_ERRORS

type Floats = NDArray[np.floating[Any]]
type Integers = NDArray[np.integer[Any]]

EPSILON = 1e-9  # in floating point, 0.29 * 100 < 29
MIN_DATA_MESSAGE = "Error rates need at least two identities, and two images of one of them."


def is_rate_measurable(rate: float, trial_count: int) -> bool:
    """Return whether `trial_count` trials at `rate` give at least `MIN_ERRORS` expected errors."""
    return rate * trial_count + EPSILON >= MIN_ERRORS


def describe_unmeasurable_rate(rate: float, trial_count: int, unit: str = "impostor pairs") -> str:
    min_count = MIN_ERRORS / rate
    return f"a rate of {rate * 100:g}% needs {min_count:,.0f} {unit}, and there are {trial_count:,}"


def format_rate_key(rate: float) -> str:
    """Format `rate` as a key of the metrics, such as "0.001"."""
    return f"{rate:g}"


class Curve(NamedTuple):
    fpr: Floats
    tpr: Floats

    def get_tprs(self, max_fprs: ArrayLike) -> Floats:
        """Return the TPR of the last point at or below each of `max_fprs`."""
        return self.tpr[self.fpr.searchsorted(np.asarray(max_fprs) * (1 + EPSILON), "right") - 1]

    def compute_eer(self) -> float:
        """Return the equal error rate, interpolated between two points."""
        return float(np.interp(1, self.fpr + self.tpr, self.fpr))


@dataclass(frozen=True, eq=False)
class Roc:
    """An exact ROC curve, without the scores."""

    operating_points: Curve
    impostor_count: int

    @classmethod
    def from_scores(cls, *, genuine: ArrayLike, impostor: ArrayLike) -> Self:
        """Raises DataError if either has no scores, and ValueError for NaN or +inf."""
        genuine, impostor = map(np.sort, validate_score_sets(genuine, impostor))
        return cls.from_counts(*count_accepted(genuine, impostor), len(genuine))

    @classmethod
    def from_counts(
        cls, impostor_counts: Integers, genuine_counts: Integers, genuine_total: int
    ) -> Self:
        """Build the curve from the results of `count_accepted`."""
        total = int(impostor_counts[-1])
        return cls(Curve(impostor_counts / total, genuine_counts / genuine_total), total)

    @property
    def eer(self) -> float:
        return self.operating_points.compute_eer()

    @property
    def auc(self) -> float:
        return float(np.trapezoid(self.operating_points.tpr, self.operating_points.fpr))

    def get_tpr(self, fpr: float) -> float:
        """Return the highest true-positive rate with a false-positive rate of at most `fpr`."""
        return float(self.operating_points.get_tprs(fpr))

    def sample_curve(self, point_count: int = 100, min_fpr: float | None = None) -> Curve:
        """Return points at log-spaced FPRs from `min_fpr` (default: one impostor) to 1."""
        fpr = np.geomspace(min_fpr or 1 / self.impostor_count, 1, point_count)
        return Curve(fpr, self.operating_points.get_tprs(fpr))


def find_thresholds(
    max_fprs: Floats, genuine: Floats, impostor: Floats, weights: Integers | None = None
) -> Floats:
    """Return the lowest threshold with an FPR of at most each of `max_fprs`.

    None is below the lowest finite score, and all are +inf if there is no such score. `weights`
    are the numbers of scores that those in `impostor` represent.
    """
    order = np.argsort(impostor)[::-1]
    counts = np.arange(1, len(order) + 1) if weights is None else weights[order].cumsum()
    first_rejected = counts.searchsorted(max_fprs * counts[-1] * (1 + EPSILON), "right")
    rejected_scores = impostor[order[first_rejected.clip(max=len(order) - 1)]]
    thresholds = np.nextafter(rejected_scores, np.full_like(rejected_scores, np.inf))
    lowest = min(each.min(initial=np.inf, where=each > -np.inf) for each in (genuine, impostor))
    return np.where(first_rejected < len(order), np.maximum(thresholds, lowest), lowest)


def validate_scores(kind: str, values: ArrayLike) -> Floats:
    """Return `values` flattened. Raises DataError if empty, and ValueError for NaN or +inf."""
    scores = np.ravel(values)
    if not len(scores):
        raise DataError(f"There are no {kind} comparisons to score. {MIN_DATA_MESSAGE}")
    if not (scores < np.inf).all():
        raise ValueError(f"{kind} scores contain NaN or +inf; a failed comparison must be -inf")
    return scores


def validate_score_sets(genuine: ArrayLike, impostor: ArrayLike) -> tuple[Floats, Floats]:
    """Apply `validate_scores` to both, and convert them to one floating-point type."""
    genuine, impostor = validate_scores("genuine", genuine), validate_scores("impostor", impostor)
    dtype = np.result_type(genuine, impostor, np.float32)
    return genuine.astype(dtype, copy=False), impostor.astype(dtype, copy=False)


def count_accepted(genuine: Floats, impostor: Floats) -> tuple[Integers, Integers]:
    """Return the accepted impostor and genuine counts at each operating point of the ROC.

    Both inputs are in ascending order. The curve has vertices only at and just above a genuine
    score. It is horizontal from the last vertex to an FPR of 1, so failures add no area.
    """
    thresholds = np.unique(genuine[genuine > -np.inf])[::-1]

    def count_scores(scores: Floats) -> Integers:
        rejected = [scores.searchsorted(thresholds, side) for side in ("right", "left")]
        return np.append(0, len(scores) - np.column_stack(rejected))

    impostor_counts, genuine_counts = count_scores(impostor), count_scores(genuine)
    return np.append(impostor_counts, len(impostor)), np.append(genuine_counts, genuine_counts[-1])
