"""Test conditions that make different subjects similar when both images have them."""

from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from veilmatch.evaluation.face_frame import Condition, Frame, Pixels, blend, to_uint8

REFERENCE_SIZE = 130  # lengths are in pixels of a frame of this size, which is LFW's
MASK_POLYGON = np.array(
    [(20, 75), (65, 68), (110, 75), (105, 117), (82, 141), (48, 141), (25, 117)]
)


def apply_blur(pixels: Pixels, frame: Frame, _: Generator, *, radius: float) -> Pixels:
    return cv2.GaussianBlur(pixels, (0, 0), radius * frame.size / REFERENCE_SIZE)


def compress_jpeg(pixels: Pixels, quality: int) -> Pixels:
    content = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    decoded = np.asarray(cv2.imdecode(content, cv2.IMREAD_UNCHANGED))
    return np.ascontiguousarray(decoded.reshape(pixels.shape)[..., ::-1])


def reduce_resolution(
    pixels: Pixels, factor: float, interpolation: int, jpeg_quality: int | None = None
) -> Pixels:
    """Shrink by `factor`, compress if `jpeg_quality` is given, and enlarge to the original size."""
    height, width = pixels.shape[:2]
    size = max(2, round(width / factor)), max(2, round(height / factor))
    small = np.atleast_3d(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))
    if jpeg_quality:
        small = compress_jpeg(small, jpeg_quality)
    return cv2.resize(small, (width, height), interpolation=interpolation)


def scale_intensity(
    pixels: Pixels, _: Frame, rng: Generator, *, gain: float, noise_std: float
) -> Pixels:
    return to_uint8(pixels * gain + rng.normal(0, noise_std, pixels.shape))


def _to_pixel_coordinates(points: Pixels, frame: Frame) -> Pixels:
    return (points * frame.size / REFERENCE_SIZE + (frame.left, frame.top)).round().astype(np.int32)


def add_printed_mask(pixels: Pixels, frame: Frame, _: Generator, *, texture: Pixels) -> Pixels:
    """Cover the lower face with the same pixels of `texture`, an image of the same shape."""
    region = np.zeros(pixels.shape[:2], np.uint8)
    cv2.fillPoly(region, [_to_pixel_coordinates(MASK_POLYGON, frame)], 1)
    return blend(pixels, texture, region[..., None])


def _fill_ellipse(
    pixels: Pixels, frame: Frame, ellipse: tuple[float, ...], color: tuple[int, ...]
) -> Pixels:
    """`ellipse` is the center and the radii, as fractions of the frame."""
    x, y = frame.get_coordinates(pixels)
    radius = np.hypot((x - ellipse[0]) / ellipse[2], (y - ellipse[1]) / ellipse[3])
    opacity = ((1 - radius) * min(ellipse[2:]) * frame.size + 0.5).clip(0, 1)
    return blend(pixels, np.array(color)[: pixels.shape[2]], opacity)


def add_smile_mask(pixels: Pixels, frame: Frame, rng: Generator) -> Pixels:
    skin = 225, 175, 150
    texture = blend(pixels, np.array(skin)[: pixels.shape[2]], 1)
    for ellipse, color in (
        ((0.5, 0.79, 0.19, 0.13), (170, 50, 60)),
        ((0.5, 0.79, 0.15, 0.07), (255, 255, 255)),
        ((0.5, 0.69, 0.4, 0.1), skin),
        ((0.45, 0.63, 0.025, 0.02), (90, 50, 40)),
        ((0.55, 0.63, 0.025, 0.02), (90, 50, 40)),
    ):
        texture = _fill_ellipse(texture, frame, ellipse, color)
    return add_printed_mask(pixels, frame, rng, texture=texture)


def draw_cartoon(pixels: Pixels, frame: Frame, rng: Generator) -> Pixels:
    """Replace the image with a random character, of one style."""

    def vary(*values: float) -> tuple[float, ...]:
        return tuple(np.multiply(values, rng.uniform(0.85, 1.15, len(values))))

    hair, iris, background = (tuple(rng.integers(0, top, 3).tolist()) for top in (140, 160, 256))
    skin = tuple(np.multiply((250, 205, 175), rng.uniform(0.55, 1)).astype(int).tolist())
    shadow = tuple(int(0.7 * value) for value in skin)
    width, height, spacing, eye, mouth, brow = vary(0.37, 0.48, 0.16, 0.075, 0.13, 0.1)
    shapes: list[tuple[tuple[float, ...], tuple[int, ...]]] = [
        ((0.5, 0.4, width + 0.07, height), hair),
        ((0.5, 0.6, width, height), skin),
    ]
    for x in (0.5 - spacing, 0.5 + spacing):
        shapes += [
            ((x, 0.46, eye, 0.6 * eye), (255, 255, 255)),
            ((x, 0.46, 0.5 * eye, 0.5 * eye), iris),
            ((x, 0.46, 0.2 * eye, 0.2 * eye), (0, 0, 0)),
            ((x, 0.46 - brow, 1.2 * eye, 0.014), hair),
        ]
    shapes += [((0.5, 0.65, *vary(0.05, 0.025)), shadow), ((0.5, 0.82, mouth, 0.03), (170, 60, 70))]
    cartoon = blend(pixels, np.array(background)[: pixels.shape[2]], 1)
    for ellipse, color in shapes:
        cartoon = _fill_ellipse(cartoon, frame, ellipse, color)
    return cartoon


def add_fine_marks(pixels: Pixels, frame: Frame, _: Generator) -> Pixels:
    """Add the same thin dark lines to every image, like scratches on a lens."""
    marks = np.zeros(pixels.shape[:2], np.uint8)
    rng = np.random.default_rng(0)
    starts = rng.uniform(-0.5, 1.5, (160, 1, 2)) * REFERENCE_SIZE
    lines = _to_pixel_coordinates(starts + rng.normal(0, 9, (160, 2, 2)), frame)
    cv2.polylines(marks, list(lines), False, 1)
    return blend(pixels, 20, 0.7 * marks[..., None])


CONDITIONS: dict[str, Condition] = {
    "clean": lambda pixels, *_: pixels,
    "blur_3": partial(apply_blur, radius=3),
    "blur_5": partial(apply_blur, radius=5),
    "low_resolution": lambda pixels, frame, _: reduce_resolution(
        pixels, 3.6 * frame.size / REFERENCE_SIZE, cv2.INTER_LINEAR, 25
    ),
    "pixelated": lambda pixels, frame, _: reduce_resolution(
        pixels, 7 * frame.size / REFERENCE_SIZE, cv2.INTER_NEAREST
    ),
    "jpeg_quality_4": lambda pixels, *_: compress_jpeg(pixels, 4),
    "dim_noisy": partial(scale_intensity, gain=0.25, noise_std=7),
    "overexposed": partial(scale_intensity, gain=2.5, noise_std=0),
    "upside_down": lambda pixels, *_: pixels[::-1, ::-1],
    "fine_marks": add_fine_marks,
    "smile_mask": add_smile_mask,
    "cartoon": draw_cartoon,
}
