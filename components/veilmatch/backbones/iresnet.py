"""IResNet (Duta et al., 2020) as in ArcFace, with the weight names of arcface_torch."""

from collections import OrderedDict
from collections.abc import Iterable
from pathlib import Path

from torch import Tensor, nn

from veilmatch.backbones.base import Backbone
from veilmatch.backbones.pixel_input import PixelInput
from veilmatch.backbones.weights import load_state, read_state
from veilmatch.core.crop import CropSpec
from veilmatch.errors import SettingsError, WeightsError

BLOCK_COUNTS = {
    "r18": (2, 2, 2, 2),
    "r34": (3, 4, 6, 3),
    "r50": (3, 4, 14, 3),
    "r100": (3, 13, 30, 3),
    "r200": (6, 26, 60, 6),
}
CHANNELS = (64, 128, 256, 512)
# "tiny" has no published weights. It trains on a CPU, to try a recipe or a dataset.
# With fewer than 16 channels, oneDNN's AVX-512 gradient of a strided 1 × 1 convolution crashes.
TINY_BLOCK_COUNTS, TINY_CHANNELS, TINY_INPUT_SIZE = (1, 1, 1, 1), (16, 32, 64, 128), 64
INPUT_SIZE, OUTPUT_STRIDE = 112, 16


class ResidualBlock(nn.Module):
    def __init__(self, input_channels: int, channels: int, stride: int) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(input_channels)
        self.conv1 = nn.Conv2d(input_channels, channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(channels)
        self.prelu = nn.PReLU(channels)
        self.conv2 = nn.Conv2d(channels, channels, 3, stride, padding=1, bias=False)
        self.bn3 = nn.BatchNorm2d(channels)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(input_channels, channels, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(channels))

    def forward(self, map_BCHW: Tensor) -> Tensor:
        hidden_BCHW = self.prelu(self.bn2(self.conv1(self.bn1(map_BCHW))))
        return self.bn3(self.conv2(hidden_BCHW)) + self.downsample(map_BCHW)


class IResNet(Backbone):
    """`variant` is in `BLOCK_COUNTS`, or "tiny". The trunk ends after stage three, at stride 8."""

    trunk: nn.Sequential
    head: nn.Sequential

    def __init__(self, crop_spec: CropSpec, variant: str | None = None) -> None:
        variant = variant or "r50"
        if variant not in (variants := ("tiny", *BLOCK_COUNTS)):
            raise SettingsError(
                f"IResNet has no variant named {variant!r}; choose from {', '.join(variants)}"
            )
        super().__init__(crop_spec, variant)
        channels, size = (
            (TINY_CHANNELS, TINY_INPUT_SIZE) if variant == "tiny" else (CHANNELS, INPUT_SIZE)
        )
        self.map_channels, self.vector_size = channels[2:]
        block_counts = BLOCK_COUNTS.get(variant, TINY_BLOCK_COUNTS)
        sizes = (channels[0], *channels[:-1]), channels, block_counts
        stages = list(map(_create_stage, *sizes, strict=True))
        self.trunk = nn.Sequential(
            OrderedDict(
                pixels=PixelInput(crop_spec, [127.5] * 3, [127.5] * 3, (size, size)),
                conv1=nn.Conv2d(3, channels[0], 3, padding=1, bias=False),
                bn1=nn.BatchNorm2d(channels[0]),
                prelu=nn.PReLU(channels[0]),
                layer1=stages[0],
                layer2=stages[1],
                layer3=stages[2],
            )
        )
        self.head = nn.Sequential(
            OrderedDict(
                layer4=stages[3],
                bn2=nn.BatchNorm2d(channels[3]),
                flatten=nn.Flatten(),
                fc=nn.Linear(channels[3] * (size // OUTPUT_STRIDE) ** 2, self.vector_size),
                features=nn.BatchNorm1d(self.vector_size),
            )
        )

    def load_pretrained(self, file: Path | None) -> None:
        if file is None:
            raise WeightsError("IResNet has no download. Supply an arcface_torch checkpoint.")
        layers = nn.ModuleDict(dict([*self.trunk.named_children(), *self.head.named_children()]))
        load_state(layers, read_state(file), file)


def find_variant(weight_names: Iterable[str]) -> str | None:
    """Return the variant that a checkpoint with these names has, or None if it is no IResNet."""
    stages = [name.partition(".")[0] for name in weight_names if name.endswith(".bn3.weight")]
    counts = tuple(stages.count(f"layer{number}") for number in range(1, 5))
    return next((name for name, expected in BLOCK_COUNTS.items() if counts == expected), None)


def _create_stage(input_channels: int, channels: int, block_count: int) -> nn.Sequential:
    later_blocks = (ResidualBlock(channels, channels, 1) for _ in range(block_count - 1))
    return nn.Sequential(ResidualBlock(input_channels, channels, 2), *later_blocks)
