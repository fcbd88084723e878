"""Detects faces in images that are sideways or upside down and have no EXIF orientation."""

from typing import NamedTuple

import numpy as np

from veilmatch.core.crop import Box
from veilmatch.preprocess.detectors.base import Detection, Detector
from veilmatch.preprocess.warp import ImagePyramid, Pixels, RotatedBox

PATCH_SIZE, PATCH_SCALE = 128, 1.8  # in pixels, and as a multiple of the face's longer side
MAX_PREVIEW_SIZE = 640


class UprightFaces(NamedTuple):
    """An image after `quarter_turns` counterclockwise rotations, and the faces in it."""

    image: ImagePyramid
    faces: list[Detection]
    quarter_turns: int = 0

    def get_original_box(self, face: Detection) -> Box:
        """Return the bounds of `face` in the unrotated image, clipped to it."""
        width, height = self.image.width, self.image.height
        left, top, right, bottom = np.clip(face.box.bounds, 0, (width, height) * 2).tolist()
        for _ in range(self.quarter_turns):
            left, top, right, bottom = height - bottom, left, height - top, right
            width, height = height, width
        return left, top, right, bottom


def detect_upright_faces(detector: Detector, pixels: Pixels) -> UprightFaces:
    """Detect faces as the image is. Without a confident one, test the other orientations too."""
    image = ImagePyramid(pixels)
    faces = detector.detect_faces(image)
    best = max(faces, key=lambda face: face.confidence, default=None)
    confidence = best.confidence if best else 0.0
    if confidence < detector.confident_score:
        preview = _create_preview(image, best)
        scores = [
            _get_top_score(detector.detect_faces(_rotate(preview, turns), retry=not faces))
            for turns in (1, 2, 3)
        ]
        if 1 - max(scores) < detector.rotation_error_ratio * (1 - confidence):
            quarter_turns = 1 + int(np.argmax(scores))
            rotated = _rotate(pixels, quarter_turns)
            if _get_top_score(rotated_faces := detector.detect_faces(rotated)) > confidence:
                return UprightFaces(rotated, rotated_faces, quarter_turns)
    return UprightFaces(image, faces)


def _create_preview(image: ImagePyramid, face: Detection | None) -> Pixels:
    """Return the surroundings of a small `face`, or else the whole image at a bounded size."""
    image_side = max(image.width, image.height)
    if face and (side := PATCH_SCALE * max(face.box.width, face.box.height)) < image_side / 2:
        return image.warp_patch(RotatedBox(face.box.x, face.box.y, side, side), PATCH_SIZE)
    scale = min(1, (PATCH_SIZE if face else MAX_PREVIEW_SIZE) / image_side)
    return image.resize_image(*(max(1, round(n * scale)) for n in (image.width, image.height)))


def _rotate(pixels: Pixels, quarter_turns: int) -> ImagePyramid:
    return ImagePyramid(np.ascontiguousarray(np.rot90(pixels, quarter_turns)))


def _get_top_score(faces: list[Detection]) -> float:
    """A detector may also find a face that is sideways, which is evidence against the rotation."""
    return max((f.confidence for f in faces if abs(f.box.angle) < np.pi / 4), default=0.0)
