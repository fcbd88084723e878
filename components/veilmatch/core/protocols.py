"""The interfaces that onnxruntime and PyTorch implementations share."""

from dataclasses import dataclass
from typing import Any, Protocol

from veilmatch.core.batch import Array, ArrayBatch
from veilmatch.core.crop import CropBatch


@dataclass(frozen=True)
class Threshold:
    """Scores at or above `score` are accepted. At most `rate` of impostors reach it."""

    score: float
    rate: float


class Encoder[T: ArrayBatch](Protocol):
    @property
    def batch_size(self) -> int:
        """The number of crops that one call to `encode` should be given."""

    def encode(self, crops: CropBatch) -> T:
        """Return one template for each of `crops`, whose fields are NumPy arrays."""


class PairScorer(Protocol):
    def score(self, probes: Any, references: Any, /) -> Array:
        """Return (probes, references) scores, with -inf for comparisons that failed."""


class ScoringEncoder(Encoder[Any], PairScorer, Protocol):
    """DGR on either backend, or a baseline."""


class ReferenceScorer(Protocol):
    """A scorer that was fitted to one gallery, with its own scale and thresholds."""

    def score_references(self, vectors_QD: Array) -> Array:
        """Return (probes, references) scores of the probes' global vectors."""

    def get_threshold(self, fpir: float | None) -> Threshold:
        """Return the threshold for `fpir`, or for the default rate. Raises UnsupportedRate."""
