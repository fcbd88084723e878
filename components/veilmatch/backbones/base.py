"""The base class of all backbones."""

from pathlib import Path
from typing import ClassVar

from torch import Tensor, nn

from veilmatch.backbones import BACKBONES
from veilmatch.core.config import Architecture
from veilmatch.core.crop import CropSpec
from veilmatch.errors import WeightsError


class Backbone(nn.Module):
    """A network split into a trunk and a head. Construction does no file or network I/O."""

    trunk: nn.Module
    """Maps (images, channels, height, width) floats in [0, 255] to features that span the crop."""

    head: nn.Module
    """Maps the trunk's output to (images, vector_size) embeddings, not normalized."""

    map_channels: int
    vector_size: int

    supports_int8: ClassVar[bool] = False
    """Whether int8 is known to preserve accuracy. The trunk is then a scaling layer and blocks."""

    def __init__(self, crop_spec: CropSpec, variant: str | None = None) -> None:
        super().__init__()
        self.crop_spec = crop_spec
        self.variant = variant

    def forward(self, pixels_BCHW: Tensor) -> Tensor:
        vector_BD: Tensor = self.head(self.trunk(pixels_BCHW))
        return vector_BD

    def load_pretrained(self, file: Path | None) -> None:
        """Load the publisher's weights from `file`, or download them if it is None."""
        raise WeightsError(
            f"{type(self).__name__} has no published weights. Set `pretrained: false` to train it."
        )


def build_backbone(architecture: Architecture, crop_spec: CropSpec) -> Backbone:
    options = architecture.model_dump(include={"topology"}, exclude_none=True)
    return BACKBONES[architecture.name](crop_spec, architecture.variant, **options)
