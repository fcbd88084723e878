"""SE-GAT: squeeze-and-excitation and graph attention over the nodes.

Axes: B images, N nodes, C channels, A attention heads, D channels of one head.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from veilmatch.core.config import GraphSettings


class SqueezeExcite(nn.Module):
    """Rescales each channel from its mean over the nodes (Eq. 3–5)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.squeeze = nn.Linear(channels, max(1, channels // 4))
        self.excite = nn.Linear(max(1, channels // 4), channels)

    def forward(self, nodes_BNC: Tensor) -> Tensor:
        scale_B1C = self.excite(self.squeeze(nodes_BNC.mean(1, keepdim=True)).relu()).sigmoid()
        return nodes_BNC * scale_B1C


class GraphAttention(nn.Module):
    """Each node takes a weighted sum of its neighbours (Eq. 6–8)."""

    def __init__(self, heads: int, head_size: int) -> None:
        super().__init__()
        self.project = nn.Linear(heads * head_size, heads * head_size, bias=False)
        self.attention_A2D = nn.Parameter(torch.randn(heads, 2, head_size) / head_size**0.5)

    def forward(self, nodes_BNC: Tensor, edges_BNN: Tensor) -> Tensor:
        heads = len(self.attention_A2D)
        projected_BAND = self.project(nodes_BNC).unflatten(-1, (heads, -1)).transpose(1, 2)
        # w·[Wa ‖ Wb] is a term of a plus a term of b, so no pair is ever concatenated.
        source_BAN, target_BAN = (projected_BAND @ self.attention_A2D.mT).unbind(-1)
        edges_B1NN = edges_BNN[:, None]
        logits_BANN = F.leaky_relu(
            edges_B1NN * (source_BAN[..., None] + target_BAN[..., None, :]), 0.2
        )
        attention_BANN = logits_BANN.masked_fill(edges_B1NN == 0, -torch.inf).softmax(-1)
        return F.elu(attention_BANN @ projected_BAND).transpose(1, 2).flatten(2)


class SeGat(nn.Module):
    """Two rounds of SE and attention as a residual block, then the reduction of Eq. 9."""

    def __init__(self, channels: int, settings: GraphSettings) -> None:
        super().__init__()
        width = settings.heads * settings.head_size
        self.input_projection = nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, width))
        self.excitations = nn.ModuleList(
            SqueezeExcite(width) if settings.squeeze_excite else nn.Identity() for _ in range(2)
        )
        self.attentions = nn.ModuleList(
            GraphAttention(settings.heads, settings.head_size) for _ in range(2)
        )
        self.reduce = nn.Linear(width, settings.node_size, bias=False)
        # Learns to cancel each node's mean over identities, which would raise every cosine.
        self.node_bias = nn.Parameter(torch.zeros(settings.nodes, settings.node_size))

    def forward(self, nodes_BNC: Tensor, edges_BNN: Tensor) -> Tensor:
        projected_BNC = mixed_BNC = self.input_projection(nodes_BNC)
        for excite, attend in zip(self.excitations, self.attentions, strict=True):
            mixed_BNC = attend(excite(mixed_BNC), edges_BNN)
        return torch.tanh(self.reduce(projected_BNC + mixed_BNC) + self.node_bias)
