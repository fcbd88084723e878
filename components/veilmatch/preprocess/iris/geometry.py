"""Iris boundaries and image sampling. Angles run clockwise from three o'clock."""

from dataclasses import dataclass, replace
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

type Grayscale = NDArray[Any]  # (height, width), from 0 to 255
type Floats = NDArray[np.floating[Any]]
type Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Boundary:
    """A circle with a small `ellipticity`. Pixel centers have integer coordinates."""

    x: float
    y: float
    radius: float
    ellipticity: tuple[float, float] = (0.0, 0.0)  # cos 2θ and sin 2θ terms, in radii

    def compute_points(self, angles: Floats, scale: Floats | float = 1.0) -> tuple[Floats, Floats]:
        """Return the x and y at each angle, at `scale` times the boundary's radius."""
        stretch = (
            1 + self.ellipticity[0] * np.cos(2 * angles) + self.ellipticity[1] * np.sin(2 * angles)
        )
        distance = self.radius * stretch * scale
        return self.x + distance * np.cos(angles), self.y + distance * np.sin(angles)

    def scale_by(self, factor: float) -> Self:
        """Return the boundary in an image that is resized by `factor`."""
        x, y = (self.x + 0.5) * factor - 0.5, (self.y + 0.5) * factor - 0.5
        return replace(self, x=x, y=y, radius=self.radius * factor)

    def translate_by(self, dx: float, dy: float) -> Self:
        return replace(self, x=self.x + dx, y=self.y + dy)

    def compute_distance(self, other: Boundary) -> float:
        return float(np.hypot(self.x - other.x, self.y - other.y))


def get_uniform_angles(count: int) -> Floats:
    return (np.arange(count) + 0.5) * (2 * np.pi / count)


def sample_image(image: Grayscale, x: Floats, y: Floats) -> Grayscale:
    """Interpolate `image` bilinearly at (x, y), replicating its border."""
    maps = x.astype(np.float32), y.astype(np.float32)
    return cv2.remap(image, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def is_inside_image(image: Grayscale, x: Floats, y: Floats) -> Mask:
    return (x >= 0) & (x <= image.shape[1] - 1) & (y >= 0) & (y <= image.shape[0] - 1)


def sum_shifted_windows(lines_LS: Floats, starts_CL: NDArray[np.integer], length: int) -> Floats:
    """Return (curves, length): for curve c, the sum over l of `lines_LS[l, starts_CL[c, l]:]`."""
    windows_LSW = np.lib.stride_tricks.sliding_window_view(lines_LS, length, axis=1)
    sums_CW = np.zeros((len(starts_CL), length), lines_LS.dtype)
    for windows_SW, starts_C in zip(np.ascontiguousarray(windows_LSW), starts_CL.T, strict=True):
        sums_CW += windows_SW.take(starts_C, axis=0)  # a line at a time stays in the CPU cache
    return sums_CW


def downscale_image(image: Grayscale, factor: float) -> Grayscale:
    """Downscale `image` by `factor`, which is at least 1, to no less than one pixel a side."""
    if factor == 1:
        return image
    if min(image.shape) < factor:
        image = np.pad(image, [(0, max(0, int(factor) + 1 - side)) for side in image.shape], "edge")
    return cv2.resize(image, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
