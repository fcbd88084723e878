"""FaceNet: facenet-pytorch's Inception-ResNet-v1, split where its 8 × 8 stage begins."""

from collections import OrderedDict
from importlib import import_module
from pathlib import Path

import torch
from torch import Tensor, nn

from veilmatch.backbones.base import Backbone
from veilmatch.backbones.weights import load_state, read_state
from veilmatch.core.crop import CropSpec
from veilmatch.errors import DataError, SettingsError, WeightsError
from veilmatch.io.download import download_file
from veilmatch.io.facenet_files import find_facenet_pytorch_directory

# Lets facenet-pytorch's network file be imported as a submodule of this one, which skips that
# package's slow `__init__`. Its classes still have a name that any process can import.
__path__ = [str(find_facenet_pytorch_directory() / "models")]

RELEASE_URL = "https://github.com/timesler/facenet-pytorch/releases/download/v2.2.9"
RELEASE_FILES = {
    "vggface2": "20180402-114759-vggface2.pt",
    "casia-webface": "20180408-102900-casia-webface.pt",
}
CHECKSUMS = {  # SHA-256; the publisher lists none, so these are the values that other projects pin
    RELEASE_FILES["vggface2"]: "281cebca8662831adb987a874bdcb36e73f5b1c6dc5ee5878f305e985625d99b",
    RELEASE_FILES["casia-webface"]: (
        "7a67afdbbc995fce5e10128675e318799a70698c2f433ba75dd7eb9a2f096e7d"
    ),
}
TRUNK_LAYERS = (
    "conv2d_1a",
    "conv2d_2a",
    "conv2d_2b",
    "maxpool_3a",
    "conv2d_3b",
    "conv2d_4a",
    "conv2d_4b",
    "repeat_1",
    "mixed_6a",
)
HEAD_LAYERS = (
    "repeat_2",
    "mixed_7a",
    "repeat_3",
    "block8",
    "avgpool_1a",
    "flatten",
    "last_linear",
    "last_bn",
)


class Scaling(nn.Module):
    """Maps grayscale or RGB values in [0, 255] to the RGB range of the pretrained weights."""

    def forward(self, pixels_BCHW: Tensor) -> Tensor:
        return ((pixels_BCHW - 127.5) / 128).expand(-1, 3, -1, -1)


class FaceNet(Backbone):
    """`variant` names the dataset that the published weights were trained on."""

    trunk: nn.Sequential
    head: nn.Sequential
    map_channels = 896
    vector_size = 512
    supports_int8 = True

    def __init__(self, crop_spec: CropSpec, variant: str | None = None) -> None:
        variant = variant or "vggface2"
        if variant not in RELEASE_FILES:
            raise SettingsError(
                f"FaceNet has no variant named {variant!r}; choose from {', '.join(RELEASE_FILES)}"
            )
        super().__init__(crop_spec, variant)
        self.release_file = RELEASE_FILES[variant]
        network = import_module(f"{__name__}.inception_resnet_v1").InceptionResnetV1()
        layers = dict(network.named_children(), scaling=Scaling(), flatten=nn.Flatten())
        self.trunk = nn.Sequential(OrderedDict((n, layers[n]) for n in ("scaling", *TRUNK_LAYERS)))
        self.head = nn.Sequential(OrderedDict((n, layers[n]) for n in HEAD_LAYERS))

    def load_pretrained(self, file: Path | None) -> None:
        file = file or self._download_weights()
        published_layout = nn.ModuleDict(
            dict([*self.trunk.named_children(), *self.head.named_children()])
        )
        load_state(published_layout, read_state(file), file, ignore=("logits.",))

    def _download_weights(self) -> Path:
        """Return the verified release file, in the cache directory that facenet-pytorch uses."""
        file = Path(torch.hub.get_dir()).parent / "checkpoints" / self.release_file
        if file.is_symlink() and file.exists():  # the user's own file, as downloads are never links
            return file
        url = f"{RELEASE_URL}/{self.release_file}"
        try:
            return download_file(url, file, CHECKSUMS[self.release_file])
        except (DataError, OSError) as error:
            raise WeightsError(
                f"Cannot download FaceNet's weights to {file}: {error} A local weights file is "
                "set with `--weights`."
            ) from error
