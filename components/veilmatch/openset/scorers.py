"""The gallery scorer protocol and registry. Settings import this module, so it avoids torch."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, Self

from veilmatch.core.registry import Registry

if TYPE_CHECKING:
    from torch import Tensor


class GalleryScorer(Protocol):
    def fit(self, features: Tensor, labels: Tensor, seed: int = 0) -> Self:
        """Fit to (images, width) `features` and (images,) subject `labels` from 0 to k − 1."""

    def score(self, probes: Tensor) -> Tensor:
        """Return (probes, k) similarity scores for (probes, width) features.

        A row's maximum is the open-set score, and its index is the predicted subject.
        """


GALLERY_SCORERS: Registry[Callable[[], GalleryScorer]] = Registry(
    "open-set baseline",
    "veilmatch.gallery_scorers",
    centroid="veilmatch.baselines.neighbors:Centroid",
    hfcn="veilmatch.baselines.hashing:Hfcn",
    hpls="veilmatch.baselines.hashing:Hpls",
    nearest_neighbour="veilmatch.baselines.neighbors:NearestNeighbour",
)
