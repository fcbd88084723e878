"""Segments occluders and inpaints them, so that they do not reach the backbone.

Axes: B images, C channels, H and W the crop's size.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from veilmatch.backbones.pooling import ImagePool
from veilmatch.core.crop import CropSpec

# A pixel is unchanged below the first occlusion probability, and replaced above the second.
BLEND_RANGE = 0.4, 0.7


def _create_block(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class OcclusionSegmenter(nn.Module):
    """A small segmentation network: a coarse branch for context, and a fine one for edges."""

    def __init__(self, crop_spec: CropSpec) -> None:
        super().__init__()
        self.mirrors = crop_spec.mirrors
        self.fine = nn.Sequential(
            ImagePool(2, 2),
            _create_block(crop_spec.channels, 32, 2),
            _create_block(32, 48, 2),
            _create_block(48, 48),
        )
        self.downsample = _create_block(48, 64, 2)
        coarse_size = -(-crop_spec.height // 16), -(-crop_spec.width // 16)
        self.position_embedding = nn.Parameter(torch.zeros(64, *coarse_size))
        self.global_conv = nn.Conv2d(64, 64, 1)
        self.coarse = nn.Sequential(_create_block(64, 64), _create_block(64, 48, dilation=2))
        self.classifier = nn.Sequential(_create_block(48, 32), nn.Conv2d(32, 1, 1))

    def forward(self, pixels_BCHW: Tensor) -> Tensor:
        """Return (B, 1, H / 8, W / 8) occlusion logits for pixels from 0 to 255."""
        fine = self.fine(pixels_BCHW / 128 - 1)
        coarse = self.downsample(fine) + self.position_embedding.to(fine.dtype)
        coarse = self.coarse(coarse + self.global_conv(coarse.mean((2, 3), keepdim=True)))
        logits: Tensor = self.classifier(fine + F.interpolate(coarse, fine.shape[2:]))
        return logits.float()

    def inpaint(self, pixels_BCHW: Tensor) -> tuple[Tensor, Tensor]:
        """Return the inpainted crops, and their (B, 1, H, W) occlusion from 0 to 1."""
        low, high = BLEND_RANGE
        logits_B1HW = F.interpolate(self(pixels_BCHW), pixels_BCHW.shape[2:], mode="bilinear")
        occlusion_B1HW = logits_B1HW.sigmoid_().sub_(low).div_(high - low).clamp_(0, 1)
        return fill_occluded(pixels_BCHW.contiguous(), occlusion_B1HW, self.mirrors), occlusion_B1HW


def fill_occluded(pixels_BCHW: Tensor, occlusion_B1HW: Tensor, mirrors: bool) -> Tensor:
    """Replace each occluded pixel by its visible mirror image, or else by the visible mean."""
    visible_B1HW = 1 - occlusion_B1HW
    masked_BCHW = pixels_BCHW * visible_B1HW
    mean_BC11 = masked_BCHW.sum((2, 3), keepdim=True) / (visible_B1HW.sum((2, 3), keepdim=True) + 1)
    fill_BCHW = masked_BCHW.addcmul(occlusion_B1HW, mean_BC11).flip(3) if mirrors else mean_BC11
    return masked_BCHW.addcmul_(occlusion_B1HW, fill_BCHW)
