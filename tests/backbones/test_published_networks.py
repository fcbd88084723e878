"""timm's networks, VGGFace and LightCNN-9."""

import huggingface_hub
import numpy as np
import onnxruntime
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional as F
from torchvision.models import vgg16

from veilmatch.backbones.lightcnn import LightCnn9
from veilmatch.backbones.pixel_input import PixelInput
from veilmatch.backbones.timm_network import TimmNetwork
from veilmatch.backbones.vggface import VggFace
from veilmatch.errors import SettingsError, WeightsError
from veilmatch.preprocess.crop import FACE, IRIS


def create_crops(crop_spec, count=2):
    shape = (count, crop_spec.channels, crop_spec.height, crop_spec.width)
    return torch.randint(256, shape, generator=torch.Generator().manual_seed(0)).float()


@pytest.fixture(autouse=True)
def downloads(monkeypatch):
    """Mock an unreachable Hugging Face hub, and record its calls."""
    calls = []

    def download(repository, name):
        calls.append((repository, name, huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY))
        raise huggingface_hub.errors.LocalEntryNotFoundError("offline")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return calls


@pytest.mark.parametrize(
    ("name", "crop_spec"),
    [
        ("resnet10t", FACE),
        ("tf_efficientnet_lite0", IRIS),
        ("mobilenetv3_small_050", FACE),
        ("convnext_atto", IRIS),
        ("regnetx_002", FACE),
    ],
)
@torch.no_grad()
def test_timm_trunk_and_head_match_full_network(name, crop_spec, tmp_path):
    reference = timm.create_model(name)
    save_file(reference.state_dict(), tmp_path / "model.safetensors")
    backbone = TimmNetwork(crop_spec, f"timm/{name}")
    backbone.load_pretrained(tmp_path / "model.safetensors")

    # In training mode, batch norms keep an untrained network's output from vanishing.
    pixels = create_crops(crop_spec)
    mean, std = (
        torch.tensor(reference.pretrained_cfg[key])[:, None, None] for key in ("mean", "std")
    )
    expected = reference.forward_head(reference.forward_features((pixels / 255 - mean) / std), True)
    feature_map = backbone.trunk(pixels)
    assert feature_map.shape == (
        2,
        backbone.map_channels,
        crop_spec.height // 16,
        crop_spec.width // 16,
    )
    assert expected.shape == (2, backbone.vector_size)
    torch.testing.assert_close(backbone.head(feature_map), expected, atol=1e-3, rtol=1e-3)
    assert not set(backbone.trunk.parameters()) & set(backbone.head.parameters())


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        ("vit_tiny_patch16_224", "cannot be cut"),
        ("resnet17", "not a name"),
        ("hf-hub:timm/resnet18.a1_in1k", "not a name"),
        ("resnet18.nonsense", "nonsense"),
    ],
)
def test_unsupported_timm_variants_raise(variant, cause):
    with pytest.raises(SettingsError, match=cause):
        TimmNetwork(FACE, variant)


def test_timm_downloads_lazily_without_telemetry(downloads):
    backbone = TimmNetwork(FACE)
    assert downloads == []
    with pytest.raises(WeightsError, match=r"Could not download.*`weights`"):
        backbone.load_pretrained(None)
    assert downloads == [("timm/resnet18.a1_in1k", "model.safetensors", True)]


@torch.no_grad()
def test_vggface_loads_oxford_keys_and_matches_vgg16(tmp_path):
    with torch.device("meta"):
        reference = vgg16(num_classes=2622).eval()
    convolutions = ["1_1", "1_2", "2_1", "2_2"] + [f"{b}_{n}" for b in "345" for n in "123"]
    names = [*(f"conv{name}" for name in convolutions), "fc6", "fc7", "fc8"]
    layers = [layer for layer in reference.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    generator = torch.Generator().manual_seed(0)
    state = {}
    for name, layer in zip(names, layers, strict=True):
        # Rows of the large layers are views of one short vector, which keeps the file small.
        shape, fan_in = layer.weight.shape, layer.weight[0].numel()
        values = torch.randn(shape[0] + fan_in, generator=generator) * (2 / fan_in) ** 0.5
        weight = values.as_strided(shape, (1, *layer.weight.stride()[1:]))
        parameters = {"weight": weight, "bias": torch.randn(shape[0], generator=generator)}
        layer.load_state_dict(parameters, assign=True)
        state |= {f"{name}.{key}": value for key, value in parameters.items()}
    torch.save(state, tmp_path / "vgg_face_dag.pth")
    backbone = VggFace(FACE).eval()
    backbone.load_pretrained(tmp_path / "vgg_face_dag.pth")

    pixels = create_crops(FACE, 1)
    mean = torch.tensor([129.1863, 104.7624, 93.5940])[:, None, None]
    expected = reference(F.interpolate(pixels, 224, mode="bilinear") - mean)
    feature_map = backbone.trunk(pixels)
    assert feature_map.shape == (1, backbone.map_channels, 14, 14)
    torch.testing.assert_close(backbone.head(feature_map), expected, atol=1e-2, rtol=1e-3)
    with pytest.raises(WeightsError, match=r"vgg_face_dag\.pth"):
        backbone.load_pretrained(None)


@pytest.mark.parametrize("crop_spec", [FACE, IRIS])
def test_lightcnn_has_nine_convolutions_and_preserves_activation_scale(crop_spec):
    backbone = LightCnn9(crop_spec)
    parts = (backbone.trunk, backbone.head)
    assert [sum(isinstance(m, nn.Conv2d) for m in half.modules()) for half in parts] == [5, 4]
    feature_map = backbone.trunk(create_crops(crop_spec, 1))
    vector = backbone.head(feature_map)
    assert feature_map.shape == (1, backbone.map_channels, 16, 16)
    assert vector.shape == (1, backbone.vector_size)
    assert 0.1 < vector.std() < 10


def test_grayscale_conversion_matches_pillow():
    pixels = create_crops(FACE, 1)
    expected = Image.fromarray(pixels[0].permute(1, 2, 0).byte().numpy()).convert("L")
    np.testing.assert_allclose(PixelInput(FACE, [0.0], [1.0])(pixels)[0, 0], expected, atol=0.51)


def test_lightcnn_onnx_export_matches_pytorch(tmp_path):
    backbone, pixels = LightCnn9(FACE).eval(), create_crops(FACE, 3)
    torch.onnx.export(
        backbone, (pixels[:2],), tmp_path / "net.onnx", dynamic_shapes=({0: "batch"},)
    )
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    (vectors,) = session.run(None, {session.get_inputs()[0].name: pixels.numpy()})
    np.testing.assert_allclose(vectors, backbone(pixels).detach(), atol=1e-3)
