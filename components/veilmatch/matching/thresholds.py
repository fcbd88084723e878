"""Thresholds for a target false match rate (FMR) or false-positive identification rate (FPIR)."""

import math
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from veilmatch.core.protocols import Threshold
from veilmatch.core.settings import Settings
from veilmatch.errors import UnsupportedRate
from veilmatch.matching.mask_correction import MaskCorrection

MIN_ERRORS = 10  # a rate is estimated only where at least this many errors are expected
MAX_RATE = 0.5
MAX_DEFAULT_RATE = 0.1
DEFAULT_REFERENCE_COUNT = 60  # the default FPIR supports 20 subjects with 3 references each
CONFIDENCE = 0.9
# The tail model, for tables from at least `MIN_TAIL_PAIRS` pairs:
MIN_TAIL_PAIRS = 500_000
TAIL_ANCHOR_ERRORS = 100  # below this count, a few mislabeled pairs would decide the thresholds
TAIL_FIT_RANGE = MAX_EXTRAPOLATION = 100  # as ratios of rates
TAIL_SLOPE_MARGIN = 1.1


def estimate_thresholds(impostor_scores: ArrayLike, rates: Sequence[float]) -> list[float]:
    """Return a threshold for each rate that holds with `CONFIDENCE` for independent scores."""
    descending = np.sort(np.asarray(impostor_scores, np.float32))[::-1]
    allowed_counts = [max(0, _poisson_quantile(rate * len(descending)) - 1) for rate in rates]
    return np.nextafter(descending[allowed_counts], np.float32(np.inf)).tolist()


def _poisson_quantile(mean: float) -> int:
    """Return the `1 - CONFIDENCE` quantile. Importing SciPy for this would add 140 MB."""
    radius = 10 * math.isqrt(math.ceil(mean)) + 10
    counts = np.arange(max(0, int(mean) - radius), int(mean) + radius)
    log_pmf = np.cumulative_sum(np.log(mean / counts[1:]), include_initial=True)
    cdf = np.exp(log_pmf - log_pmf.max()).cumsum()
    return int(counts[cdf.searchsorted((1 - CONFIDENCE) * cdf[-1])])


def resolve_rate(
    option: Literal["far", "fpir"],
    requested: float | None,
    default: float,
    min_rate: float,
    scope: str = "",
) -> float:
    """Return `requested`, or `default` if it is None. Neither is ever raised to `min_rate`.

    Raises UnsupportedRate for a rate outside [`min_rate`, `MAX_RATE`]. `scope` follows the rate
    in that message, such as " for 100 references".
    """
    min_rate, rate = _round_up(min_rate), default if requested is None else requested
    if not 0 < rate <= MAX_RATE:
        raise UnsupportedRate(
            f"{option} must be a fraction in (0, {MAX_RATE}], such as 0.01 for 1%; got {rate:g}.",
            min_rate,
        )
    if rate < min_rate:
        fix = (
            f"The lowest that it supports is {min_rate:g} ({min_rate * 100:g}%): pass "
            f"--{option} {min_rate:g} (`{option}=` in Python) to accept that, or calibrate"
            if min_rate <= MAX_RATE
            else f"It supports no --{option} up to {MAX_RATE}: calibrate"
        )
        raise UnsupportedRate(
            f"The model's calibration data is too small for {option} {rate:g}{scope}. "
            f"{fix} on more subjects.",
            min_rate,
        )
    return rate


def _round_up(rate: float) -> float:
    """Round up to two significant digits, so that a rate in a message can be requested."""
    unit = 10.0 ** (math.floor(math.log10(rate)) - 1)
    return float(f"{math.ceil(rate / unit - 1e-9) * unit:.2g}")


