"""LightCNN-9 (Wu, He, Sun and Tan, 2018), the DGR paper's face network."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from veilmatch.backbones.base import Backbone
from veilmatch.backbones.pixel_input import PixelInput
from veilmatch.core.crop import CropSpec


class MaxFeatureMap(nn.Module):
    """Max-feature-map activation: the elementwise maximum of the two halves of `layer`'s output."""

    def __init__(self, layer: nn.Conv2d | nn.Linear) -> None:
        super().__init__()
        self.layer = layer
        # The maximum preserves the mean square, so unit gain keeps the activation scale constant
        # through ten layers with no normalization.
        nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)

    def forward(self, values: Tensor) -> Tensor:
        return torch.maximum(*self.layer(values).chunk(2, dim=1))


def _build_conv(inputs: int, outputs: int, kernel: int) -> MaxFeatureMap:
    return MaxFeatureMap(nn.Conv2d(inputs, 2 * outputs, kernel, padding=kernel // 2))


class LightCnn9(Backbone):
    """Nine convolutions on a grayscale 128×128 image. The map is 16×16, after the first five."""

    map_channels = 192
    vector_size = 256

    def __init__(self, crop_spec: CropSpec, variant: str | None = None) -> None:
        super().__init__(crop_spec, variant)
        self.trunk = nn.Sequential(
            OrderedDict(
                pixels=PixelInput(crop_spec, mean=[127.5], deviation=[128.0], size=(128, 128)),
                conv1=_build_conv(1, 48, 5),
                pool1=nn.MaxPool2d(2),
                conv2a=_build_conv(48, 48, 1),
                conv2=_build_conv(48, 96, 3),
                pool2=nn.MaxPool2d(2),
                conv3a=_build_conv(96, 96, 1),
                conv3=_build_conv(96, 192, 3),
                pool3=nn.MaxPool2d(2),
            )
        )
        self.head = nn.Sequential(
            OrderedDict(
                conv4a=_build_conv(192, 192, 1),
                conv4=_build_conv(192, 128, 3),
                conv5a=_build_conv(128, 128, 1),
                conv5=_build_conv(128, 128, 3),
                pool4=nn.MaxPool2d(2),
                flatten=nn.Flatten(),
                fc1=MaxFeatureMap(nn.Linear(128 * 8 * 8, 2 * self.vector_size)),
            )
        )
