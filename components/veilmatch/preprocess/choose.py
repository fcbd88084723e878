"""Selects one of the faces or irises detected in an image."""

import math
from collections.abc import Sequence
from typing import Literal

from veilmatch.core.crop import Crop, Photo
from veilmatch.errors import NoSubjectFound, SettingsError, SeveralSubjects

type Choice = Literal["dominant", "largest", "central"] | int

MIN_DOMINANCE_RATIO = 2.0  # of a dominant subject's prominence to that of every other
MAX_LISTED_BOXES = 12


def choose(crops: Sequence[Crop], photo: Photo, choice: Choice = "dominant") -> Crop:
    """Return the crop of `photo` that `choice` selects. An integer counts from 1, left to right.

    Raises:
        NoSubjectFound: `crops` is empty, or has fewer than `choice` items.
        SeveralSubjects: `choice` is "dominant", and no crop is.
        SettingsError: `choice` is invalid.
    """
    if not crops:
        raise NoSubjectFound(photo.label, "contains no subject. Use another image.")
    match choice:
        case "largest":
            return max(crops, key=compute_box_area)
        case "central":
            return min(crops, key=lambda crop: _compute_center_distance(crop, photo))
        case "dominant":
            prominences = [_compute_prominence(crop, photo) for crop in crops]
            highest, *others = sorted(prominences, reverse=True)
            if highest >= MIN_DOMINANCE_RATIO * max(others, default=0):
                return crops[prominences.index(highest)]
            raise SeveralSubjects(
                photo.label,
                f"contains {len(crops)} subjects and none is dominant: {_format_boxes(crops)}. "
                "Choose one: largest, central, or its number.",
            )
        case int() if choice >= 1:
            if choice > len(crops):
                raise NoSubjectFound(
                    photo.label,
                    f"has no subject number {choice}. Choose from: {_format_boxes(crops)}.",
                )
            return sort_left_to_right(crops)[choice - 1]
    raise SettingsError(
        f"choice must be dominant, largest, central or a number from 1; got {choice!r}."
    )


def sort_left_to_right(crops: Sequence[Crop]) -> list[Crop]:
    """Return `crops` in the order in which subjects are numbered."""
    return sorted(crops, key=_compute_center)


def compute_box_area(crop: Crop) -> float:
    left, top, right, bottom = crop.box
    return (right - left) * (bottom - top)


def _compute_center(crop: Crop) -> tuple[float, float]:
    left, top, right, bottom = crop.box
    return (left + right) / 2, (top + bottom) / 2


def _compute_center_distance(crop: Crop, image: Photo) -> float:
    """Return the distance from the image's center, normalized to 1 in a corner."""
    center = (image.pixels.shape[1] * image.scale / 2, image.pixels.shape[0] * image.scale / 2)
    return math.dist(_compute_center(crop), center) / math.hypot(*center)


def _compute_prominence(crop: Crop, image: Photo) -> float:
    """Return the box area, weighted by centrality and by the crop's valid fraction."""
    centrality = 1 - _compute_center_distance(crop, image) / 2
    return compute_box_area(crop) * centrality * float(crop.valid.mean())


def _format_boxes(crops: Sequence[Crop]) -> str:
    boxes = [
        f"{number} at ({', '.join(f'{side:.0f}' for side in crop.box)})"
        for number, crop in enumerate(sort_left_to_right(crops)[:MAX_LISTED_BOXES], start=1)
    ]
    return ", ".join(boxes) + (", ..." if len(crops) > MAX_LISTED_BOXES else "")
