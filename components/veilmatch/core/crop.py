"""Decoded images, aligned crops and the geometry of a modality's crops."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from veilmatch.core.batch import Array, ArrayBatch

type Edge = Literal["top", "bottom", "left", "right"]
type Box = tuple[float, float, float, float]


@dataclass(frozen=True, eq=False)
class Photo:
    """A decoded image, with its EXIF orientation applied."""

    pixels: NDArray[np.uint8]  # (height, width, 3), RGB
    label: str  # identifies the input in messages
    scale: float = 1.0  # original size divided by this size: large images are downscaled


@dataclass(frozen=True, eq=False)
class Crop:
    """One aligned face or unwrapped iris."""

    pixels: NDArray[np.uint8]  # (height, width, channels)
    valid: NDArray[np.bool_]  # (height, width): False on eyelids, reflections and padding
    box: Box  # left, top, right, bottom, in pixels of the original image
    confidence: float = 1.0


@dataclass(frozen=True, kw_only=True)
class CropSpec:
    """The geometry of a model's crops."""

    subject: str  # the noun for a crop's content in messages, such as "face"
    height: int
    width: int
    channels: int
    wraps: bool  # the last column is adjacent to the first
    mirrors: bool  # a horizontally flipped crop has the same identity
    band_edges: tuple[Edge, ...]  # the edges from which the test protocol draws noise bands


@dataclass(frozen=True, eq=False)
class CropBatch(ArrayBatch):
    """Aligned crops, stacked as the input of an encoder."""

    pixels: Array  # (images, height, width, channels), uint8
    valid: Array  # (images, height, width), bool: False on eyelids, reflections and padding

    @classmethod
    def stack(cls, crops: Sequence[Crop]) -> Self:
        return cls(np.stack([c.pixels for c in crops]), np.stack([c.valid for c in crops]))
