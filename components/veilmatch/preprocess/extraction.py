"""Decoding, detection and selection: the path from image sources to crops for every caller."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import Literal, NamedTuple

from veilmatch.core.crop import Box, Crop, Photo
from veilmatch.errors import UnusablePhoto
from veilmatch.preprocess.choose import Choice, choose, sort_left_to_right
from veilmatch.preprocess.crop import CropFinder
from veilmatch.preprocess.decode import ImageSource, read_photo
from veilmatch.runtime.threads import map_in_threads

type Choices = Choice | Literal["all"]

IMAGE_BATCH_SIZE = 16


class LabeledSource(NamedTuple):
    source: ImageSource
    label: str | None = None  # by default, the source's path


@dataclass(frozen=True, eq=False)
class SelectedCrop:
    """One face or eye, with the image that contains it."""

    image: Photo
    crop: Crop
    number: int  # from 1, at the left

    @property
    def box(self) -> Box:
        left, top, right, bottom = (round(float(edge), 1) for edge in self.crop.box)
        return left, top, right, bottom

    def compute_digest(self) -> bytes:
        """Hash the pixels and `number`, so that a renamed file is still a duplicate."""
        digest = hashlib.sha256(f"{self.image.pixels.shape} {self.number} ".encode())
        digest.update(self.image.pixels.tobytes())
        return digest.digest()


@dataclass(frozen=True, eq=False)
class DetectedImage:
    image: Photo
    crops: list[Crop]  # from left to right


def detect_in_batches(
    sources: Iterable[LabeledSource | UnusablePhoto], cropper: CropFinder
) -> Iterator[list[DetectedImage | UnusablePhoto]]:
    """Yield a result for each source, in order, reading `IMAGE_BATCH_SIZE` of them at a time."""
    for batch in batched(map(_decode_if_mutable, sources), IMAGE_BATCH_SIZE, strict=False):
        yield map_in_threads(partial(_detect, cropper), batch)


def select_crops(
    detected: DetectedImage | UnusablePhoto, choice: Choices
) -> list[SelectedCrop | UnusablePhoto]:
    """Return the crops that `choice` selects, or a list of one failure."""
    if isinstance(detected, UnusablePhoto):
        return [detected]
    image, crops = detected.image, detected.crops
    try:
        selected = crops if choice == "all" else [choose(crops, image, choice)]
    except UnusablePhoto as error:
        return [_drop_traceback(error)]
    return [SelectedCrop(image, crop, crops.index(crop) + 1) for crop in selected]


def _decode_if_mutable(
    item: LabeledSource | UnusablePhoto,
) -> LabeledSource | Photo | UnusablePhoto:
    """A caller may reuse an array, stream or PIL image, so those are not left for a thread."""
    if isinstance(item, UnusablePhoto) or isinstance(item.source, str | bytes | os.PathLike):
        return item
    return _decode(item)


def _decode(item: LabeledSource) -> Photo | UnusablePhoto:
    try:
        return read_photo(item.source, label=item.label)
    except UnusablePhoto as error:
        return _drop_traceback(error)


def _detect(
    cropper: CropFinder, item: LabeledSource | Photo | UnusablePhoto
) -> DetectedImage | UnusablePhoto:
    image = _decode(item) if isinstance(item, LabeledSource) else item
    if isinstance(image, UnusablePhoto):
        return image
    try:
        return DetectedImage(image, sort_left_to_right(cropper.find(image)))
    except UnusablePhoto as error:
        return _drop_traceback(error)


def _drop_traceback(error: UnusablePhoto) -> UnusablePhoto:
    """A traceback would keep the decoded image in memory for as long as the error."""
    return type(error)(error.label, error.reason)
