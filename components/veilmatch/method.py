"""The PyTorch interface of DGR and of every baseline."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from veilmatch.core.batch import ArrayBatch
from veilmatch.core.config import LossSettings
from veilmatch.core.crop import CropBatch
from veilmatch.device import full_precision, get_batch_size, mixed_precision, to_tensors


class Method[T: ArrayBatch](nn.Module, ABC):
    """Encodes crops as templates, and scores templates. A higher score means more similar.

    A method with parameters is trained: by triplet loss on `training_score`, and by cross-entropy
    on `class_features`. A method without parameters is used as it is.
    """

    published_loss: ClassVar[LossSettings | None] = None
    """A baseline's own loss settings, which replace the workspace's."""

    is_symmetric: ClassVar[bool] = False
    """Whether `training_score` is symmetric, which halves the cost of its gradient."""

    class_feature_size: int = 0

    @abstractmethod
    def encode(self, crops: CropBatch) -> T:
        """Return one template for each of `crops`, whose fields are tensors."""

    @abstractmethod
    def score(self, probes: T, gallery: T) -> Tensor:
        """Return (probes, gallery) float32 scores, in bounded memory. A failure scores -inf."""

    def training_score(self, probes: T, gallery: T) -> Tensor:
        """Return finite, differentiable (probes, gallery) scores."""
        return self.score(probes, gallery)

    def class_features(self, templates: T) -> Tensor:
        """Return the (images, class_feature_size) inputs of the identity classifier."""
        raise NotImplementedError(f"{type(self).__name__} has no features to classify")


@dataclass(frozen=True, eq=False)
class TorchBackend[T: ArrayBatch]:
    """Runs a method for inference on NumPy crops. Its templates and scores stay on `device`."""

    method: Method[T]
    device: torch.device
    uses_mixed_precision: bool = False
    """Thresholds are calibrated in float32, so only metrics that use none may set this."""

    @property
    def batch_size(self) -> int:
        return get_batch_size(self.device)

    @torch.no_grad()
    def encode(self, crops: CropBatch) -> T:
        with (mixed_precision if self.uses_mixed_precision else full_precision)(self.device):
            return self.method.eval().encode(to_tensors(crops, self.device))

    @torch.no_grad()
    def score(self, probes: T, references: T) -> Tensor:
        with full_precision(self.device):
            return self.method.score(probes, references)
