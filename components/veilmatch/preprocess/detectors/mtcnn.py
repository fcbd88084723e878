"""The MTCNN cascade (Zhang et al., 2016): P-Net proposes, R-Net filters and O-Net localizes."""

import math
from collections.abc import Mapping
from functools import lru_cache
from itertools import batched
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from veilmatch.preprocess.detectors.base import MIN_FACE_SIZE, Detection
from veilmatch.preprocess.detectors.nms import apply_nms
from veilmatch.preprocess.warp import ImagePyramid, Pixels, RotatedBox
from veilmatch.runtime.session import OnnxSession

# Axes: N candidates, L pyramid levels. Boxes in arrays are left, top, right, bottom.
type Floats = NDArray[np.floating]

GRAPH_NAMES = ("pnet", "rnet", "onet")
CELL_SIZE = 12  # the side of P-Net's receptive field, whose stride is 2
LEVEL_PADDING = 2  # lets a cell overhang a face that fills the image
PYRAMID_FACTOR = 0.709
# Lower than usual, because a face mask lowers every stage's score. `_is_confident` is stricter.
PNET_THRESHOLD, RNET_THRESHOLD, ONET_THRESHOLD = 0.4, 0.2, 0.4
MAX_PROPOSALS = 4096  # bounds the cost on highly textured images
PATCH_BATCH_SIZE = 256
ANGLE_TOLERANCE = math.radians(6)
MAX_THUMBNAIL_SIZE = 320  # up to this side, the face is expected to fill much of the image


