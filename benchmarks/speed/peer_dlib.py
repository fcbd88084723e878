"""dlib's HOG detector, five landmarks and ResNet, as the face_recognition package calls them."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image


def find_dlib_models() -> Path | None:
    """Return the directory of dlib's models, or None unless they and dlib are installed."""
    # Importing the models' package needs pkg_resources, which setuptools no longer has.
    spec = find_spec("face_recognition_models")
    return Path(spec.origin).with_name("models") if spec and find_spec("dlib") else None


class Dlib:
    name = "dlib"

    def __init__(self, model_directory: Path, upsample_count: int) -> None:
        """With an `upsample_count` of 0, the minimum face size is 80 pixels."""
        import dlib

        self.upsample_count = upsample_count
        self.detector = dlib.get_frontal_face_detector()
        self.landmark_predictor = dlib.shape_predictor(
            str(model_directory / "shape_predictor_5_face_landmarks.dat")
        )
        self.network = dlib.face_recognition_model_v1(
            str(model_directory / "dlib_face_recognition_resnet_model_v1.dat")
        )

    def embed_images(self, files: Sequence[Path]) -> list[np.ndarray]:
        """Return the embedding of the largest face in each image that has one."""
        vectors = []
        for file in files:
            pixels = np.array(Image.open(file).convert("RGB"))
            if boxes := self.detector(pixels, self.upsample_count):
                shape = self.landmark_predictor(pixels, max(boxes, key=lambda box: box.area()))
                vectors.append(np.array(self.network.compute_face_descriptor(pixels, shape)))
        return vectors
