"""Antialiased affine warps of rotated boxes from an image."""

import math
from dataclasses import dataclass, replace
from typing import Self, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from veilmatch.core.crop import Box

type Pixels = NDArray[np.uint8]
type AffineRow = tuple[float, float, float]


@dataclass(frozen=True)
class RotatedBox:
    """A rectangle in image coordinates, in which the first pixel spans 0 to 1."""

    x: float  # of the center
    y: float
    width: float
    height: float
    angle: float = 0.0  # clockwise, in radians

    @property
    def bounds(self) -> Box:
        """The left, top, right and bottom of the unrotated box."""
        dx, dy = self.width / 2, self.height / 2
        return self.x - dx, self.y - dy, self.x + dx, self.y + dy

    def to_square(self) -> Self:
        side = max(self.width, self.height)
        return replace(self, width=side, height=side)

    def to_affine(self) -> tuple[AffineRow, AffineRow]:
        """Return the affine transform from the unit square to the image."""
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        a, b, c, d = cos * self.width, -sin * self.height, sin * self.width, cos * self.height
        return (a, b, self.x - (a + b) / 2), (c, d, self.y - (c + d) / 2)

    def transform_points(self, points_N2: NDArray[np.floating]) -> NDArray[np.float64]:
        """Map points from the unit square to the image."""
        matrix = np.array(self.to_affine())
        return points_N2 @ matrix[:, :2].T + matrix[:, 2]


class ImagePyramid:
    """An image and its successive 2× downsamplings, which are computed on demand."""

    def __init__(self, pixels: Pixels) -> None:
        self.height, self.width = pixels.shape[:2]
        self._levels = [pixels]

    def resize_image(self, width: int, height: int) -> Pixels:
        level = self._get_level(min(self.width / width, self.height / height))
        return cast("Pixels", cv2.resize(level, (width, height), interpolation=cv2.INTER_LINEAR))

    def warp_patch(self, box: RotatedBox, size: int) -> Pixels:
        """Warp `box` to (size, size, channels) bilinearly, replicating the image's border."""
        level = self._get_level(max(box.width, box.height) / size)
        x_scale, y_scale = level.shape[1] / self.width, level.shape[0] / self.height
        (a, b, c), (d, e, f) = box.to_affine()
        a, b, d, e = a * x_scale / size, b * x_scale / size, d * y_scale / size, e * y_scale / size
        # In OpenCV, pixel centers have integer coordinates.
        matrix = np.array(
            [[a, b, c * x_scale + (a + b - 1) / 2], [d, e, f * y_scale + (d + e - 1) / 2]]
        )
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        pixels = cv2.warpAffine(level, matrix, (size, size), None, flags, cv2.BORDER_REPLICATE)
        return cast("Pixels", pixels)

    def warp_crop(self, box: RotatedBox, size: int) -> tuple[Pixels, NDArray[np.bool_]]:
        """Return `warp_patch` with supersampling, and the mask of pixels inside the image."""
        if max(box.width, box.height) > 1.25 * size:
            doubled = self.warp_patch(box, 2 * size)
            pixels = cast("Pixels", cv2.resize(doubled, (size, size), interpolation=cv2.INTER_AREA))
        else:
            pixels = self.warp_patch(box, size)
        steps = (np.arange(size, dtype=np.float32) + 0.5) / size
        x, y = (a * steps + (b * steps[:, None] + c) for a, b, c in box.to_affine())
        return pixels, (x >= 0) & (x <= self.width) & (y >= 0) & (y <= self.height)

    def _get_level(self, max_factor: float) -> Pixels:
        """Return the smallest level that is downsampled by at most `max_factor`."""
        index = int(math.log2(max(max_factor, 1)))
        while len(self._levels) <= index:
            last = self._levels[-1]
            size = (max(last.shape[1] // 2, 1), max(last.shape[0] // 2, 1))
            halved = cv2.resize(last, size, interpolation=cv2.INTER_AREA)
            self._levels.append(cast("Pixels", halved))
        return self._levels[index]