class MtcnnDetector:
    """Runs the graphs in `GRAPH_NAMES` on one image at a time, so batching affects no result."""

    confident_score, rotation_error_ratio = 0.99, 0.1

    def __init__(self, graphs: Mapping[str, Path | bytes]) -> None:
        self.pnet, self.rnet, self.onet = (OnnxSession(graphs[name]) for name in GRAPH_NAMES)

    def detect_faces(self, image: ImagePyramid, *, retry: bool = True) -> list[Detection]:
        """Run a coarse pass, then a fine one unless a face is well above the coarse minimum."""
        coarse_size, fine_size = _compute_min_sizes(image.width, image.height)
        faces = self._run_cascade(image, coarse_size)
        if not retry or any(face.box.height > 1.5 * coarse_size for face in faces):
            return faces
        return max(faces, self._run_cascade(image, fine_size), key=len)

    def _run_cascade(self, image: ImagePyramid, min_size: float) -> list[Detection]:
        boxes_N4 = self._run_pnet(image, min_size)
        if len(boxes_N4):
            boxes_N4 = self._run_rnet(image, boxes_N4)
        if not len(boxes_N4):
            return []
        faces = self._run_onet(image, _to_squares(boxes_N4))
        faces = _remove_duplicates([face for face in faces if face.confidence > ONET_THRESHOLD])
        return list(filter(_is_confident, _remove_duplicates(self._refine_faces(image, faces))))

    def _refine_faces(
        self, image: ImagePyramid, faces: list[Detection], max_iterations: int = 3
    ) -> list[Detection]:
        """Rerun O-Net on each face until its angle converges: O-Net underestimates a large roll."""
        if not faces or not max_iterations:
            return faces
        converged: list[Detection] = []
        pending: list[Detection] = []
        refined = self._run_onet(image, [face.box.to_square() for face in faces])
        for before, after in zip(faces, refined, strict=True):
            angle_change = abs(after.box.angle - before.box.angle)
            (pending if angle_change > ANGLE_TOLERANCE else converged).append(after)
        return converged + self._refine_faces(image, pending, max_iterations - 1)

    def _run_pnet(self, image: ImagePyramid, min_size: float) -> Floats:
        shape, levels_L4 = pack_pyramid(image.width, image.height, min_size)
        if not len(levels_L4):
            return np.empty((0, 4))
        atlas = np.full((*shape, 3), 128, np.uint8)
        level_map = np.full(shape, -1, np.int8)
        inset = CELL_SIZE // 2 - LEVEL_PADDING
        for level, (x, y, width, height) in enumerate(levels_L4.tolist()):
            atlas[y : y + height, x : x + width] = image.resize_image(width, height)
            level_map[y + inset : y + height - inset + 1, x + inset : x + width - inset + 1] = level

        output_HWC = run_network(self.pnet, atlas[None])[0]
        rows, columns = np.nonzero(output_HWC[..., 0] > PNET_THRESHOLD)
        level_N = level_map[2 * rows + CELL_SIZE // 2, 2 * columns + CELL_SIZE // 2]
        rows, columns, level_N = (values[level_N >= 0] for values in (rows, columns, level_N))
        output_NC = output_HWC[rows, columns]
        corners_N2 = 2.0 * np.stack([columns, rows], axis=1)
        cells_N4 = np.hstack([corners_N2, corners_N2 + CELL_SIZE])
        # Levels do not overlap in the atlas, so this NMS acts within each level.
        kept = apply_nms(cells_N4, output_NC[:, 0], 0.5)[:MAX_PROPOSALS]
        levels_N4, output_NC = levels_L4[level_N[kept]], output_NC[kept]
        boxes_N4 = cells_N4[kept] + CELL_SIZE * output_NC[:, 1:] - np.tile(levels_N4[:, :2], 2)
        boxes_N4 *= np.tile((image.width, image.height) / levels_N4[:, 2:], 2)
        return boxes_N4[apply_nms(boxes_N4, output_NC[:, 0], 0.7)]

    def _run_rnet(self, image: ImagePyramid, boxes_N4: Floats) -> Floats:
        squares = _to_squares(boxes_N4)
        output_NC = _run_on_patches(self.rnet, image, squares, 24)
        squares_N4 = np.array([square.bounds for square in squares])
        boxes_N4 = squares_N4 + output_NC[:, 1:] * (squares_N4[:, 2:3] - squares_N4[:, :1])
        passed = output_NC[:, 0] > RNET_THRESHOLD
        return boxes_N4[passed][apply_nms(boxes_N4[passed], output_NC[passed, 0], 0.6)]

    def _run_onet(self, image: ImagePyramid, boxes: list[RotatedBox]) -> list[Detection]:
        faces = []
        for box, output in zip(boxes, _run_on_patches(self.onet, image, boxes, 48), strict=True):
            left, top, right, bottom = (output[1:5] + np.array([0, 0, 1, 1])).tolist()
            center_12 = np.array([[(left + right) / 2, (top + bottom) / 2]])
            x, y = box.transform_points(center_12)[0].tolist()
            landmarks = box.transform_points(output[5:].reshape(2, 5).T)
            dx, dy = (landmarks[1] - landmarks[0]).tolist()
            width, height = (right - left) * box.width, (bottom - top) * box.height
            face_box = RotatedBox(x, y, width, height, math.atan2(dy, dx))
            faces.append(Detection(face_box, landmarks, float(output[0])))
        return faces


def run_network(network: OnnxSession, pixels_BHWC: Pixels) -> NDArray[np.float32]:
    """Return (batch, rows, columns, outputs): face probability, 4 box offsets and any landmarks."""
    pixels_BCHW = pixels_BHWC.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    pixels_BCHW -= 127.5
    pixels_BCHW *= 1 / 128
    [output_BCHW] = network.run(pixels_BCHW)
    output_BCHW[:, 1] = 1 / (1 + np.exp((output_BCHW[:, 0] - output_BCHW[:, 1]).clip(max=80)))
    return output_BCHW[:, 1:].transpose(0, 2, 3, 1)


@lru_cache(maxsize=32)
def pack_pyramid(
    width: int, height: int, min_size: float
) -> tuple[tuple[int, int], NDArray[np.int64]]:
    """Pack all levels into one atlas. Return its shape, and each level's x, y, width and height."""
    levels = []
    atlas_width = atlas_height = x = y = 0
    scale = CELL_SIZE / min_size
    while min(width, height) * scale >= CELL_SIZE - 2 * LEVEL_PADDING:
        size = round(width * scale), round(height * scale)
        # Even sizes keep every level aligned with P-Net's stride.
        padded_width, padded_height = (side + side % 2 + 2 * LEVEL_PADDING for side in size)
        atlas_width = atlas_width or padded_width + math.ceil(padded_width * 0.25)
        if x + padded_width > atlas_width:
            x, y = 0, atlas_height
        levels.append((x + LEVEL_PADDING, y + LEVEL_PADDING, *size))
        x, atlas_height = x + padded_width, max(atlas_height, y + padded_height)
        scale *= PYRAMID_FACTOR
    return (atlas_height, atlas_width + atlas_width % 2), np.array(levels, np.int64).reshape(-1, 4)


def _compute_min_sizes(width: int, height: int) -> tuple[float, float]:
    """Return the minimum face size of each pass. Scaling it with the image bounds the cost."""
    side = math.sqrt(width * height)
    coarse_size = min(width, height) / 6 if max(width, height) <= MAX_THUMBNAIL_SIZE else side / 40
    return max(coarse_size, MIN_FACE_SIZE), max(side / 80, MIN_FACE_SIZE * 0.85)


def _is_confident(face: Detection) -> bool:
    """False positives are mostly small, so only large faces get the threshold that masks need."""
    side = max(face.box.width, face.box.height)
    return side >= MIN_FACE_SIZE and face.confidence > (0.7 if side >= 64 else 0.95)


def _remove_duplicates(faces: list[Detection]) -> list[Detection]:
    boxes_N4 = np.array([face.box.bounds for face in faces]).reshape(-1, 4)
    scores_N = np.array([face.confidence for face in faces])
    return [faces[index] for index in apply_nms(boxes_N4, scores_N, 0.7, over_minimum=True)]


def _run_on_patches(
    network: OnnxSession, image: ImagePyramid, boxes: list[RotatedBox], size: int
) -> Floats:
    outputs = [
        run_network(network, np.stack([image.warp_patch(box, size) for box in batch]))
        for batch in batched(boxes, PATCH_BATCH_SIZE, strict=False)
    ]
    return np.concatenate(outputs)[:, 0, 0]


def _to_squares(boxes_N4: Floats) -> list[RotatedBox]:
    return [
        RotatedBox((left + right) / 2, (top + bottom) / 2, side, side)
        for left, top, right, bottom in boxes_N4.tolist()
        for side in [max(right - left, bottom - top)]
    ]
