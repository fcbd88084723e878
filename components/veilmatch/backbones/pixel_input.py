"""The input layer of a network that expects a fixed image size and channel count."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from veilmatch.core.crop import CropSpec

LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R BT.601, as Pillow and OpenCV use


class PixelInput(nn.Module):
    """Resizes crops, converts them to one channel per entry of `mean`, and standardizes them.

    `mean` and `deviation` use the pixel range [0, 255].
    """

    luma: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        crop_spec: CropSpec,
        mean: Sequence[float],
        deviation: Sequence[float],
        size: tuple[int, int] | None = None,
    ) -> None:
        super().__init__()
        self.size = None if size == (crop_spec.height, crop_spec.width) else size
        self.to_grayscale = crop_spec.channels > len(mean)
        for name, values in {"luma": LUMA_WEIGHTS, "mean": mean, "deviation": deviation}.items():
            self.register_buffer(name, torch.tensor(values).view(1, -1, 1, 1), persistent=False)

    def forward(self, pixels_BCHW: Tensor) -> Tensor:
        if self.to_grayscale:
            pixels_BCHW = (pixels_BCHW * self.luma).sum(1, keepdim=True)
        if self.size is not None:
            pixels_BCHW = F.interpolate(pixels_BCHW, self.size, mode="bilinear")
        return (pixels_BCHW - self.mean) / self.deviation  # grayscale broadcasts to RGB
