"""A raster drawing surface, with coordinates in points from the top left corner."""

import textwrap
import unicodedata
from typing import Literal

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageColor

from veilmatch.report.style import TEXT_COLOR

PIXELS_PER_POINT = 1.25
LINE_HEIGHT = 1.45
# The mean width of a character and the height of a digit, as fractions of the font size.
CHARACTER_WIDTH, DIGIT_HEIGHT = 0.5, 0.72
FRACTION_BITS = 4  # of the fixed-point coordinates that OpenCV draws with
FONT_WEIGHTS = {"normal": 400, "bold": 600}
ALIGNMENTS = {"left": 0, "center": 0.5, "right": 1}

type Marker = Literal["circle", "square", "cross", "triangle"]

# The vertices of each marker as complex numbers, at a width of about 1.
_CROSS_ARM = np.array([0.18 - 0.18j, 0.55 - 0.18j, 0.55 + 0.18j])
MARKER_VERTICES: dict[Marker, NDArray[np.complexfloating]] = {
    "circle": 0.5 * np.exp(2j * np.pi * np.arange(32) / 32),
    "square": 0.5 * np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j]),
    "cross": np.concatenate([_CROSS_ARM * 1j ** (turn + 0.5) for turn in range(4)]),
    "triangle": 0.5 * np.array([-1 - 1j, 1 - 1j, 1j]),
}


class Canvas:
    """It draws with OpenCV and its built-in font, which shows ? for a character that it lacks."""

    def __init__(self, width: int, height: int) -> None:
        self._pixels = np.full((*_to_pixels([height, width]), 3), 255, np.uint8)
        self._font = cv2.FontFace("sans")

    def draw_text(
        self,
        x: float,
        y: float,
        text: str,
        size: float,
        color: str = TEXT_COLOR,
        weight: str = "normal",
        align: str = "left",
    ) -> None:
        """Draw one line, centered vertically on `y`."""
        x -= ALIGNMENTS[align] * self._measure_text(text, size, weight)
        *origin, font_size = _to_pixels([x, y + size * DIGIT_HEIGHT / 2, size])
        style = ImageColor.getrgb(color), self._font, font_size, FONT_WEIGHTS[weight]
        cv2.putText(self._pixels, text, origin, *style)

    def draw_paragraph(
        self, x: float, y: float, width: float, text: str, size: float, color: str = TEXT_COLOR
    ) -> None:
        for row, line in enumerate(textwrap.wrap(text, int(width / (size * CHARACTER_WIDTH)))):
            self.draw_text(x, y + row * size * LINE_HEIGHT, line, size, color)

    def draw_label(self, x: float, y: float, width: float, text: str, size: float) -> None:
        """Draw user input on one line, truncated at the start so that a file name survives."""
        text = unicodedata.normalize("NFC", " ".join(text.split())[-400:])
        text = "".join(character if character.isprintable() else "?" for character in text)
        while (overflow := self._measure_text(text, size, "normal") / width) > 1:
            text = "…" + text[-int(len(text) / overflow) + 2 :]
        self.draw_text(x, y, text, size)

    def draw_box(self, x: float, y: float, width: float, height: float, color: str) -> None:
        self._get_region(x, y, width, height)[:] = ImageColor.getrgb(color)

    def draw_image(
        self, x: float, y: float, width: float, height: float, pixels_HWC: NDArray[np.uint8]
    ) -> None:
        region = self._get_region(x, y, width, height)
        resized = cv2.resize(pixels_HWC, region.shape[1::-1], interpolation=cv2.INTER_CUBIC)
        region[:] = np.atleast_3d(resized)

    def draw_line(self, points_N2: ArrayLike, color: str) -> None:
        points, rgb = _to_fixed_point(points_N2), ImageColor.getrgb(color)
        cv2.polylines(self._pixels, [points], False, rgb, 1, cv2.LINE_AA, FRACTION_BITS)

    def draw_marker(self, x: float, y: float, marker: Marker, size: float, color: str) -> None:
        vertices_N = complex(x, y) + size * MARKER_VERTICES[marker]
        points = _to_fixed_point(np.column_stack([vertices_N.real, vertices_N.imag]))
        cv2.fillPoly(self._pixels, [points], ImageColor.getrgb(color), cv2.LINE_AA, FRACTION_BITS)

    def render(self) -> Image.Image:
        return Image.fromarray(self._pixels)

    def _measure_text(self, text: str, size: float, weight: str) -> float:
        style = self._font, round(size * PIXELS_PER_POINT), FONT_WEIGHTS[weight]
        return cv2.getTextSize((0, 0), text, (0, 0), *style)[2] / PIXELS_PER_POINT

    def _get_region(self, x: float, y: float, width: float, height: float) -> NDArray[np.uint8]:
        left, top, right, bottom = _to_pixels([x, y, x + width, y + height])
        return self._pixels[top:bottom, left:right]


def _to_pixels(lengths: list[float]) -> list[int]:
    return [round(length * PIXELS_PER_POINT) for length in lengths]


def _to_fixed_point(points_N2: ArrayLike) -> NDArray[np.int32]:
    pixels_N2 = np.asarray(points_N2) * PIXELS_PER_POINT - 0.5
    return (pixels_N2 * 2**FRACTION_BITS).round().astype(np.int32)
