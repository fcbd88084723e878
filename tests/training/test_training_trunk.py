import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import factories
from veilmatch.export import training_trunk
from veilmatch.export.synthetic_crops import create_synthetic_crops


@pytest.fixture
def backbone(monkeypatch):
    monkeypatch.setattr(training_trunk, "supports_bfloat16", lambda _: False)
    torch.manual_seed(0)
    backbone = factories.ToyNet(factories.CROP_SPEC)
    backbone.trunk = nn.Sequential(nn.Conv2d(3, 8, 4, stride=4), nn.BatchNorm2d(8), nn.ReLU())
    backbone.supports_int8 = True
    return backbone.eval()


@torch.no_grad()
def test_quantized_trunk_approximates_original_and_leaves_it_unchanged(backbone):
    state = {name: value.clone() for name, value in backbone.state_dict().items()}
    trunk = training_trunk.quantize_trunk(backbone)
    assert_close(backbone.state_dict(), state, rtol=0, atol=0)
    pixels = torch.from_numpy(create_synthetic_crops(factories.CROP_SPEC, 5))
    pixels = pixels.permute(0, 3, 1, 2).float()
    actual, expected = trunk(pixels), backbone.trunk(pixels)
    assert actual.shape == expected.shape
    assert 0.99 < F.cosine_similarity(actual.flatten(1), expected.flatten(1)).min() < 1 - 1e-6


@pytest.mark.parametrize(("supports_int8", "supports_bfloat16"), [(False, False), (True, True)])
def test_trunk_is_not_quantized_without_int8_or_with_bfloat16(
    backbone, monkeypatch, supports_int8, supports_bfloat16
):
    monkeypatch.setattr(training_trunk, "supports_bfloat16", lambda _: supports_bfloat16)
    backbone.supports_int8 = supports_int8
    assert training_trunk.quantize_trunk(backbone) is None
