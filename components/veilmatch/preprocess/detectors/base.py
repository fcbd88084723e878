"""The interface between a face detector and an aligner."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from veilmatch.preprocess.warp import ImagePyramid, RotatedBox

MIN_FACE_SIZE = 20  # pixels


@dataclass(frozen=True, eq=False)
class Detection:
    box: RotatedBox  # forehead to chin and cheek to cheek, rotated with the eye line
    landmarks: NDArray[np.floating]  # (5, 2): eyes, nose and mouth corners, left before right
    confidence: float


class Detector(Protocol):
    confident_score: float
    """From this confidence, a face is taken to be upright."""
    rotation_error_ratio: float
    """An image is rotated only if that multiplies 1 - confidence by less than this."""

    def detect_faces(self, image: ImagePyramid, *, retry: bool = True) -> list[Detection]:
        """Return the faces of at least `MIN_FACE_SIZE` pixels in `image`, in any order.

        With `retry`, an image in which nothing was found is searched at other scales too.
        """
