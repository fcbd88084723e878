"""A small iris network whose features each have a local receptive field."""

from functools import partial

from torch import nn

from veilmatch.backbones.base import Backbone
from veilmatch.backbones.iris import Standardize, StripConv, build_strip_block
from veilmatch.backbones.pooling import ImagePool
from veilmatch.core.crop import CropSpec


class IrisTexture(Backbone):
    """The feature map's angular resolution exceeds its radial one, as does an iris texture's."""

    map_channels = 32
    vector_size = 64

    def __init__(self, crop_spec: CropSpec, variant: str | None = None) -> None:
        super().__init__(crop_spec, variant)
        block = partial(build_strip_block, wraps=crop_spec.wraps)

        self.trunk = nn.Sequential(
            ImagePool(4, 1),
            Standardize(),
            block(crop_spec.channels, 16, (3, 9), 2),
            block(16, 32, (3, 7), 2),
            block(32, 48, (3, 3), 1),
            StripConv(48, self.map_channels, (1, 3), wraps=crop_spec.wraps),
            nn.BatchNorm2d(self.map_channels, affine=False),
        )
        cell_count = (crop_spec.height // 32) * (crop_spec.width // 16)
        self.head = nn.Sequential(
            nn.AvgPool2d((2, 4)),
            nn.Flatten(),
            nn.Linear(self.map_channels * cell_count, self.vector_size, bias=False),
        )
