"""Random conditions for calibration: a defect that a whole group of crops shares.

Each sampler takes an example crop that is not in the group, and returns the defect.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from veilmatch.evaluation.conditions import compress_jpeg, reduce_resolution
from veilmatch.evaluation.face_frame import Pixels, blend, to_gray, to_uint8
from veilmatch.preprocess.modality import Modality

type Defect = Callable[[Pixels], Pixels]
type Sampler = Callable[[Pixels, Generator], Defect]

REFERENCE_HEIGHT = 112  # lengths are in pixels of a crop of this height
OWN_OCCLUDER_RATE, EYE_REGION_END = 0.15, 0.58
PATTERN_WEIGHTS = 0, 0, 0.7, 0.3  # of occluder textures, without those of another subject
# Distance from the center line, y, radii and RGB of hair, head, eyes, irises, brows, nose, mouth.
DRAWING_SHAPES = np.array(
    [
        (0, 0.35, 0.45, 0.42, 70, 50, 40),
        (0, 0.58, 0.38, 0.48, 225, 180, 150),
        (0.16, 0.46, 0.075, 0.045, 245, 245, 245),
        (0.16, 0.46, 0.033, 0.033, 50, 50, 60),
        (0.16, 0.36, 0.08, 0.012, 60, 45, 35),
        (0, 0.64, 0.04, 0.035, 190, 140, 115),
        (0, 0.82, 0.13, 0.03, 170, 70, 70),
    ]
)


class DegradedCrops(NamedTuple):
    pixels_BHWC: Pixels
    occluded_fraction: float
    has_foreign_pixels: bool  # whether the occluder shows another subject


@dataclass(frozen=True, eq=False)
class Occluder:
    overlay: Pixels  # float32: the texture's channels, and the opacity from 0 to 1
    jitter: float
    is_foreign: bool
    rng: Generator

    def __call__(self, pixels: Pixels) -> Pixels:
        moved = _jitter(self.overlay, self.jitter, self.rng)
        return blend(pixels, moved[..., :-1], moved[..., -1:])


def _get_scale(pixels: Pixels) -> float:
    return float(pixels.shape[0] / REFERENCE_HEIGHT)


def _sample_field(example: Pixels, cell_size: float, rng: Generator) -> Pixels:
    """Return normal noise that is smooth over `cell_size` pixels, in color or in gray."""
    height, width, channels = example.shape
    shape = round(height / cell_size) + 1, round(width / cell_size) + 1, channels
    cells = rng.standard_normal(shape, np.float32)
    cells = cells if rng.random() < 0.5 else to_gray(cells) * channels**0.5
    return np.atleast_3d(cv2.resize(cells, (width, height), interpolation=cv2.INTER_CUBIC))


def _warp(pixels: Pixels, angle: float, zoom: float, shift: Pixels) -> Pixels:
    height, width = pixels.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), angle, zoom)
    matrix[:, 2] += shift * height
    return np.atleast_3d(
        cv2.warpAffine(pixels, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)
    )


def _jitter(pixels: Pixels, amount: float, rng: Generator) -> Pixels:
    """Imitate alignment errors of about `amount` times the crop's height."""
    return _warp(
        pixels, rng.normal(0, 80 * amount), rng.normal(1, amount), rng.normal(0, amount, 2)
    )


def _sample_blur(example: Pixels, rng: Generator) -> Defect:
    sigma = rng.uniform(1, 6.5) * _get_scale(example)
    if rng.random() < 0.25:
        return lambda pixels: cv2.medianBlur(pixels, 2 * round(sigma) + 1)
    return lambda pixels: cv2.GaussianBlur(pixels, (0, 0), sigma * rng.uniform(0.85, 1.15))


def _sample_resampling(example: Pixels, rng: Generator) -> Defect:
    factor = rng.uniform(2, 8) * _get_scale(example)
    interpolation = int(rng.choice([cv2.INTER_NEAREST, cv2.INTER_LINEAR, cv2.INTER_CUBIC]))
    quality = int(rng.integers(10, 60)) if factor < 5 and rng.random() < 0.6 else None
    return lambda p: reduce_resolution(p, factor * rng.uniform(0.9, 1.1), interpolation, quality)


