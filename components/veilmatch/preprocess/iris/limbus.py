"""Detects the limbus (the iris-sclera boundary) with Daugman's integro-differential operator."""

# Axes: A rays, S steps along a ray, O offsets of the center.

import cv2
import numpy as np

from veilmatch.preprocess.iris.geometry import (
    Boundary,
    Grayscale,
    is_inside_image,
    sample_image,
    sum_shifted_windows,
)

# Eyelids occlude the top and the bottom, so rays cover the sides, and more below than above.
_RIGHT_ANGLES = np.radians(np.linspace(-35, 65, 24))
ANGLES = np.concatenate([_RIGHT_ANGLES, np.pi - _RIGHT_ANGLES])

# Radii are spaced logarithmically, so one table of offsets serves irises of every size.
LOG_STEP = 0.01
MARGIN = 18
RADII = 1.3 * np.exp(LOG_STEP * np.arange(-MARGIN, 150 + MARGIN))  # in pupil radii

# The limbus's center minus the pupil's, in iris radii.
OFFSETS_O2 = np.mgrid[-0.14:0.141:0.01, -0.09:0.091:0.015].reshape(2, -1).T
_RADIAL_OA = OFFSETS_O2 @ np.stack([np.cos(ANGLES), np.sin(ANGLES)])
_TANGENTIAL_OA = OFFSETS_O2 @ np.stack([-np.sin(ANGLES), np.cos(ANGLES)])
_STEPS_OA = np.log(_RADIAL_OA + np.sqrt(1 - _TANGENTIAL_OA**2)) / LOG_STEP
STARTS_OA = (MARGIN + _STEPS_OA.round().astype(int)).clip(0, 2 * MARGIN)
PRIOR_O = 1 - ((OFFSETS_O2 / (0.3, 0.2)) ** 2).sum(axis=1)

GRADIENT_SATURATION = 0.25  # bounds each ray, so a few eyelashes cannot outweigh a weak edge
SOFTMAX_TEMPERATURE = 0.03


def find_limbus(image: Grayscale, pupil: Boundary) -> tuple[Boundary, float]:
    """Return the circle with the strongest outward gradient, and that strength, from 0 to 1."""
    center = Boundary(pupil.x, pupil.y, pupil.radius)
    x_AS, y_AS = center.compute_points(ANGLES[:, None], RADII)
    blurred = cv2.medianBlur(image, 5)
    rays_AS = np.log(sample_image(blurred, x_AS, y_AS).astype(np.float32) + 30)
    gradient_AS = cv2.Sobel(cv2.GaussianBlur(rays_AS, (0, 1), 2.0), cv2.CV_32F, 1, 0, ksize=1) * 2.5
    gradient_AS = np.tanh(gradient_AS / GRADIENT_SATURATION) * is_inside_image(image, x_AS, y_AS)
    gradient_AS[:, RADII < 1.2] = 0  # the pupil's own edge

    right_OS, left_OS = (
        sum_shifted_windows(gradient_AS[side], STARTS_OA[:, side], len(RADII) - 2 * MARGIN)
        / len(side)
        for side in np.split(np.arange(len(ANGLES)), 2)
    )
    # An edge on one side only is more often an eyelid or a shadow.
    strength_OS = (right_OS + left_OS + np.minimum(right_OS, left_OS)) / 3
    score_OS = strength_OS * PRIOR_O[:, None]
    offset, step = np.unravel_index(score_OS.argmax(), score_OS.shape)

    # The limbus is diffuse, so many circles score alike: a soft argmax is more stable.
    steps_S = np.arange(max(0, step - 6), min(score_OS.shape[1], step + 7))
    weight_OS = np.exp((score_OS[:, steps_S] - score_OS[offset, step]) / SOFTMAX_TEMPERATURE)
    weight_OS /= weight_OS.sum()
    radius = float(pupil.radius * weight_OS.sum(axis=0) @ RADII[MARGIN + steps_S])
    dx, dy = weight_OS.sum(axis=1) @ OFFSETS_O2 * radius
    limbus = Boundary(pupil.x + float(dx), pupil.y + float(dy), radius)
    return limbus, float(strength_OS[offset, step])
