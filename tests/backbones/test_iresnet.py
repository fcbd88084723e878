import pytest
import torch
from torch.nn import functional as F

from veilmatch.backbones.iresnet import BLOCK_COUNTS, IResNet, find_variant
from veilmatch.errors import WeightsError
from veilmatch.preprocess.crop import ARCFACE


def run_reference(pixels, state):
    """Compute an r18 with arcface_torch's names, and add random weights to `state` on the way."""

    def create(name, *shape, scale=0.1, offset=0.0):
        state[name] = offset + scale * torch.randn(shape)
        return state[name]

    def normalize(name, x):
        offsets = {"running_mean": 0, "running_var": 1, "weight": 1, "bias": 0}
        return F.batch_norm(
            x, *(create(f"{name}.{k}", x.shape[1], offset=v) for k, v in offsets.items())
        )

    def convolve(name, x, channels, size=3, stride=1):
        scale = (x.shape[1] * size**2) ** -0.5
        weight = create(f"{name}.weight", channels, x.shape[1], size, size, scale=scale)
        return F.conv2d(x, weight, stride=stride, padding=size // 2)

    def activate(name, x):
        return F.prelu(x, create(f"{name}.weight", x.shape[1]))

    x = activate("prelu", normalize("bn1", convolve("conv1", pixels / 127.5 - 1, 64)))
    for stage, channels in enumerate((64, 128, 256, 512), 1):
        for block, stride in enumerate((2, 1)):
            name = f"layer{stage}.{block}"
            y = convolve(f"{name}.conv1", normalize(f"{name}.bn1", x), channels)
            y = activate(f"{name}.prelu", normalize(f"{name}.bn2", y))
            y = normalize(f"{name}.bn3", convolve(f"{name}.conv2", y, channels, stride=stride))
            if stride == 2:
                x = convolve(f"{name}.downsample.0", x, channels, 1, stride)
                x = normalize(f"{name}.downsample.1", x)
            x = x + y
    weight = create("fc.weight", 512, 25_088, scale=0.01)
    return normalize(
        "features", F.linear(normalize("bn2", x).flatten(1), weight, create("fc.bias", 512))
    )


@torch.no_grad()
def test_arcface_torch_checkpoint_gives_reference_embedding(tmp_path):
    torch.manual_seed(0)
    pixels, state = torch.rand(1, 3, 112, 112) * 255, {}
    expected = run_reference(pixels, state)
    torch.save({f"module.{name}": value for name, value in state.items()}, tmp_path / "model.pt")
    network = IResNet(ARCFACE, find_variant(state)).eval()
    network.load_pretrained(tmp_path / "model.pt")
    torch.testing.assert_close(network(pixels), expected, atol=1e-3, rtol=1e-3)
    assert network.trunk(pixels).shape == (1, network.map_channels, 14, 14)
    with pytest.raises(WeightsError, match="another network"):
        IResNet(ARCFACE, "r34").load_pretrained(tmp_path / "model.pt")


@pytest.mark.parametrize("variant", BLOCK_COUNTS)
def test_variant_is_found_from_weight_names(variant):
    with torch.device("meta"):
        names = [name.partition(".")[2] for name in IResNet(ARCFACE, variant).state_dict()]
    assert find_variant(names) == variant
    assert find_variant(name for name in names if not name.startswith("layer4")) is None
