"""UniNet (Zhao and Kumar, 2017): a learned, binarized feature map of the iris."""

# Axes: B images, P probes, G gallery, C channels, H rows, W columns, S shifts.

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from veilmatch.backbones.iris import Standardize, StripConv
from veilmatch.baselines.bit_codes import (
    MIN_OVERLAP,
    BitCodeMethod,
    BitCodes,
    ShiftedProducts,
    extract_rings,
)
from veilmatch.core.config import LossSettings
from veilmatch.core.crop import CropBatch, CropSpec

RING_COUNT = 32
FEATURE_STD = 0.35  # fixed, because scaling the features alone would satisfy the margin
MIN_FEATURE = 0.3 * FEATURE_STD  # features closer to the mean give fragile bits
IMPOSTOR_DISTANCE = 2 * FEATURE_STD**2  # the expected distance between independent maps


@dataclass(frozen=True, eq=False)
class FeatureCodes(BitCodes):
    features: Tensor  # (images, rows, columns): mean 0 where visible, 0 elsewhere
    visible: Tensor  # (images, rows, columns), bool


class FeatNet(nn.Module):
    """Three tanh convolutions at halving scales, fused into one map of the input's size."""

    def __init__(self, wraps: bool) -> None:
        super().__init__()
        layers = (1, 16, (3, 7)), (16, 32, (3, 5)), (32, 64, (3, 3))
        self.standardize = Standardize()
        self.scales = nn.ModuleList(StripConv(*layer, wraps=wraps) for layer in layers)
        # Fusing each scale before upsampling avoids a full-size map of 112 channels.
        self.fusions = nn.ModuleList(StripConv(n, 1, (3, 3), wraps=wraps) for _, n, _ in layers)

    def forward(self, rings_BHW: Tensor) -> Tensor:
        map_BCHW = self.standardize(rings_BHW[:, None])
        fused_BHW = torch.zeros_like(rings_BHW)
        for depth, (scale, fusion) in enumerate(zip(self.scales, self.fusions, strict=True)):
            map_BCHW = scale(F.avg_pool2d(map_BCHW, 2) if depth else map_BCHW).tanh()
            upsampled_B1HW = F.interpolate(fusion(map_BCHW), rings_BHW.shape[1:], mode="bilinear")
            fused_BHW = fused_BHW + upsampled_B1HW[:, 0].float()
        return fused_BHW


class UniNet(BitCodeMethod[FeatureCodes]):
    published_loss = LossSettings(margin=0.2, cross_entropy_weight=0)

    def __init__(self, crop_spec: CropSpec) -> None:
        super().__init__(crop_spec)
        self.network = FeatNet(crop_spec.wraps)

    def encode(self, crops: CropBatch) -> FeatureCodes:
        rings_BHW, visible_BHW = extract_rings(crops, RING_COUNT)
        count_B11 = visible_BHW.sum((1, 2), keepdim=True).clamp(min=1)

        def masked_mean(values_BHW: Tensor) -> Tensor:
            return (values_BHW * visible_BHW).sum((1, 2), keepdim=True) / count_B11

        # All irises have a similar radial intensity profile, so remove each ring's mean.
        raw_BHW = self.network(rings_BHW - rings_BHW.mean(-1, keepdim=True))
        centered_BHW = (raw_BHW - masked_mean(raw_BHW)) * visible_BHW
        variance_B11 = masked_mean(centered_BHW.square())
        features_BHW = FEATURE_STD * centered_BHW * torch.rsqrt(variance_B11 + 1e-6)
        reliable_BHW = features_BHW.abs() > MIN_FEATURE
        return FeatureCodes(features_BHW[:, None] > 0, reliable_BHW, features_BHW, visible_BHW)

    def training_score(self, probes: FeatureCodes, gallery: FeatureCodes) -> Tensor:
        """Return the negated extended triplet distance: the minimum masked MSE over shifts."""
        _, rows, columns = probes.features.shape
        products = ShiftedProducts(columns, self.get_max_shift(columns), probes.features.device)
        transform = products.compute_spectrum
        # Over mutually visible positions, (p − g)² = p²·1 − 2p·g + 1·g², which is one dot product.
        p_PHW, g_GHW = probes.features, gallery.features
        squares_SPG = products(
            transform(torch.cat([p_PHW.square(), -2 * p_PHW, probes.visible], dim=1)),
            transform(torch.cat([gallery.visible, g_GHW, g_GHW.square()], dim=1)),
        )
        overlap_SPG = products(transform(probes.visible), transform(gallery.visible)).round()
        distance_SPG = squares_SPG / overlap_SPG.clamp(min=1)
        is_comparable_SPG = overlap_SPG >= MIN_OVERLAP * rows * columns
        return -distance_SPG.where(is_comparable_SPG, IMPOSTOR_DISTANCE).amin(0)
