"""The report's input data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from PIL import Image

from veilmatch.core.config import DgrConfig
from veilmatch.evaluation.roc import Curve
from veilmatch.openset.settings import SiameseSettings
from veilmatch.report.methods import Methods
from veilmatch.report.style import format_rate

type JsonObject = Mapping[str, Any]

EER = "eer"
PREFERRED_FMR = 0.001
PAPER_OCCLUSIONS = (0, 0.3, 0.5)
MAX_MAIN_CONDITIONS = 4


@dataclass(frozen=True, eq=False)
class Example:
    title: str
    is_genuine: bool
    accepted: bool
    image: Image.Image


class Gain(NamedTuple):
    """DGR's improvement over another method, with a paired 95% confidence interval."""

    value: float
    low: float
    high: float

    @property
    def sign(self) -> int:
        """1 or −1 if the interval excludes zero, else 0."""
        return (self.low > 0) - (self.high < 0)


@dataclass(frozen=True, eq=False)
class Condition:
    """One entry under `verification`. A `metric` is "eer", or the key of an FMR for its TPR."""

    name: str
    metrics: JsonObject

    @property
    def masked(self) -> bool:
        return self.name.startswith("masked")

    @property
    def fraction(self) -> float:
        """The occluded fraction of each probe."""
        return float(self.name.partition("_")[2].replace("_", ".") or 0) / 100

    @property
    def label(self) -> str:
        if not self.fraction:
            return "Clean"
        return f"{format_rate(self.fraction)} {'masked out' if self.masked else 'occluded'}"

    @property
    def default_threshold(self) -> JsonObject | None:
        """The target and observed rates at the model's default threshold, if it has one."""
        return self.metrics.get("default_threshold")

    def get_value(self, method: str, metric: str) -> float | None:
        metrics = self.metrics[method]
        return metrics[EER] if metric == EER else metrics["tpr_at_fpr"][metric]

    def compute_gain(self, method: str, metric: str) -> Gain | None:
        dgr, other = self.get_value("dgr", metric), self.get_value(method, metric)
        if dgr is None or other is None:
            return None
        low, high = self.metrics[method]["dgr_minus_this"][metric]
        return Gain(other - dgr, -high, -low) if metric == EER else Gain(dgr - other, low, high)


@dataclass(frozen=True, eq=False, kw_only=True)
class Results:
    """The outputs of one run. The report omits empty fields."""

    title: str
    note: str = ""
    subject: str
    """The biometric trait: "face" or "iris"."""
    metrics: JsonObject
    """The content of `metrics.json`."""
    verification_curves: Mapping[str, Mapping[str, Curve]] = field(default_factory=dict)
    open_set_curves: Mapping[str, Mapping[str, Curve]] = field(default_factory=dict)
    designs: Mapping[str, DgrConfig] = field(default_factory=dict)
    """The configurations of "dgr" and its variants. The first with no graph is the control."""
    frozen_backbone: bool = False
    vector_size: int = 0
    siamese: SiameseSettings = field(default_factory=SiameseSettings)
    repeats: int = 10
    history: Mapping[str, Sequence[Mapping[str, float]]] = field(default_factory=dict)
    """The logged training steps of each method."""
    trials: Mapping[str, Sequence[JsonObject]] = field(default_factory=dict)
    best_values: Mapping[str, JsonObject] = field(default_factory=dict)
    """The best hyperparameters of each search."""
    examples: Sequence[Example] = ()
    errors: Mapping[str, JsonObject] = field(default_factory=dict)
    """The content of `errors.json`."""
    thumbnails: Mapping[tuple[str, str], Image.Image] = field(default_factory=dict)
    """The crops of `errors`, by condition name and key. If empty, the errors have no images."""
    duplicates: Sequence[Mapping[str, str]] | None = None
    """The rows of `duplicates.csv`, or None if there was no search."""
    splits: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """The `people`, `identities` and `photos` counts of each split."""
    rejected: Sequence[Mapping[str, str]] = ()
    """The `key`, `split`, `code` and `reason` of each rejected image."""
    skipped: int = 0
    settings: JsonObject = field(default_factory=dict)
    model_id: str = ""

    @cached_property
    def conditions(self) -> list[Condition]:
        entries = (Condition(*entry) for entry in self.metrics["verification"].items())
        return sorted(entries, key=lambda condition: (condition.masked, condition.fraction))

    @property
    def unmasked_conditions(self) -> list[Condition]:
        return [condition for condition in self.conditions if not condition.masked]

    @property
    def main_conditions(self) -> list[Condition]:
        """All unmasked conditions or, from a long sweep, those nearest to `PAPER_OCCLUSIONS`."""
        if len(conditions := self.unmasked_conditions) <= MAX_MAIN_CONDITIONS:
            return conditions
        nearest = (min(conditions, key=lambda c: abs(c.fraction - f)) for f in PAPER_OCCLUSIONS)
        return list(dict.fromkeys(nearest))

    @property
    def other_conditions(self) -> list[Condition]:
        return [condition for condition in self.conditions if condition not in self.main_conditions]

    @property
    def rates(self) -> list[str]:
        return list(self.conditions[0].metrics["dgr"]["tpr_at_fpr"])

    @property
    def measurable_rates(self) -> list[str]:
        return [r for r in self.rates if self.conditions[0].get_value("dgr", r) is not None]

    @property
    def ranking_metric(self) -> str:
        """The TPR at the measurable FMR nearest to `PREFERRED_FMR`, or else the EER."""
        rates = self.measurable_rates
        return min(rates, key=lambda rate: abs(math.log(float(rate) / PREFERRED_FMR)), default=EER)

    @property
    def galleries(self) -> dict[str, JsonObject]:
        """The open-set metrics of the gallery sizes that the test set supports."""
        return {size: metrics for size, metrics in self.metrics["open_set"].items() if metrics}

    @property
    def largest_gallery_size(self) -> str | None:
        """The key in `galleries` of the largest subject count, or else of the largest fraction."""
        return max(
            self.galleries, key=lambda s: (not s.endswith("%"), float(s.rstrip("%"))), default=None
        )

    @property
    def galleries_by_condition(self) -> dict[Condition, JsonObject]:
        """`galleries` for clean probes, then for each condition with occluded probes."""
        entries = {"clean": self.galleries, **self.metrics.get("open_set_occluded", {})}
        return {Condition(name, {}): galleries for name, galleries in entries.items()}

    @cached_property
    def methods(self) -> Methods:
        entries = self.conditions[0].metrics if self.conditions else {}
        names = [name for name, each in entries.items() if isinstance(each, dict) and EER in each]
        return Methods(names, self.designs, self.siamese)

    def describe_sample(self, key: str, prefix: str, unit: str) -> str:
        """Return a sentence about the sample `key`, or "" if the evaluation used all the data."""
        if not (sample := self.metrics.get("samples", {}).get(key)):
            return ""
        return f" {prefix} a seeded sample of {sample['used']:,} of the {sample['of']:,} {unit}."


def format_metric_name(metric: str) -> str:
    return "EER" if metric == EER else f"TPR at {format_rate(metric)} FMR"


def format_gallery_size(size: str) -> str:
    return f"{size} enrolled" if size.endswith("%") else f"{size} subjects"
