"""Convolutional networks from timm, split into trunk and head at their stride-16 feature map."""

import re
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path

import huggingface_hub
import timm
from torch import nn

from veilmatch.backbones.base import Backbone
from veilmatch.backbones.pixel_input import PixelInput
from veilmatch.backbones.weights import load_state, read_state
from veilmatch.core.crop import CropSpec
from veilmatch.errors import SettingsError, VeilmatchError, WeightsError
from veilmatch.io.download import redact_url, verify_checksum

DEFAULT_VARIANT = "resnet18.a1_in1k"
CHECKSUMS = {  # SHA-256 of model.safetensors, by hub repository
    "timm/resnet18.a1_in1k": "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
}
MAP_STRIDE = 16
MAX_TIMEOUT_SECONDS = 3600  # much larger values raise OverflowError in httpcore2

# The children that each family's `forward` calls in order, up to its classifier.
FAMILIES = {
    "resnet": "conv1 bn1 act1 maxpool layer1 layer2 layer3 layer4 global_pool",
    "efficientnet": "conv_stem bn1 blocks conv_head bn2 global_pool",
    "mobilenetv3": "conv_stem bn1 blocks global_pool conv_head norm_head act2 flatten",
    "convnext": "stem stages norm_pre head",
    "regnet": "stem s1 s2 s3 s4 final_conv head",
}
STAGE_LISTS = ("blocks", "stages")  # sequential children that contain the split


class TimmNetwork(Backbone):
    """Runs at the crop's size. `variant` is timm's name for the network and its weights."""

    def __init__(self, crop_spec: CropSpec, variant: str | None = None) -> None:
        super().__init__(crop_spec, variant)
        self.name = (variant or DEFAULT_VARIANT).removeprefix("timm/")
        family = _get_family(self.name)
        try:
            self.config = timm.models.get_pretrained_cfg(self.name) or timm.models.PretrainedCfg()
        except RuntimeError as error:
            raise SettingsError(f"backbone variant {self.name!r}: {error}") from error
        network = timm.create_model(self.name, pretrained=False, num_classes=0)

        layers = _list_layers(network, family)
        map_info = {info["reduction"]: info for info in network.feature_info}[MAP_STRIDE]
        split_index = [name for name, _ in layers].index(_flatten_name(map_info["module"])) + 1
        pixels = PixelInput(
            crop_spec,
            mean=[255 * value for value in self.config.mean],
            deviation=[255 * value for value in self.config.std],
        )
        self.trunk = nn.Sequential(OrderedDict([("pixels", pixels), *layers[:split_index]]))
        self.head = nn.Sequential(OrderedDict(layers[split_index:]))
        self.map_channels = map_info["num_chs"]
        self.vector_size = network.head_hidden_size

    def load_pretrained(self, file: Path | None) -> None:
        file = file or self._download_weights()
        state = {_flatten_name(key): value for key, value in read_state(file).items()}
        layers = nn.ModuleDict(dict([*self.trunk.named_children(), *self.head.named_children()]))
        load_state(layers, state, file, ignore=(f"{self.config.classifier}.",))

    def _download_weights(self) -> Path:
        """Return the file in the Hugging Face cache, after replacing it if it is corrupt."""
        remedy = "Set `weights` to a local copy, or set `pretrained: false`."
        if not (repository := self.config.hf_hub_id):
            raise WeightsError(f"{self.name} has no weights on the Hugging Face hub. {remedy}")
        # huggingface_hub reads its environment variables on import.
        constants = huggingface_hub.constants
        constants.HF_HUB_DISABLE_TELEMETRY = True
        constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
        try:
            with suppress(VeilmatchError):
                return _download_verified(repository)
            return _download_verified(repository)
        except Exception as error:  # the hub's HTTP and Xet clients raise their own exceptions
            cause = re.sub(r"https?://\S+", lambda url: redact_url(url[0]), str(error))
            raise WeightsError(
                f"Could not download the weights of {repository} from the Hugging Face hub "
                f"({type(error).__name__}: {cause}). {remedy}"
            ) from error


def _download_verified(repository: str) -> Path:
    """Evict a corrupt file from the hub's cache, where it is a link to a blob, and raise."""
    file = Path(huggingface_hub.hf_hub_download(repository, "model.safetensors"))
    try:
        verify_checksum(file, CHECKSUMS.get(repository), file.name)
        read_state(file)  # detects truncation where no checksum is pinned
    except VeilmatchError:
        file.resolve().unlink()
        file.unlink(missing_ok=True)
        raise
    return file


def _get_family(name: str) -> str:
    """Validate `name` before timm does, because timm would download one such as `hf-hub:...`."""
    for family in FAMILIES:
        if timm.models.is_model_in_modules(name, [family]):
            return family
    cause = "cannot be cut at a stride-16 map" if timm.is_model(name) else "is not a name in timm"
    raise SettingsError(
        f"backbone variant {name!r} {cause}. Choose a network such as {DEFAULT_VARIANT} from "
        f"timm's families {', '.join(FAMILIES)}."
    )


def _list_layers(network: nn.Module, family: str) -> list[tuple[str, nn.Module]]:
    layers: list[tuple[str, nn.Module]] = []
    for name in FAMILIES[family].split():
        child = network.get_submodule(name)
        if name in STAGE_LISTS:
            layers += [(f"{name}_{index}", stage) for index, stage in child.named_children()]
        else:
            layers.append((name, child))
    return layers


def _flatten_name(path: str) -> str:
    """`blocks.4.0.conv` becomes `blocks_4.0.conv`, because a module name cannot contain a dot."""
    return path.replace(".", "_", 1) if path.partition(".")[0] in STAGE_LISTS else path
