"""Chooses the backbone, detector and aligner that fit the file in `init --weights`."""

from pathlib import Path
from typing import Any

from veilmatch.backbones.iresnet import find_variant
from veilmatch.backbones.weights import read_state
from veilmatch.errors import WeightsError
from veilmatch.pretrained.pack import open_pack

PACK_SUFFIXES = (".onnx", ".zip")
FACENET_WEIGHT_NAME = "repeat_1.0.conv2d.weight"


def infer_weights_settings(location: str, path: Path | None) -> dict[str, Any]:
    """Return overrides for `params.yaml`. Raise WeightsError if the file is of no known kind.

    `path` is None for a URL, which is taken to be FaceNet's unless its suffix is a pack's.
    """
    suffix = Path(location.partition("?")[0]).suffix.lower()
    if suffix in PACK_SUFFIXES or (path and path.is_dir()):
        has_detector = suffix == ".zip"
        if path:
            with open_pack(path) as pack:
                pack.require_recognizer()
                has_detector = pack.detector is not None
        return _create_overrides("onnx", None, "arcface", location if has_detector else None)
    state = read_state(path) if path else {}
    if variant := find_variant(state):
        return _create_overrides("iresnet", variant, "arcface")
    if FACENET_WEIGHT_NAME in state or not path:
        return _create_overrides("facenet", "vggface2", "facenet")
    raise WeightsError(
        f"{path} is not an ONNX file or pack, or an IResNet or FaceNet checkpoint. For another "
        "network, omit --weights, and set `backbone` and `features` in params.yaml."
    )


def _create_overrides(
    name: str, variant: str | None, aligner: str, detector_weights: str | None = None
) -> dict[str, Any]:
    network = {"name": name, "variant": variant}
    detector = "scrfd" if detector_weights else "mtcnn"
    preprocess = {"detector": detector, "aligner": aligner, "weights": detector_weights}
    return {"preprocess": preprocess, "backbone": network, "features": network}
