"""Non-maximum suppression (NMS)."""

import numpy as np
from numpy.typing import NDArray

MAX_CANDIDATES = 8192  # bounds the quadratic cost
BLOCK_SIZE = 256  # rows of the overlap matrix that are computed together


def apply_nms(
    boxes_N4: NDArray[np.floating],
    scores_N: NDArray[np.floating],
    max_overlap: float,
    *,
    over_minimum: bool = False,
) -> list[int]:
    """Return the indices of the boxes that greedy NMS keeps, by descending score.

    Boxes are left, top, right, bottom. Overlap is the intersection over the union (IoU), or over
    the smaller area if `over_minimum`.
    """
    order = np.argsort(-scores_N, kind="stable")[:MAX_CANDIDATES]
    left, top, right, bottom = boxes_N4[order].T.astype(np.float32, order="C")
    area = (right - left) * (bottom - top)
    is_kept = np.ones(len(order), bool)
    for start in range(0, len(order), BLOCK_SIZE):
        block, rest = np.s_[start : start + BLOCK_SIZE, None], np.s_[start:]
        width = np.minimum(right[block], right[rest]) - np.maximum(left[block], left[rest])
        height = np.minimum(bottom[block], bottom[rest]) - np.maximum(top[block], top[rest])
        intersection = np.maximum(width, 0) * np.maximum(height, 0)
        if over_minimum:
            denominator = np.minimum(area[block], area[rest])
        else:
            denominator = area[block] + area[rest] - intersection
        for row, is_separate in enumerate(intersection <= max_overlap * denominator):
            if is_kept[start + row]:
                is_kept[start + row + 1 :] &= is_separate[row + 1 :]
    return order[is_kept].tolist()
