"""The Maxout CNN of Zhang, Li, Sun and Tan (2018)."""

# Axes: B images, C channels, H height, W width.

import torch
from torch import Tensor, nn

from veilmatch.backbones.base import Backbone
from veilmatch.backbones.iris import Standardize
from veilmatch.core.crop import CropSpec
from veilmatch.errors import SettingsError

INPUT_SIZE = 128
# Half the channels cost a quarter as much to train, and suit sets of a few hundred eyes.
WIDTHS = {"half": (24, 48, 64, 96), "full": (48, 96, 128, 192)}


class Maxout(nn.Module):
    """The elementwise maximum of the two halves of the channels."""

    def forward(self, features: Tensor) -> Tensor:
        return torch.maximum(*features.chunk(2, dim=1))


def _build_stage(inputs: int, outputs: int, kernel: int) -> nn.Module:
    # Pooling first gives the same result as maxout first, and is faster.
    return nn.Sequential(
        nn.Conv2d(inputs, 2 * outputs, kernel).to(memory_format=torch.channels_last),
        nn.MaxPool2d(2, ceil_mode=True),
        Maxout(),
        nn.BatchNorm2d(outputs),
    )


class MaxoutCnn(Backbone):
    """Four maxout convolutions and a 256-d maxout layer, on the crop resized to 128×128."""

    vector_size = 256

    def __init__(self, crop_spec: CropSpec, variant: str | None = None) -> None:
        super().__init__(crop_spec, variant)
        if variant is not None and variant not in WIDTHS:
            raise SettingsError(
                f"the maxout backbone has no variant {variant!r}; choose from {', '.join(WIDTHS)}"
            )
        first, second, self.map_channels, fourth = WIDTHS[variant or "half"]
        self.trunk = nn.Sequential(
            nn.Upsample((INPUT_SIZE, INPUT_SIZE), mode="bilinear"),
            Standardize(),
            _build_stage(crop_spec.channels, first, 9),
            _build_stage(first, second, 5),
            _build_stage(second, self.map_channels, 5),
        )
        self.head = nn.Sequential(
            _build_stage(self.map_channels, fourth, 4),
            nn.Flatten(),
            nn.Linear(fourth * 5 * 5, 2 * self.vector_size),
            Maxout(),
            nn.BatchNorm1d(self.vector_size),
        )
