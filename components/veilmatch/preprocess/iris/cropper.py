"""The `Cropper` for near-infrared eye images."""

from collections.abc import Mapping
from contextlib import suppress
from typing import ClassVar

import cv2

from veilmatch.core.crop import Crop, CropSpec, Photo
from veilmatch.errors import NoSubjectFound
from veilmatch.preprocess.crop import IRIS, Cropper
from veilmatch.preprocess.iris.eyes import detect_eyes, split_image
from veilmatch.preprocess.iris.segmentation import MIN_IRIS_DIAMETER, Iris, segment_iris

# In iris diameters. A narrower image contains only one eye.
INTEROCULAR_DISTANCE = 5


class IrisCropper(Cropper):
    """Pupil and limbus detection, then rubber-sheet normalization of each iris."""

    graph_names: ClassVar[Mapping[str, tuple[str, ...]]] = {"daugman": ()}
    crop_specs: ClassVar[Mapping[str, CropSpec]] = {"rubber_sheet": IRIS}

    def find(self, photo: Photo) -> list[Crop]:
        crops = []
        for iris in find_irises(photo):
            x, y, radius = iris.limbus.x + 0.5, iris.limbus.y + 0.5, iris.limbus.radius
            left, top, right, bottom = (
                edge * photo.scale for edge in (x - radius, y - radius, x + radius, y + radius)
            )
            box = left, top, right, bottom
            crops.append(Crop(iris.strip[..., None], iris.valid, box, iris.confidence))
        return crops


def find_irises(photo: Photo) -> list[Iris]:
    """Return every usable iris in `photo`, largest first, or raise NoSubjectFound."""
    height, width = photo.pixels.shape[:2]
    if min(height, width) < MIN_IRIS_DIAMETER:
        raise NoSubjectFound(
            photo.label,
            f"the image is too small: {width}×{height}, where the iris alone must be "
            f"{MIN_IRIS_DIAMETER} pixels across; use the original eye image",
        )
    image = cv2.cvtColor(photo.pixels, cv2.COLOR_RGB2GRAY)
    irises = []
    try:
        irises.append(segment_iris(image, photo.label))
    except NoSubjectFound as error:
        reason = error.reason
    else:
        if max(height, width) < INTEROCULAR_DISTANCE * 2 * irises[0].limbus.radius:
            return irises

    for rows, columns in detect_eyes(image) + split_image(image):
        with suppress(NoSubjectFound):
            iris = segment_iris(image[rows, columns], photo.label)
            irises.append(iris.transform_boundaries(1, columns.start, rows.start))
    if irises:
        return sorted(_remove_duplicates(irises), key=lambda iris: -iris.limbus.radius)
    if (height, width) == (IRIS.height, IRIS.width):
        reason += " (an unwrapped strip is not accepted, because it has no mask)"
    raise NoSubjectFound(photo.label, reason)


def _remove_duplicates(irises: list[Iris]) -> list[Iris]:
    """Regions overlap, so an eye is often detected repeatedly. Keep its best detection."""
    kept: list[Iris] = []
    for iris in sorted(irises, key=lambda iris: -iris.confidence * iris.valid.mean()):
        if all(iris.pupil.compute_distance(other.pupil) > other.limbus.radius for other in kept):
            kept.append(iris)
    return kept
