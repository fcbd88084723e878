import itertools

import torch
from torch.nn import functional as F
from torch.testing import assert_close

from veilmatch.core.config import GraphSettings
from veilmatch.graph.segat import GraphAttention, SeGat, SqueezeExcite
from veilmatch.matching.geometry import compute_adjacency


def create_graph(channels):
    torch.manual_seed(0)
    return torch.randn(2, 5, channels), compute_adjacency(torch.rand(2, 5, 2), 0.5, wraps=False)


def test_squeeze_excite_matches_reference_loop():
    nodes, _ = create_graph(8)
    layer = SqueezeExcite(8)
    for image, node in itertools.product(range(2), range(5)):
        scale = torch.sigmoid(layer.excite(F.relu(layer.squeeze(sum(nodes[image]) / 5))))
        assert_close(layer(nodes)[image, node], scale * nodes[image, node])


def test_attention_matches_reference_loop():
    nodes, edges = create_graph(6)
    assert (edges == 0).any()
    layer = GraphAttention(heads=2, head_size=3)
    result = layer(nodes, edges)
    for image, head, a in itertools.product(range(2), range(2), range(5)):
        part = slice(3 * head, 3 * head + 3)
        projected = [layer.project.weight[part] @ node for node in nodes[image]]
        weights = {
            b: F.leaky_relu(
                edge
                * (layer.attention_A2D[head].flatten() @ torch.cat([projected[a], projected[b]])),
                0.2,
            ).exp()
            for b, edge in enumerate(edges[image, a])
            if edge > 0
        }
        mixed = sum(weight * projected[b] for b, weight in weights.items()) / sum(weights.values())
        assert_close(result[image, a, part], F.elu(mixed))


def test_block_has_residual_connection():
    nodes, edges = create_graph(6)
    block = SeGat(6, GraphSettings(nodes=5, heads=2, head_size=4, node_size=3))
    residual_only = torch.tanh(block.reduce(block.input_projection(nodes)))
    assert not torch.allclose(block(nodes, edges), residual_only)
    torch.nn.init.zeros_(block.attentions[-1].project.weight)
    assert_close(block(nodes, edges), residual_only)
