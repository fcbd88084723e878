"""The SCRFD detector (Guo et al., 2021): boxes and five landmarks from one pass at each scale."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from veilmatch.preprocess.detectors.base import MIN_FACE_SIZE, Detection
from veilmatch.preprocess.detectors.nms import apply_nms
from veilmatch.preprocess.warp import ImagePyramid, RotatedBox
from veilmatch.runtime.session import OnnxSession

# Axes: N candidates. A candidate is a score, a box's two corners and five landmarks.
type Candidates = NDArray[np.floating]

GRAPH_NAMES = ("scrfd",)
STRIDES = (8, 16, 32)
OUTPUT_COUNT = 3 * len(STRIDES)  # the scores at each stride, then boxes, then landmarks
SCORE_THRESHOLD, MAX_OVERLAP = 0.5, 0.4
COARSE_SIZE = 128  # the input's longer side, in the pass that finds portraits
MAX_THUMBNAIL_SIZE = 320  # up to this side, the coarse pass finds every face of a usable size
RETRY_PASSES = (320, 0), (80, 24)  # the longer side, and a border that gives a tight crop context
MAX_FINE_PIXELS = 1280 * 960


class ScrfdDetector:
    """Chooses its input sizes from the image's. It runs on one image at a time."""

    confident_score, rotation_error_ratio = 0.8, 0.77

    def __init__(self, graphs: Mapping[str, Path | bytes]) -> None:
        self.session = OnnxSession(graphs["scrfd"])

    def detect_faces(self, image: ImagePyramid, *, retry: bool = True) -> list[Detection]:
        side = max(image.width, image.height)
        fine_scale = min(1, math.sqrt(MAX_FINE_PIXELS / (image.width * image.height)))
        parts = [self._run_pass(image, COARSE_SIZE / side)]
        if side > MAX_THUMBNAIL_SIZE:
            parts.append(self._run_pass(image, fine_scale))
        faces = _select_faces(np.concatenate(parts))
        for size, padding in RETRY_PASSES if retry else ():
            faces = faces or _select_faces(self._run_pass(image, size / side, padding))
        return faces

    def _run_pass(self, image: ImagePyramid, scale: float, padding: int = 0) -> Candidates:
        """Return the candidates in `image` at `scale`, with `padding` input pixels around it."""
        width, height = (max(1, round(side * scale)) for side in (image.width, image.height))
        shape = [-(-(side + 2 * padding) // STRIDES[-1]) * STRIDES[-1] for side in (height, width)]
        pixels_CHW = np.zeros((3, *shape), np.float32)
        resized_HWC = image.resize_image(width, height)
        window = np.s_[:, padding : padding + height, padding : padding + width]
        pixels_CHW[window] = resized_HWC.transpose(2, 0, 1)
        pixels_CHW -= 127.5
        pixels_CHW *= 1 / 128
        scores_N, points_N72 = _decode_outputs(self.session.run(pixels_CHW[None]), *shape)
        points_N72 = (points_N72 - padding) * (image.width / width, image.height / height)
        return np.column_stack([scores_N, points_N72.reshape(-1, 14)])


def _decode_outputs(
    outputs: list[NDArray[np.float32]], height: int, width: int
) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    """Read the outputs by position: exports differ in their names, and in having a batch axis."""
    scores, points = [], []
    for level, stride in enumerate(STRIDES):
        scores_N, distances, offsets = outputs[level :: len(STRIDES)]
        indices = np.flatnonzero(scores_N >= SCORE_THRESHOLD)
        anchors_per_cell = scores_N.size * stride**2 // (height * width)
        rows, columns = np.divmod(indices // anchors_per_cell, width // stride)
        corners_N22 = distances.reshape(-1, 2, 2)[indices] * [[-1], [1]]
        offsets_N72 = np.hstack([corners_N22, offsets.reshape(-1, 5, 2)[indices]])
        scores.append(scores_N.ravel()[indices])
        points.append((offsets_N72 + np.stack([columns, rows], axis=1)[:, None]) * stride)
    return np.concatenate(scores), np.concatenate(points)


def _select_faces(candidates: Candidates) -> list[Detection]:
    faces = []
    for row in candidates[apply_nms(candidates[:, 1:5], candidates[:, 0], MAX_OVERLAP)]:
        score, left, top, right, bottom = row[:5].tolist()
        if max(right - left, bottom - top) >= MIN_FACE_SIZE:
            # The network's landmarks have integer pixel centers.
            landmarks = row[5:].reshape(5, 2) + 0.5
            dx, dy = (landmarks[1] - landmarks[0]).tolist()
            center, size = ((left + right) / 2, (top + bottom) / 2), (right - left, bottom - top)
            faces.append(
                Detection(RotatedBox(*center, *size, math.atan2(dy, dx)), landmarks, score)
            )
    return faces
