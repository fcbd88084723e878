"""Synthetic occlusions for evaluation. Training augmentation uses none of them."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from veilmatch.core.crop import CropBatch, CropSpec

type Family = Literal["occluded", "masked", "patterned", "cloth", "respirator"]


@dataclass(frozen=True)
class Occlusion:
    """Occludes `fraction` of a crop, as a function of the image's key and `seed` only.

    - `occluded`: a band of uniform noise from one edge. For testing only.
    - `masked`: the same band, zeroed and marked as invalid: the paper's masking strategy.
    - `patterned`: a rectangle of stripes. For validation and calibration.
    - `cloth`: a mask over the bottom, identical on every crop. For calibration.
    - `respirator`: another mask, identical on every crop. For testing only.
    """

    family: Family
    fraction: float
    seed: int = 0

    @property
    def name(self) -> str:
        name = f"{self.family}_{self.fraction * 100:g}".replace(".", "_")
        return name if self.fraction else "clean"

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        return cls(fields["family"], fields["share"], fields["seed"])

    def to_json(self) -> dict[str, Any]:
        return {"family": self.family, "share": self.fraction, "seed": self.seed}

    def apply(self, crops: CropBatch, keys: Sequence[str], crop_spec: CropSpec) -> CropBatch:
        """Return occluded NumPy `crops`, which have one of `keys` each. The input is unchanged."""
        if not self.fraction:
            return crops
        pixels, valid = crops.pixels.copy(), crops.valid.copy()
        for image, is_valid, key in zip(pixels, valid, keys, strict=True):
            rng = np.random.default_rng([self.seed, zlib.crc32(key.encode())])
            match self.family:
                case "occluded":
                    band = _sample_band(crop_spec, self.fraction, rng)
                    image[band] = rng.integers(0, 256, image[band].shape, np.uint8)
                case "masked":
                    band = _sample_band(crop_spec, self.fraction, rng)
                    image[band], is_valid[band] = 0, False
                case "patterned":
                    rectangle = _sample_rectangle(crop_spec, self.fraction, rng)
                    image[rectangle] = _generate_stripes(crop_spec, rng)[rectangle]
                case "cloth":
                    mask = _build_cloth_mask(crop_spec, self.fraction)
                    image[mask] = CLOTH_COLOR[: crop_spec.channels]
                case "respirator":
                    mask, gray_levels = _render_respirator(crop_spec, self.fraction)
                    image[mask] = gray_levels[mask, None]
        return replace(crops, pixels=pixels, valid=valid)


CLEAN = Occlusion("occluded", 0)
CLOTH_COLOR = (150, 195, 225)


def _sample_band(crop_spec: CropSpec, fraction: float, rng: Generator) -> tuple[slice, slice]:
    height, width = round(crop_spec.height * fraction), round(crop_spec.width * fraction)
    return {
        "top": np.s_[:height, :],
        "bottom": np.s_[crop_spec.height - height :, :],
        "left": np.s_[:, :width],
        "right": np.s_[:, crop_spec.width - width :],
    }[crop_spec.band_edges[rng.integers(len(crop_spec.band_edges))]]


def _sample_rectangle(crop_spec: CropSpec, fraction: float, rng: Generator) -> tuple[slice, slice]:
    """Return a rectangle with `fraction` of the area, with a random aspect ratio and corner."""
    height_fraction = fraction ** rng.uniform()
    height = round(crop_spec.height * height_fraction)
    width = round(crop_spec.width * fraction / height_fraction)
    top, left = rng.integers(2, size=2) * (crop_spec.height - height, crop_spec.width - width)
    return slice(top, top + height), slice(left, left + width)


def _generate_stripes(crop_spec: CropSpec, rng: Generator) -> NDArray[np.uint8]:
    y, x = np.ogrid[: crop_spec.height, : crop_spec.width]
    angle, period = rng.uniform(0, np.pi), rng.uniform(3, 12)
    colors = rng.integers(0, 256, (2, crop_spec.channels), np.uint8)
    return colors[((x * np.cos(angle) + y * np.sin(angle)) // period % 2).astype(int)]


def _build_cloth_mask(crop_spec: CropSpec, fraction: float) -> NDArray[np.bool_]:
    """Return the region below an edge that peaks in the center."""
    y, x = np.ogrid[0 : 1 : crop_spec.height * 1j, -1 : 1 : crop_spec.width * 1j]
    return y > 1 - fraction + 0.15 * (np.abs(x) - 0.5)


def _render_respirator(
    crop_spec: CropSpec, fraction: float
) -> tuple[NDArray[np.bool_], NDArray[np.uint8]]:
    """Return the mask and the gray levels of a white ellipse with a seam, a valve and straps."""
    y, x = np.ogrid[0 : 1 : crop_spec.height * 1j, -1 : 1 : crop_spec.width * 1j]
    depth = (y - 1 + fraction) / fraction  # 0 at the top of the ellipse, 1 at the crop's bottom
    squared_radius = (x / 0.7) ** 2 + (2 * depth - 1) ** 2
    is_strap = np.abs(depth - 0.75 + 0.6 * np.abs(x)) < 0.03
    is_valve = (x - 0.3) ** 2 + (depth - 0.55) ** 2 < 0.015
    gray_levels = 245 - 50 * squared_radius.clip(max=1) - 35 * (np.abs(x) < 0.02)
    return (squared_radius < 1) | is_strap, np.where(is_valve, 70, gray_levels).astype(np.uint8)
