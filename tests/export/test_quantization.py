"""8-bit graphs, compared with the PyTorch networks that they were exported from."""

import logging
from collections import Counter

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from veilmatch.export.quantization import HELD_OUT_COUNT, quantize_graph
from veilmatch.runtime.session import OnnxSession

INPUTS = np.random.default_rng(0).normal(size=(16, 16, 11, 14)).astype(np.float32)


def build_unit(input_count, output_count, kernel_size, **options):
    convolution = nn.Conv2d(input_count, output_count, kernel_size, bias=False, **options)
    return nn.Sequential(convolution, nn.BatchNorm2d(output_count), nn.ReLU())


class InceptionBlock(nn.Module):
    """Combines feature maps in each way that FaceNet does, after a float32 segmenter."""

    def __init__(self):
        super().__init__()
        self.segmenter = build_unit(16, 16, 1)
        self.left = build_unit(16, 8, 1)
        self.right = nn.Sequential(build_unit(16, 8, 1), build_unit(8, 24, (1, 3), padding=(0, 1)))
        self.expand = nn.Conv2d(32, 16, 1)
        self.down, self.pool = build_unit(16, 8, 3, stride=2), nn.MaxPool2d(3, 2)
        self.shared = nn.Conv2d(16, 8, 1)
        self.constant = build_unit(16, 8, 3)
        with torch.no_grad():  # dead channels, whose bias would overflow int32 at their own scale
            self.constant[0].weight[:2] = torch.tensor([0, 1e-12])[:, None, None, None]
            self.constant[1].weight[2] = 0
            self.constant[1].bias[:3] = 2

    def forward(self, inputs):
        values = self.segmenter(inputs)
        branches = torch.cat((self.left(values), self.right(values)), 1)
        values = (0.7 * self.expand(branches) + values).relu()
        features = torch.cat((self.down(values), self.pool(values)), 1)
        shared = self.shared(inputs)
        return features, shared.relu(), -shared, self.constant(inputs)


@pytest.fixture(scope="module")
def network():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return InceptionBlock().eval().requires_grad_(False)


@pytest.fixture(scope="module")
def float_graph(network):
    example = (torch.from_numpy(INPUTS[:1]),)
    return torch.onnx.export(network, example, opset_version=20, verbose=False).model_proto


@pytest.fixture(scope="module")
def quantized_graph(float_graph):
    return quantize_graph(float_graph, INPUTS)


def run_graph(graph, batch):
    return OnnxSession(graph.SerializeToString()).run(batch)


def test_every_output_matches_pytorch(network, quantized_graph):
    outputs = run_graph(quantized_graph, INPUTS[-1:])
    for actual, expected in zip(outputs, network(torch.from_numpy(INPUTS[-1:])), strict=True):
        channel_errors = np.sqrt(np.square(actual - expected.numpy()).mean((0, 2, 3)))
        assert channel_errors.max() < 0.06 * expected.std()


@pytest.mark.parametrize("gain", [0, 1])
def test_dead_channels_keep_their_bias(quantized_graph, gain):
    outputs = run_graph(quantized_graph, gain * INPUTS[-1:])
    np.testing.assert_allclose(outputs[3][:, :3], 2, atol=0.06)


def test_segmenter_and_residual_sum_stay_in_float32(quantized_graph):
    counts = Counter(node.op_type for node in quantized_graph.graph.node)
    assert (counts["QLinearConv"], counts["Conv"], counts["Add"]) == (7, 1, 1)


def test_graph_has_standard_operators_and_7_bit_weights(quantized_graph):
    onnx.checker.check_model(quantized_graph)
    nodes = quantized_graph.graph.node
    assert {node.domain for node in nodes} == {""}
    names = {node.input[3] for node in nodes if node.op_type == "QLinearConv"}
    weights = [tensor for tensor in quantized_graph.graph.initializer if tensor.name in names]
    assert {np.abs(onnx.numpy_helper.to_array(tensor)).max() for tensor in weights} == {64}


def test_quantization_is_deterministic_and_has_no_side_effects(
    float_graph, quantized_graph, monkeypatch, capfd
):
    monkeypatch.setattr(logging.root, "handlers", [])
    original = float_graph.SerializeToString()
    assert quantize_graph(float_graph, INPUTS) == quantized_graph
    assert float_graph.SerializeToString() == original
    assert logging.root.handlers == logging.root.filters == []
    assert capfd.readouterr() == ("", "")


def test_inaccurate_graph_is_rejected(float_graph):
    inputs = INPUTS.copy()
    inputs[0] *= 1000  # the other inputs then fall below one quantization step
    assert quantize_graph(float_graph, inputs) is None


def test_too_few_inputs_raise(float_graph):
    with pytest.raises(ValueError, match="more than 4 rows; got 4"):
        quantize_graph(float_graph, INPUTS[:HELD_OUT_COUNT])
