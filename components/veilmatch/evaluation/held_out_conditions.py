"""Test conditions that no fitting, calibration or design choice uses. They test generalization."""

import cv2
import numpy as np
from numpy.random import Generator

from veilmatch.evaluation.face_frame import Condition, Frame, Pixels, blend, to_gray


def apply_motion_blur(pixels: Pixels, frame: Frame, _: Generator) -> Pixels:
    length = round(0.14 * frame.size) | 1
    kernel = cv2.line(np.zeros((length, length)), (0, length // 4), (length, 3 * length // 4), 1)
    return cv2.filter2D(pixels, -1, kernel / kernel.sum())


def apply_halftone(pixels: Pixels, frame: Frame, _: Generator) -> Pixels:
    x, y = frame.get_coordinates(pixels)
    screen = 128 + 55 * (np.cos(130 * (x + y)) + np.cos(130 * (x - y)))
    return blend(pixels, 255 * (to_gray(pixels) > screen), 1)


def add_wire_fence(pixels: Pixels, frame: Frame, _: Generator) -> Pixels:
    x, y = frame.get_coordinates(pixels)
    return blend(pixels, 190, ((x + y) % 0.24 < 0.03) | ((x - y) % 0.24 < 0.03))


def add_watermark(pixels: Pixels, frame: Frame, _: Generator) -> Pixels:
    text = np.zeros(pixels.shape[:2], np.uint8)
    for row in range(-2, 8):
        origin = round(frame.left - 0.3 * frame.size), round(frame.top + row * frame.size / 4.5)
        font = cv2.FONT_HERSHEY_SIMPLEX
        cv2.putText(text, "SAMPLE PROOF " * 4, origin, font, frame.size / 170, 255, 2)
    return blend(pixels, 255, 0.6 / 255 * text[..., None])


def apply_rippled_glass(pixels: Pixels, frame: Frame, _: Generator) -> Pixels:
    x, y = frame.get_coordinates(pixels)
    columns = frame.left + frame.size * (x + 0.025 * np.sin(28 * y))
    rows = frame.top + frame.size * (y + 0.025 * np.sin(28 * x))
    maps = columns.astype(np.float32), rows.astype(np.float32)
    return cv2.remap(pixels, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def apply_false_color(pixels: Pixels, _frame: Frame, _: Generator) -> Pixels:
    colors = cv2.applyColorMap(to_gray(pixels).astype(np.uint8), cv2.COLORMAP_TURBO)
    return blend(pixels, colors[..., ::-1][..., : pixels.shape[2]], 1)


def apply_pencil_sketch(pixels: Pixels, frame: Frame, _: Generator) -> Pixels:
    gray = to_gray(pixels)
    background = cv2.GaussianBlur(gray, (0, 0), frame.size / 50)[..., None]
    return blend(pixels, 255 * ((gray + 1) / (background + 1)).clip(max=1) ** 3, 1)


def add_face_paint(pixels: Pixels, frame: Frame, _: Generator) -> Pixels:
    x, y = frame.get_coordinates(pixels)
    side = np.abs(x - 0.5)
    face = np.hypot(side / 0.33, (y - 0.55) / 0.45) < 1
    diamonds = np.abs(side - 0.16) / 0.08 + np.abs(y - 0.46) / 0.2 < 1
    nose, lips = np.hypot(side, y - 0.64) < 0.06, np.hypot(side / 0.22, (y - 0.83) / 0.07) < 1
    painted = blend(blend(pixels, 245, 0.55 * face), 30, 0.7 * diamonds)
    return blend(painted, np.array([200, 20, 30])[: pixels.shape[2]], 0.85 * (nose | lips))


HELD_OUT_CONDITIONS: dict[str, Condition] = {
    "motion_blur": apply_motion_blur,
    "halftone": apply_halftone,
    "wire_fence": add_wire_fence,
    "watermark": add_watermark,
    "rippled_glass": apply_rippled_glass,
    "false_color": apply_false_color,
    "pencil_sketch": apply_pencil_sketch,
    "face_paint": add_face_paint,
}
