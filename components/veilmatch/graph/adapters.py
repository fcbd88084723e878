"""Residual adapters in a frozen backbone that compensate for the inpainted part of a crop.

Their gain is proportional to the occlusion, so a clean crop gets exactly the pretrained network.
Axes: B images, C channels, H and W a map's size.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from veilmatch.backbones.base import Backbone
from veilmatch.errors import SettingsError

FULL_GAIN_OCCLUSION = 0.25  # the occluded fraction from which the gain is 1
RESIDUAL_SCALE = 0.3  # relative to the map's RMS, so that the first updates do not dominate it


class Adapter(nn.Module):
    """A residual bottleneck that is conditioned on the occlusion map. It starts as the identity."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.down_projection = nn.Conv2d(channels, width, 1)
        self.occlusion_projection = nn.Conv2d(1, width, 1)
        self.local_conv = nn.Conv2d(width, width, 3, padding=1)
        self.global_conv = nn.Conv2d(width, width, 1)
        self.up_projection = nn.Conv2d(width, channels, 1, bias=False)
        nn.init.zeros_(self.up_projection.weight)

    def forward(self, map_BCHW: Tensor, occlusion_B1HW: Tensor, gain_B111: Tensor) -> Tensor:
        rms_B111 = map_BCHW.detach().square().mean((1, 2, 3), keepdim=True).sqrt() + 1e-6
        resized_B1HW = F.interpolate(occlusion_B1HW, map_BCHW.shape[2:], mode="bilinear")
        inner = self.down_projection(map_BCHW) / rms_B111 + self.occlusion_projection(resized_B1HW)
        inner = inner.relu()
        inner = (self.local_conv(inner) + self.global_conv(inner.mean((2, 3), keepdim=True))).relu()
        scale_B111 = (RESIDUAL_SCALE * gain_B111 * rms_B111).to(inner.dtype)
        return map_BCHW + self.up_projection(inner * scale_B111)


class OcclusionAdapters(nn.Module):
    """One adapter after each block of the backbone's head that outputs a spatial map."""

    def __init__(self, backbone: Backbone, width: int) -> None:
        super().__init__()
        try:
            channels = _get_block_channels(backbone, batch_size=0)  # needs no arithmetic
        except RuntimeError:  # not every layer accepts an empty batch
            channels = _get_block_channels(backbone, batch_size=1)
        self.blocks = nn.ModuleDict({name: Adapter(c, width) for name, c in channels.items()})
        if not self.blocks:
            raise SettingsError(
                f"graph.repair needs blocks in the backbone's head, and {type(backbone).__name__} "
                "has none. Set it to false."
            )

    def forward(self, head: nn.Module, map_BCHW: Tensor, occlusion_B1HW: Tensor) -> Tensor:
        """Run `head` on `map_BCHW`, with the adapters between its blocks."""
        gain_B111 = (occlusion_B1HW.mean((2, 3), keepdim=True) / FULL_GAIN_OCCLUSION).clamp(max=1)
        values = map_BCHW
        for index, layer in enumerate(_flatten_layers(head)):
            values = layer(values)
            if str(index) in self.blocks:
                values = self.blocks[str(index)](values, occlusion_B1HW, gain_B111)
        return values


@torch.no_grad()
def _get_block_channels(backbone: Backbone, batch_size: int) -> dict[str, int]:
    spec, channels = backbone.crop_spec, {}
    values = backbone.eval().trunk(torch.zeros(batch_size, spec.channels, spec.height, spec.width))
    for index, layer in enumerate(_flatten_layers(backbone.head)):
        values = layer(values)
        if values.ndim == 4 and values.shape[-1] > 1 and any(True for _ in layer.children()):
            channels[str(index)] = values.shape[1]
    return channels


def _flatten_layers(module: nn.Module) -> list[nn.Module]:
    if type(module) is not nn.Sequential:
        return [module]
    return [layer for child in module for layer in _flatten_layers(child)]
