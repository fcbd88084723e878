import numpy as np
import pytest
import torch

from synthetic_recognizers import write_recognizer
from veilmatch.backbones import iresnet
from veilmatch.backbones.base import build_backbone
from veilmatch.backbones.onnx_network import read_topology
from veilmatch.backbones.weights import load_weights, save_weights
from veilmatch.core.config import Architecture
from veilmatch.errors import WeightsError
from veilmatch.graph.adapters import OcclusionAdapters
from veilmatch.preprocess.crop import ARCFACE
from veilmatch.runtime.session import OnnxSession

PIXELS = torch.rand(2, 3, 112, 112, generator=torch.Generator().manual_seed(0)) * 255


def build_network(file):
    return build_backbone(Architecture(name="onnx", topology=read_topology(file)), ARCFACE).eval()


def test_real_recognizer_is_equal_trainable_and_restorable(insightface_pack, tmp_path):
    network = build_network(file := insightface_pack / "w600k_mbf.onnx")
    network.load_pretrained(file)
    [expected] = OnnxSession(file).run((PIXELS.numpy() - 127.5) / 127.5)
    np.testing.assert_allclose((vectors := network(PIXELS)).detach(), expected, atol=1e-4)
    assert network.trunk(PIXELS).shape == (2, network.map_channels, 14, 14)
    assert len(OcclusionAdapters(network, 4).blocks) == 2
    vectors.square().sum().backward()
    assert all(parameter.grad.any() for parameter in network.parameters())
    save_weights(network, tmp_path / "weights.safetensors")
    load_weights(restored := build_network(file), tmp_path / "weights.safetensors")
    torch.testing.assert_close(restored(PIXELS), vectors)


def test_topology_has_no_weights_and_rejects_other_layers(tmp_path):
    first, second = (write_recognizer(tmp_path / f"{seed}.onnx", seed=seed) for seed in (0, 1))
    assert read_topology(first) == read_topology(second)
    with pytest.raises(WeightsError, match="another network"):
        build_network(first).load_pretrained(write_recognizer(second, scales_pixels=True))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options", [{"dynamo": False, "opset_version": 11}, {"external_data": False}]
)
def test_pytorch_export_with_batch_size_one_is_converted(tmp_path, monkeypatch, options):
    monkeypatch.setattr(iresnet, "CHANNELS", (12, 12, 16, 16))
    original = iresnet.IResNet(ARCFACE, "r18").eval()
    module = torch.nn.Sequential(original.trunk[1:], original.head).eval()
    torch.onnx.export(module, (PIXELS[:1],), file := tmp_path / "net.onnx", **options)
    (network := build_network(file)).load_pretrained(file)
    torch.testing.assert_close(network(PIXELS), original(PIXELS), atol=1e-4, rtol=1e-3)
    assert "iresnet.py" not in read_topology(file)