class ThresholdTable(Settings):
    """Thresholds by FMR, measured on identities outside the training split."""

    rates: tuple[float, ...] = Field(min_length=2)
    thresholds: tuple[float, ...]
    far: float
    """The default FMR."""
    fpir: float
    """The default FPIR."""
    min_default_fpir: float | None = None
    """Of a migrated model: the stricter default for galleries small enough to support it."""
    people: int
    """The number of calibration identities."""
    impostor_pairs: int
    mask_correction: MaskCorrection | None = None
    """Of version 1 of an imported model: the thresholds apply to scores with this correction."""

    @model_validator(mode="after")
    def _check_monotonic(self) -> Self:
        is_sorted = (np.diff(self.rates) > 0).all() and (np.diff(self.thresholds) <= 0).all()
        if len(self.rates) != len(self.thresholds) or self.rates[0] <= 0 or not is_sorted:
            raise ValueError("each rate needs a threshold, and thresholds fall as rates rise")
        return self

    @property
    def min_far(self) -> float:
        """The lowest FMR that can be requested."""
        return _round_up(self.rates[0])

    @property
    def min_search_rate(self) -> float:
        """The lowest FMR that a search may need, which the tail model extends."""
        return self.rates[0] / (MAX_EXTRAPOLATION if self.impostor_pairs >= MIN_TAIL_PAIRS else 1)

    def count_max_references(self, fpir: float | None = None) -> int:
        """Return the size of the largest gallery that supports `fpir`, or the default FPIR."""
        return int(math.log1p(-(fpir or self.fpir)) / math.log1p(-self.min_search_rate))

    def with_supported_defaults(self) -> Self:
        """Raise the default rates to the lowest that are supported, up to `MAX_DEFAULT_RATE`."""
        min_rates = {"far": self.rates[0], "fpir": self._get_min_fpir(DEFAULT_REFERENCE_COUNT)}
        defaults = {
            name: max(getattr(self, name), min(_round_up(rate), MAX_DEFAULT_RATE))
            for name, rate in min_rates.items()
        }
        return self.model_copy(update=defaults)

    def get_pair_threshold(self, far: float | None = None) -> Threshold:
        """Return the threshold of a 1:1 comparison. Raises UnsupportedRate."""
        rate = resolve_rate("far", far, self.far, self.rates[0])
        return Threshold(self.interpolate_threshold(rate), rate)

    def get_search_threshold(self, reference_count: int, fpir: float | None = None) -> Threshold:
        """Return the threshold for the best of `reference_count` scores. Raises UnsupportedRate.

        It treats the comparisons as independent, which is conservative, because the references
        of one subject are correlated.
        """
        scope = f" in a search of {reference_count:,} references"
        min_rate = self._get_min_fpir(reference_count)
        rate = resolve_rate("fpir", fpir, self.get_default_fpir(min_rate), min_rate, scope)
        return Threshold(
            self.interpolate_threshold(-math.expm1(math.log1p(-rate) / reference_count)), rate
        )

    def get_default_fpir(self, min_rate: float) -> float:
        """Return the default for a search that supports `min_rate`. It never exceeds `fpir`."""
        return min(self.fpir, max(self.min_default_fpir or self.fpir, _round_up(min_rate)))

    def _get_min_fpir(self, reference_count: int) -> float:
        return -math.expm1(reference_count * math.log1p(-self.min_search_rate))

    def interpolate_threshold(self, rate: float) -> float:
        """Return the threshold for the FMR `rate`, from the table or from its tail model.

        That model is exponential: the threshold rises by a constant for each factor of ten. A
        normal tail, which impostor scores are closer to, would rise less.
        """
        anchor = self.rates[0] * TAIL_ANCHOR_ERRORS / MIN_ERRORS
        if self.impostor_pairs < MIN_TAIL_PAIRS or rate >= anchor:
            return float(np.interp(math.log(rate), np.log(self.rates), self.thresholds))
        high, low = map(self.interpolate_threshold, (anchor, anchor * TAIL_FIT_RANGE))
        return high + TAIL_SLOPE_MARGIN * (high - low) * math.log(anchor / rate, TAIL_FIT_RANGE)
