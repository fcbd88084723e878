"""The iris network of the DGR paper (Ren, Wang, Sun and Tan, 2020)."""

# Axes: B images, C channels, H height, W width.

from functools import partial

import torch
from torch import Tensor, nn

from veilmatch.backbones.base import Backbone
from veilmatch.core.crop import CropSpec


class Standardize(nn.Module):
    """Scales each image to mean 0 and variance 1, for invariance to exposure."""

    def forward(self, pixels_BCHW: Tensor) -> Tensor:
        centered_BCHW = pixels_BCHW - pixels_BCHW.mean((1, 2, 3), keepdim=True)
        # Center twice: on a nearly constant crop, the first mean's rounding error is significant.
        centered_BCHW = centered_BCHW - centered_BCHW.mean((1, 2, 3), keepdim=True)
        variance_B111 = centered_BCHW.square().mean((1, 2, 3), keepdim=True)
        return centered_BCHW * torch.rsqrt(variance_B111 + 1.0)


class StripConv(nn.Conv2d):
    """A convolution with "same" padding, which is circular along the width if `wraps`."""

    def __init__(
        self, inputs: int, outputs: int, kernel: tuple[int, int], *, wraps: bool, stride: int = 1
    ) -> None:
        padding = (kernel[0] // 2, 0 if wraps else kernel[1] // 2)
        super().__init__(inputs, outputs, kernel, stride, padding, bias=False)
        self.wrap_width = kernel[1] // 2 if wraps else 0
        # Channels-last weights make the output channels-last, even from a one-channel input.
        self.to(memory_format=torch.channels_last)

    def forward(self, map_BCHW: Tensor) -> Tensor:
        if self.wrap_width:
            # The gradient of a slice would be as large as the whole map.
            widths = [self.wrap_width, map_BCHW.shape[-1] - 2 * self.wrap_width, self.wrap_width]
            left, middle, right = map_BCHW.split(widths, dim=-1)
            map_BCHW = torch.cat([right, left, middle, right, left], dim=-1)
        return super().forward(map_BCHW)


def build_strip_block(
    inputs: int, outputs: int, kernel: tuple[int, int], stride: int, *, wraps: bool
) -> nn.Module:
    return nn.Sequential(
        StripConv(inputs, outputs, kernel, wraps=wraps, stride=stride),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class IrisNet(Backbone):
    """Four convolutions to 96×16×32, then a fifth and a 256-d layer."""

    map_channels = 96
    vector_size = 256

    def __init__(self, crop_spec: CropSpec, variant: str | None = None) -> None:
        super().__init__(crop_spec, variant)
        block = partial(build_strip_block, wraps=crop_spec.wraps)

        # Strides give the same map size as pooling, at a third of the FLOPs.
        self.trunk = nn.Sequential(
            Standardize(),
            block(crop_spec.channels, 24, (5, 9), 2),
            block(24, 48, (5, 7), 2),
            block(48, 64, (5, 5), 2),
            block(64, self.map_channels, (5, 5), 1),
        )
        cell_count = (crop_spec.height // 32) * (crop_spec.width // 32)
        self.head = nn.Sequential(
            block(self.map_channels, 96, (5, 5), 2),
            nn.AvgPool2d(2),
            nn.Flatten(),
            nn.Linear(96 * cell_count, self.vector_size, bias=False),
            nn.BatchNorm1d(self.vector_size),
        )
