"""Daugman's rubber-sheet normalization of the iris annulus to a strip, and its mask."""

import math

import cv2
import numpy as np

from veilmatch.preprocess.crop import IRIS
from veilmatch.preprocess.iris.eyelids import compute_eyelid_mask
from veilmatch.preprocess.iris.geometry import (
    Boundary,
    Floats,
    Grayscale,
    Mask,
    get_uniform_angles,
    is_inside_image,
    sample_image,
)
from veilmatch.preprocess.iris.pupil import Pupil

EYELASH_THRESHOLD = 0.45  # from the pupil's gray level (0) to the iris's (1)
REFLECTION_THRESHOLD = 0.7  # from the iris's gray level (0) to white (1)
RUFF_ROWS = 10  # the dark pupillary ruff, which would connect every crypt to the eyelids


def compute_strip_coordinates(
    pupil: Boundary, limbus: Boundary, height: int = IRIS.height, width: int = IRIS.width
) -> tuple[Floats, Floats]:
    """Return the image x and y of each strip pixel. The top row borders the pupil."""
    angles = get_uniform_angles(width)
    radii = ((np.arange(height, dtype=np.float32) + 0.5) / height)[:, None]
    inner, outer = (
        np.float32(pupil.compute_points(angles)),
        np.float32(limbus.compute_points(angles)),
    )
    x, y = inner[:, None] + radii * (outer - inner)[:, None]
    return x, y


def unwrap_iris(image: Grayscale, pupil: Boundary, limbus: Boundary) -> Grayscale:
    # A column is several pixels wide at the limbus: average them, or oversampled texture aliases.
    oversampling = math.ceil(1.5 * math.pi * limbus.radius / IRIS.width)
    oversampled = sample_image(
        image, *compute_strip_coordinates(pupil, limbus, width=IRIS.width * oversampling)
    )
    return cv2.resize(oversampled, (IRIS.width, IRIS.height), interpolation=cv2.INTER_AREA)


def compute_valid_mask(image: Grayscale, strip: Grayscale, pupil: Pupil, limbus: Boundary) -> Mask:
    """Return False on eyelids, eyelashes and reflections, and outside the image."""
    x, y = compute_strip_coordinates(pupil.boundary, limbus)
    exposed = is_inside_image(image, x, y) & compute_eyelid_mask(
        image, pupil.boundary, limbus, x, y
    )
    if not exposed[::4, ::4].any():
        return exposed
    level = float(np.median(strip[::4, ::4][exposed[::4, ::4]]))
    eyelashes = _find_eyelashes(
        strip < pupil.level + EYELASH_THRESHOLD * (level - pupil.level), ~exposed
    )
    reflections = strip > level + REFLECTION_THRESHOLD * (255 - level)
    occluded = cv2.dilate((eyelashes | reflections).astype(np.uint8), np.ones((5, 3), np.uint8))
    return exposed & (occluded == 0)


def _find_eyelashes(dark: Mask, eyelids: Mask) -> Mask:
    """Return the dark components that touch an eyelid. Isolated ones are crypts of the iris."""
    dark[:RUFF_ROWS] = False
    count, labels = cv2.connectedComponents((dark | eyelids).astype(np.uint8))
    components = np.asarray(labels, np.int32)
    is_connected = np.zeros(count, bool)
    is_connected[components[eyelids]] = True
    return dark & is_connected[components]
