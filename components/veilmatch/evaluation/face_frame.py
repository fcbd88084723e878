"""Coordinates and pixel operations that let one condition apply to whole images and to crops."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

type Pixels = NDArray[Any]  # (height, width, channels), uint8
type Condition = Callable[[Pixels, Frame, Generator], Pixels]
"""Degrades an image. The generator is the image's own. One channel may lose its axis."""


class Frame(NamedTuple):
    """The square of an image that an aligned crop covers, in pixels."""

    left: float
    top: float
    size: float

    @classmethod
    def from_crop(cls, pixels: Pixels) -> Frame:
        height, width = pixels.shape[:2]
        return cls((width - height) / 2, 0, height)

    def get_coordinates(self, pixels: Pixels) -> tuple[Pixels, Pixels]:
        """Return x and y of each pixel, as (height, width, 1) fractions of the frame."""
        rows, columns = np.indices(pixels.shape[:2], np.float32)[..., None]
        return (columns - self.left) / self.size, (rows - self.top) / self.size


def blend(pixels: Pixels, overlay: ArrayLike, opacity: ArrayLike) -> Pixels:
    values = pixels.astype(np.float32)
    return to_uint8(values + np.asarray(opacity) * (np.asarray(overlay) - values))


def to_gray(pixels: Pixels) -> Pixels:
    return pixels.mean(2, np.float32, keepdims=True)


def to_uint8(values: Pixels) -> Pixels:
    return values.round().clip(0, 255).astype(np.uint8)
