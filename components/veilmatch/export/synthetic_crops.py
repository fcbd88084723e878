"""Deterministic synthetic crops, for calibrating quantization and for verifying exported graphs."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from veilmatch.core.crop import CropSpec

CANVAS_SIZE = 160
# The ellipses of a schematic face, as (center x, center y, x radius, y radius, brightness).
# On it, FaceNet's activations have about the same ranges as on real faces.
FACE_ELLIPSES = (
    (80, 60, 72, 80, 0.3),  # hair
    (80, 88, 60, 76, 1.0),  # skin
    *((x, 48, 17, 4, 0.4) for x in (54, 106)),  # eyebrows
    *((x, 63, 12, 5, 1.2) for x in (54, 106)),  # scleras
    *((x, 63, 6, 6, 0.15) for x in (54, 106)),  # irises
    (80, 98, 14, 5, 0.6),  # nostrils
    (80, 84, 7, 14, 1.15),  # nose
    (80, 123, 24, 7, 0.55),  # mouth
)


def create_synthetic_crops(crop_spec: CropSpec, count: int) -> NDArray[np.uint8]:
    """Return (count, height, width, channels) crops. Those at odd indices are partly occluded."""
    rng = np.random.default_rng(0)
    crops = np.empty((count, crop_spec.height, crop_spec.width, crop_spec.channels), np.uint8)
    for index, crop in enumerate(crops):
        image = cv2.resize(_draw_face(rng), (crop_spec.width, crop_spec.height))
        crop[:] = image[..., : crop_spec.channels].clip(0, 255)
        if index % 2:
            band = np.rot90(crop, index // 2)
            band = band[: round(len(band) * rng.uniform(0.25, 0.5))]
            is_solid = rng.random() < 0.5
            band[:] = rng.integers(0, 256, crop_spec.channels if is_solid else band.shape)
    return crops


def _draw_face(rng: np.random.Generator) -> NDArray[Any]:
    """Return a square RGB image of a schematic face with random geometry, color and texture."""
    image = 128 + 60 * _create_noise(rng, 6, 3)
    skin_color = rng.uniform(110, 240) * np.cumprod([1, *rng.uniform(0.7, 0.95, 2)])
    for x, y, x_radius, y_radius, brightness in FACE_ELLIPSES:
        center = (x + rng.normal(0, 1.5), y + rng.normal(0, 1.5))
        axes = (2 * x_radius * rng.uniform(0.8, 1.2), 2 * y_radius * rng.uniform(0.8, 1.2))
        cv2.ellipse(image, (center, axes, rng.normal(0, 5)), (brightness * skin_color).tolist(), -1)
    texture = sum(_create_noise(rng, size, 1) / size**0.5 for size in (5, 16, 48, 128))
    return cv2.GaussianBlur(image, (0, 0), rng.uniform(0.5, 2.5)) * (1 + 0.25 * texture)


def _create_noise(rng: np.random.Generator, size: int, channel_count: int) -> NDArray[Any]:
    """Return a (size, size) grid of Gaussian noise, upsampled to the canvas."""
    noise = rng.normal(size=(size, size, channel_count))
    return np.atleast_3d(cv2.resize(noise, (CANVAS_SIZE,) * 2, interpolation=cv2.INTER_CUBIC))
