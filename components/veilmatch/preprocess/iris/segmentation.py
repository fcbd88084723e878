"""Segments, validates and unwraps the iris in an image of one eye."""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import cv2
import numpy as np

from veilmatch.errors import NoSubjectFound
from veilmatch.preprocess.iris.geometry import (
    Boundary,
    Grayscale,
    Mask,
    downscale_image,
    get_uniform_angles,
    sample_image,
)
from veilmatch.preprocess.iris.limbus import find_limbus
from veilmatch.preprocess.iris.pupil import HIGH_SUPPORT, Pupil, find_pupils
from veilmatch.preprocess.iris.rubber_sheet import compute_valid_mask, unwrap_iris

MIN_IRIS_DIAMETER = 80  # pixels
MAX_PUPIL_RADIUS = 64  # larger eyes are downscaled to this, the strip's resolution
MIN_LIMBUS_STRENGTH = 0.15
MAX_DILATION = 0.75  # the pupil's radius over the iris's
# Ranges of gray levels, as fractions of the contrast between the pupil and the iris.
MAX_IRIS_RANGE = 0.75
MAX_PUPIL_RANGE = 0.15
MIN_VISIBLE_FRACTION = 0.3
MIN_TEXTURE = 0.6  # gray levels

CAPTURE_ADVICE = "use a near-infrared close-up of an open eye"
NO_IRIS_REASON = f"no iris found around the dark spot; {CAPTURE_ADVICE}"


@dataclass(frozen=True, eq=False)
class Iris:
    pupil: Boundary
    limbus: Boundary
    strip: Grayscale
    valid: Mask
    confidence: float

    def transform_boundaries(self, factor: float, left: float = 0, top: float = 0) -> Self:
        """Return the iris with its boundaries scaled by `factor`, then translated."""
        pupil, limbus = (
            edge.scale_by(factor).translate_by(left, top) for edge in (self.pupil, self.limbus)
        )
        return replace(self, pupil=pupil, limbus=limbus)


def segment_iris(image: Grayscale, label: str) -> Iris:
    """Return the first valid iris, or raise NoSubjectFound with the best candidate's reason."""
    reasons = []
    for pupil in islice(find_pupils(image), 3):
        factor = max(1.0, pupil.boundary.radius / MAX_PUPIL_RADIUS)
        scaled_pupil = replace(pupil, boundary=pupil.boundary.scale_by(1 / factor))
        try:
            iris = _segment_candidate(downscale_image(image, factor), scaled_pupil, label)
            return iris.transform_boundaries(factor)
        except NoSubjectFound as error:
            # The reason for a small blob among the eyelashes would be misleading.
            if pupil.support >= HIGH_SUPPORT or 5 * pupil.boundary.radius > MIN_IRIS_DIAMETER:
                reasons.append(error.reason)
    raise NoSubjectFound(label, reasons[0] if reasons else f"no pupil found; {CAPTURE_ADVICE}")


def _segment_candidate(image: Grayscale, pupil: Pupil, label: str) -> Iris:
    limbus, strength = find_limbus(image, pupil.boundary)
    if strength < MIN_LIMBUS_STRENGTH or pupil.boundary.radius > MAX_DILATION * limbus.radius:
        raise NoSubjectFound(label, NO_IRIS_REASON)
    if 2 * limbus.radius < MIN_IRIS_DIAMETER:
        raise NoSubjectFound(
            label,
            f"the iris is too small: {2 * limbus.radius:.0f} pixels wide, below the minimum of "
            f"{MIN_IRIS_DIAMETER}; capture the image from closer",
        )
    strip = unwrap_iris(image, pupil.boundary, limbus)
    valid = compute_valid_mask(image, strip, pupil, limbus)
    if valid.mean() < MIN_VISIBLE_FRACTION:
        raise NoSubjectFound(
            label,
            f"too little iris is visible: {valid.mean():.0%}, below the minimum of "
            f"{MIN_VISIBLE_FRACTION:.0%}; open the eye wider and keep it in the frame",
        )
    if not _is_uniform(image, pupil, strip[valid]):
        raise NoSubjectFound(label, NO_IRIS_REASON)
    if _measure_texture(strip, valid) < MIN_TEXTURE:
        raise NoSubjectFound(label, "the iris has no texture; use an image that is in focus")
    return Iris(pupil.boundary, limbus, strip, valid, pupil.support)


def _is_uniform(image: Grayscale, pupil: Pupil, iris_pixels: Grayscale) -> bool:
    """Return whether pupil and iris are each uniform, unlike a beard or a microphone."""
    low, median, high = np.percentile(iris_pixels[::7], (25, 50, 75))
    x, y = pupil.boundary.compute_points(get_uniform_angles(32)[:, None], np.linspace(0.1, 0.85, 8))
    pupil_low, pupil_median = np.percentile(
        sample_image(image, x, y), (10, 50)
    )  # excludes reflections
    contrast = median - pupil.level
    is_iris_uniform = high - low < MAX_IRIS_RANGE * contrast
    return bool(is_iris_uniform and pupil_median - pupil_low < MAX_PUPIL_RANGE * contrast)


def _measure_texture(strip: Grayscale, valid: Mask) -> float:
    """Return the median amplitude of high-frequency angular detail, in gray levels."""
    rings = strip[::4].astype(np.float32)
    return float(np.median(np.abs(rings - cv2.blur(rings, (9, 1)))[valid[::4]]))
