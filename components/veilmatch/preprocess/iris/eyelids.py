"""Fits a parabola to each eyelid."""

# Axes: Y rows, X columns, C candidate curves. Lengths are in iris radii from the iris's center.

from dataclasses import dataclass

import cv2
import numpy as np

from veilmatch.preprocess.iris.geometry import (
    Boundary,
    Floats,
    Grayscale,
    Mask,
    is_inside_image,
    sample_image,
    sum_shifted_windows,
)

GRID_STEP = 0.025
COLUMNS = np.arange(-36, 37, 2) * GRID_STEP
ROWS = np.arange(-72, 73) * GRID_STEP
MARGIN = 26
HEIGHTS = ROWS[MARGIN:-MARGIN]
SHAPES_C2 = np.mgrid[-0.3:0.31:0.05, 0.05:0.46:0.05].reshape(2, -1).T  # slope, curvature

GRADIENT_SATURATION = 0.25
MIN_UPPER_EDGE = 0.25
MIN_LOWER_EDGE = 0.2
UPPER_SHADOW_MARGIN = 0.04
LOWER_SHADOW_MARGIN = 0.04


@dataclass(frozen=True)
class Eyelid:
    height: float
    slope: float = 0.0
    curvature: float = 0.0

    def compute_y(self, x: Floats) -> Floats:
        return self.height + self.slope * x + self.curvature * x**2


def compute_eyelid_mask(
    image: Grayscale, pupil: Boundary, limbus: Boundary, x: Floats, y: Floats
) -> Mask:
    """Return True for each point (x, y) of `image` that neither eyelid occludes."""
    upper, lower = _find_eyelids(image, pupil, limbus)
    u, v = (x - limbus.x) / limbus.radius, (y - limbus.y) / limbus.radius
    top, bottom = upper.compute_y(u) + UPPER_SHADOW_MARGIN, lower.compute_y(u) - LOWER_SHADOW_MARGIN
    return (v > top) & (v < bottom)


def _find_eyelids(image: Grayscale, pupil: Boundary, limbus: Boundary) -> tuple[Eyelid, Eyelid]:
    x_YX, y_YX = np.meshgrid(limbus.x + COLUMNS * limbus.radius, limbus.y + ROWS * limbus.radius)
    blurred = cv2.blur(image, (max(1, round(0.08 * limbus.radius)), 3))
    patch_YX: Grayscale = np.log(sample_image(blurred, x_YX, y_YX).astype(np.float32) + 30)
    patch_YX = cv2.GaussianBlur(patch_YX, (1, 0), 1.0, sigmaY=1.2)
    gradient_YX = np.tanh(cv2.Sobel(patch_YX, cv2.CV_32F, 0, 1, ksize=1) * 2 / GRADIENT_SATURATION)
    outside_pupil_YX = np.hypot(x_YX - pupil.x, y_YX - pupil.y) > pupil.radius + 0.1 * limbus.radius
    usable_YX = (outside_pupil_YX & is_inside_image(image, x_YX, y_YX)).astype(np.float32)

    # Both edges have a positive vertical gradient: eyelashes to iris, and iris to lower eyelid.
    pupil_height = (pupil.y - limbus.y) / limbus.radius
    upper = _fit_parabola(gradient_YX, usable_YX, 1, pupil_height > HEIGHTS, MIN_UPPER_EDGE)
    lower = _fit_parabola(gradient_YX, usable_YX, -1, pupil_height + 0.3 < HEIGHTS, MIN_LOWER_EDGE)
    return upper or Eyelid(-np.inf), lower or Eyelid(np.inf)


def _fit_parabola(
    gradient_YX: Floats, usable_YX: Floats, curvature_sign: int, allowed_Y: Mask, min_edge: float
) -> Eyelid | None:
    """Return the parabola with the highest mean gradient among a contiguous range of heights."""
    indices_Y = np.flatnonzero(allowed_Y)
    if not len(indices_Y):
        return None
    shapes_C2 = SHAPES_C2 * (1, curvature_sign)
    offsets_CX = shapes_C2 @ np.stack([COLUMNS, COLUMNS**2]) / GRID_STEP
    starts_CX = MARGIN + offsets_CX.round().astype(int)
    rows = slice(indices_Y[0], indices_Y[-1] + 1 + 2 * MARGIN)
    sum_CY, count_CY = (
        sum_shifted_windows(values_YX[rows].T, starts_CX, len(indices_Y))
        for values_YX in (gradient_YX * usable_YX, usable_YX)
    )
    edge_CY = sum_CY / np.maximum(count_CY, 0.75 * len(COLUMNS))
    shape, height = np.unravel_index(edge_CY.argmax(), edge_CY.shape)
    if edge_CY[shape, height] < min_edge:
        return None
    return Eyelid(HEIGHTS[indices_Y[height]], *shapes_C2[shape])
