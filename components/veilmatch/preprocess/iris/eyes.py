"""Proposes eye regions in an image that is wider than one eye."""

from functools import cache
from importlib.resources import files
from threading import Lock

import cv2

from veilmatch.preprocess.iris.geometry import Grayscale, downscale_image

SEARCH_SIZE = 400
PADDING = 0.15

type Region = tuple[slice, slice]  # rows, columns

_cascade_lock = Lock()  # a CascadeClassifier is not thread-safe


@cache
def _load_cascade() -> cv2.CascadeClassifier:
    return cv2.CascadeClassifier(str(files("cv2.data") / "haarcascade_eye.xml"))


def detect_eyes(image: Grayscale) -> list[Region]:
    """Return the Haar cascade's detections, padded by `PADDING` of their size."""
    factor = max(1.0, max(image.shape) / SEARCH_SIZE)
    with _cascade_lock:
        boxes = _load_cascade().detectMultiScale(
            downscale_image(image, factor), 1.15, 2, minSize=(24, 24)
        )

    def pad_range(start: int, length: int) -> slice:
        padding = PADDING * length
        return slice(
            max(0, int((start - padding) * factor)), int((start + length + padding) * factor)
        )

    return [
        (pad_range(top, height), pad_range(left, width))
        for left, top, width, height in sorted(map(tuple, boxes))
    ]


def split_image(image: Grayscale) -> list[Region]:
    """Return overlapping left and right regions: the cascade misses some near-infrared eyes."""
    height, width = image.shape
    return [
        (slice(0, height), slice(start, start + width * 3 // 5)) for start in (0, width * 2 // 5)
    ]
