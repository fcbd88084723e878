"""The graph generator: regresses the positions of an image's nodes."""

import torch
from torch import Tensor, nn

from veilmatch.core.config import GraphSettings
from veilmatch.core.crop import CropSpec
from veilmatch.graph.geometry import create_grid, get_row_count


class NodeLocator(nn.Module):
    """Two convolutions and two linear layers give each node's offset from a regular grid."""

    grid_N2: Tensor

    def __init__(self, channels: int, settings: GraphSettings, crop_spec: CropSpec) -> None:
        super().__init__()
        self.max_offset = settings.max_offset
        self.wraps = crop_spec.wraps
        aspect_ratio = crop_spec.width / crop_spec.height
        self.row_count = get_row_count(settings.nodes, aspect_ratio, settings.rows)
        self.is_rectangular_grid = not self.max_offset and settings.nodes % self.row_count == 0
        grid_N2 = create_grid(settings.nodes, self.row_count)
        self.register_buffer("grid_N2", grid_N2, persistent=False)
        if not self.max_offset:
            return
        output_layer = nn.Linear(128, 2 * settings.nodes)
        nn.init.zeros_(output_layer.weight)
        nn.init.zeros_(output_layer.bias)
        self.offsets = nn.Sequential(
            nn.Conv2d(channels, 32, 1),
            nn.ReLU(),
            nn.Conv2d(32, 16, 3, padding=1),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(4),
            nn.Flatten(),
            nn.LayerNorm(256),
            nn.Linear(256, 128),
            nn.ReLU(),
            output_layer,
        )

    def forward(self, map_BCHW: Tensor) -> Tensor:
        if not self.max_offset:
            return self.grid_N2.repeat(map_BCHW.shape[0], 1, 1)
        offsets_BN2 = self.offsets(map_BCHW).unflatten(1, (-1, 2))
        x_BN, y_BN = (self.grid_N2 + self.max_offset * offsets_BN2.tanh()).unbind(-1)
        x_BN = x_BN - x_BN.floor() if self.wraps else x_BN.clamp(0, 1)
        return torch.stack([x_BN, y_BN.clamp(0, 1)], dim=-1)