def _sample_quantization(_: Pixels, rng: Generator) -> Defect:
    quality, step = int(rng.integers(1, 12)), rng.uniform(30, 130)
    if rng.random() < 0.6:
        return lambda pixels: compress_jpeg(pixels, quality)
    return lambda pixels: to_uint8((pixels // step + 0.5) * step)


def _sample_noise(example: Pixels, rng: Generator) -> Defect:
    gain, std = rng.uniform(0.15, 1), rng.uniform(8, 55)
    cell_size = max(1, rng.uniform(0, 4))
    shared = _sample_field(example, cell_size, rng) if rng.random() < 0.3 else None

    def add_noise(pixels: Pixels) -> Pixels:
        noise = _sample_field(pixels, cell_size, rng) if shared is None else shared
        return to_uint8(gain * (pixels + std * noise))

    return add_noise


def _sample_tone(example: Pixels, rng: Generator) -> Defect:
    gain, gamma = np.exp(rng.normal(0, (0.9, 0.5)))
    offset = rng.uniform(0, 255) * (1 - min(gain, 1)) * rng.integers(2)
    tint = np.exp(rng.normal(0, rng.choice([0, 0.4]), example.shape[2]))
    shading = np.exp(rng.choice([0, 0, 0.7]) * _sample_field(example, 45, rng).mean(2)[..., None])
    desaturation, is_negative = rng.random() < 0.3, rng.random() < 0.08

    def change_tone(pixels: Pixels) -> Pixels:
        values = blend(pixels, to_gray(pixels), desaturation) / 255
        values = 1 - values if is_negative else values
        return to_uint8(255 * values**gamma * gain * tint * shading + offset)

    return change_tone


def _sample_misalignment(_: Pixels, rng: Generator) -> Defect:
    angle = rng.choice([0, 180, 180, rng.uniform(0, 360)])
    zoom, shift = np.exp(rng.normal(0, 0.2)), rng.normal(0, 0.08, 2)
    return lambda pixels: _warp(pixels, angle, zoom, shift)


def _sample_region(example: Pixels, rng: Generator) -> Pixels:
    """Return the opacity of a mask, a pair of lenses, a band, a half plane, blobs or everything."""
    height, width = example.shape[:2]
    y, x = np.ogrid[0 : 1 : height * 1j, -0.5 : 0.5 : width * 1j]
    angle, size = rng.uniform(0, 2 * np.pi), rng.uniform()
    regions = (
        (y > 0.48 + 0.18 * size + 0.2 * np.abs(x))
        & (np.hypot(x, y - 0.65) < rng.uniform(0.35, 0.6)),
        np.hypot(np.abs(x) - 0.17, 1.2 * (y - 0.47)) < 0.1 + 0.08 * size,
        (np.abs(y - rng.uniform(0.25, 0.6)) < 0.1 + 0.12 * size)
        & (np.abs(x) < rng.uniform(0.35, 0.6)),
        x * np.cos(angle) + (y - 0.55) * np.sin(angle) > 0.25 * size - 0.08,
        _sample_field(example, 20 + 30 * size, rng)[..., 0] > rng.uniform(-0.3, 0.8),
        np.full((height, width), 0.3 + 0.5 * size),
    )
    region = regions[rng.choice(len(regions), p=(0.37, 0.17, 0.14, 0.12, 0.1, 0.1))]
    sigma = rng.choice([0.4, 0.4, 1, 3])
    return np.atleast_3d(cv2.GaussianBlur(region.astype(np.float32), (0, 0), sigma))


def _sample_occluder(
    example: Pixels, rng: Generator, texture_weights: tuple[float, ...] = (0.33, 0.1, 0.4, 0.17)
) -> Occluder:
    color = rng.choice([rng.uniform(0, 255, example.shape[2]), np.full(example.shape[2], 20.0)])
    field = _sample_field(example, np.exp(rng.uniform(0.5, 3.5)), rng)
    textures = (
        example,
        np.atleast_3d(_sample_defect(example, rng, _IMAGE_SAMPLERS)(example)),
        to_uint8(color + rng.uniform(0, 15) * field),
        to_uint8(color + 90 * (np.sign(field) if rng.random() < 0.5 else field)),
    )
    kind = rng.choice(len(textures), p=texture_weights)
    overlay = np.dstack(
        [np.broadcast_to(textures[kind], example.shape), _sample_region(example, rng)]
    )
    return Occluder(overlay.astype(np.float32), rng.uniform(0, 0.03), kind < 2, rng)


def _sample_padding(example: Pixels, rng: Generator) -> Defect:
    """A tightly framed image leaves a black border, which must not be mistaken for a defect."""
    margins = rng.uniform(-0.05, 0.2, 4)
    frame: Pixels = np.ones(example.shape, np.float32)

    def add_padding(pixels: Pixels) -> Pixels:
        top, bottom, left, right = margins + rng.normal(0, 0.04, 4)
        y, x = np.linspace(0, 1, len(frame))[:, None], np.linspace(0, 1, frame.shape[1])
        inside = (y > top) & (y < 1 - bottom / 2) & (x > left) & (x < 1 - right)
        return to_uint8(pixels * _jitter(frame * inside[..., None], 0.04, rng))

    return add_padding


def _sample_drawing(example: Pixels, rng: Generator) -> Defect:
    """Replace each crop with a drawing of ellipses, in one style."""
    height, width, channels = example.shape
    shapes = DRAWING_SHAPES.copy()
    shapes[:, 2:4] *= np.exp(rng.normal(0, 0.3, (len(shapes), 2)) * (shapes[:, 2:4] < 0.3))
    shapes[:, 4:] += rng.normal(0, 20, (len(shapes), 3))
    is_drawn, outline_width = rng.random(len(shapes)) < 0.9, int(rng.integers(-1, 3))
    variation, shading = rng.uniform(0.03, 0.25), rng.choice([0, 0, 0.3])
    background = rng.uniform(0, 255, channels)

    def draw(pixels: Pixels) -> Pixels:
        canvas = blend(pixels, background + rng.normal(0, 200 * variation, channels), 1)
        for offset, y, *radii, red, green, blue in shapes[is_drawn]:
            axes = np.multiply(radii, (width, height)) * np.exp(rng.normal(0, variation, 2) / 2)
            color = np.multiply((red, green, blue), rng.normal(1, variation)).tolist()
            shift = offset * rng.normal(1, variation / 3)
            for x in {0.5 - shift, 0.5 + shift}:
                box = (x * width, y * height), (2 * axes).tolist(), 0
                cv2.ellipse(canvas, box, color, cv2.FILLED, cv2.LINE_AA)
                if outline_width > 0:
                    cv2.ellipse(canvas, box, (20, 20, 20), outline_width, cv2.LINE_AA)
        return blend(canvas, pixels, shading)

    return draw


_IMAGE_SAMPLERS: dict[Sampler, int] = {
    _sample_blur: 3,
    _sample_resampling: 5,
    _sample_quantization: 2,
    _sample_noise: 3,
    _sample_tone: 4,
    _sample_misalignment: 1,
}
_SAMPLERS: dict[Sampler, int] = _IMAGE_SAMPLERS | {
    _sample_occluder: 16,
    _sample_padding: 4,
    _sample_drawing: 2,
}
# A part of another iris is no defect: it cannot be told from a degraded image of that iris.
_TEXTURE_SAMPLERS: dict[Sampler, int] = _IMAGE_SAMPLERS | {
    _sample_blur: 6,
    _sample_misalignment: 0,
    partial(_sample_occluder, texture_weights=PATTERN_WEIGHTS): 6,
}


def _sample_defect(example: Pixels, rng: Generator, samplers: dict[Sampler, int]) -> Defect:
    weights = np.array([*samplers.values()])
    sampler = [*samplers][rng.choice(len(samplers), p=weights / weights.sum())]
    return sampler(example, rng)


def apply_random_condition(
    pixels_BHWC: Pixels, example: Pixels, modality: Modality, rng: Generator
) -> DegradedCrops:
    """Give all crops the same one or two defects. `example` is a crop of another subject."""
    if not (size := modality.unwrapped_size):
        return _degrade_crops(pixels_BHWC, example, _SAMPLERS, 0.015, rng)

    def resize(images: Pixels, size: tuple[int, ...]) -> Pixels:
        return np.stack([np.atleast_3d(cv2.resize(each, size)) for each in images])

    [native_example], native_BHWC = resize(example[None], size), resize(pixels_BHWC, size)
    result = _degrade_crops(native_BHWC, native_example, _TEXTURE_SAMPLERS, 0, rng)
    return result._replace(pixels_BHWC=resize(result.pixels_BHWC, example.shape[1::-1]))


def _degrade_crops(
    pixels_BHWC: Pixels,
    example: Pixels,
    samplers: dict[Sampler, int],
    max_jitter: float,
    rng: Generator,
) -> DegradedCrops:
    defects = [_sample_defect(example, rng, samplers) for _ in range(1 + (rng.random() < 0.35))]
    occluders = [defect for defect in defects if isinstance(defect, Occluder)]
    is_foreign = any(each.is_foreign for each in occluders)
    amount, own_rate = rng.uniform(0, max_jitter), OWN_OCCLUDER_RATE * is_foreign
    results = []
    for pixels in pixels_BHWC:
        # Sunglasses or a cap may hide the part that would tell two masked subjects apart.
        own = _sample_occluder(example, rng, PATTERN_WEIGHTS)
        own.overlay[round(EYE_REGION_END * len(example)) :, :, -1] = 0
        for defect in [own] * (rng.random() < own_rate) + defects:
            pixels = np.atleast_3d(defect(pixels))
        results.append(_jitter(pixels, amount, rng))
    # The fraction is that of the crop's center, which the subject fills.
    height, width = example.shape[:2]
    center = np.s_[height // 4 :, width // 6 : -(width // 6), -1]
    visibility = np.prod([1 - each.overlay[center] for each in occluders], axis=0)
    return DegradedCrops(np.stack(results), 1 - float(visibility.mean()), is_foreign)
