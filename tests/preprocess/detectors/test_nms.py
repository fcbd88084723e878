import numpy as np
import pytest

from veilmatch.preprocess.detectors.nms import apply_nms


@pytest.mark.parametrize("over_minimum", [False, True])
def test_nms_matches_reference_loop(over_minimum):
    rng = np.random.default_rng(0)
    corners = rng.integers(0, 100, (600, 2))
    boxes, scores = np.hstack([corners, corners + rng.integers(10, 40, (600, 2))]), rng.random(600)

    def compute_overlap(a, b):
        width, height = (max(min(a[k + 2], b[k + 2]) - max(a[k], b[k]), 0) for k in (0, 1))
        areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)]
        return width * height / (min(areas) if over_minimum else sum(areas) - width * height)

    expected, box_list = [], boxes.tolist()
    for index in np.argsort(-scores):
        if all(compute_overlap(box_list[index], box_list[other]) <= 0.5 for other in expected):
            expected.append(index)
    assert apply_nms(boxes, scores, 0.5, over_minimum=over_minimum) == expected
