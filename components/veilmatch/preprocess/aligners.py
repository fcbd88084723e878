"""Face aligners, which compute the region of an image that a detection's crop covers."""

import math
from collections.abc import Callable

import numpy as np

from veilmatch.preprocess.detectors.base import Detection
from veilmatch.preprocess.warp import RotatedBox

type Aligner = Callable[[Detection], RotatedBox]

# Multiples of the face box's sides. Stretching to a square is more accurate than padding to one.
FACENET_WIDTH_SCALE, FACENET_HEIGHT_SCALE = 1.335, 1.25
FACENET_EYE_LINE = 0.41  # fraction of the crop's height, from the top
# The landmarks in ArcFace's 112 × 112 crop, in which pixel centers have integer coordinates.
ARCFACE_SIZE = 112
ARCFACE_LANDMARKS = np.array(
    [
        38.2946 + 51.6963j,
        73.5318 + 51.5014j,
        56.0252 + 71.7366j,
        41.5493 + 92.3655j,
        70.7299 + 92.2041j,
    ]
)


def align_for_facenet(face: Detection) -> RotatedBox:
    """Match FaceNet's training crops. Only the box and eyes are used: a mask occludes the rest."""
    box = face.box
    x_axis = np.array([math.cos(box.angle), math.sin(box.angle)])
    y_axis = np.array([-x_axis[1], x_axis[0]])
    eye_center = face.landmarks[:2].mean(axis=0)
    width, height = FACENET_WIDTH_SCALE * box.width, FACENET_HEIGHT_SCALE * box.height
    # Halfway from the eyes to the box's center line, which keeps a yawed head inside the crop.
    x_offset = ((box.x, box.y) - eye_center) @ x_axis / 2
    x, y = (eye_center + x_offset * x_axis + (0.5 - FACENET_EYE_LINE) * height * y_axis).tolist()
    return RotatedBox(x, y, width, height, box.angle)


def align_for_arcface(face: Detection) -> RotatedBox:
    """Fit the least-squares similarity transform from the landmarks to ArcFace's template."""
    # Between complex numbers, a similarity transform is `factor * point + offset`.
    points = face.landmarks @ np.array([1, 1j])
    centered = points - points.mean()
    factor = np.vdot(centered, ARCFACE_LANDMARKS) / np.vdot(centered, centered)
    crop_center = (ARCFACE_SIZE - 1) / 2 * (1 + 1j)
    center = complex(points.mean() + (crop_center - ARCFACE_LANDMARKS.mean()) / factor)
    side = float(ARCFACE_SIZE / abs(factor))
    return RotatedBox(center.real, center.imag, side, side, -float(np.angle(factor)))
