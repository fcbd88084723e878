"""Extracts the references of a gallery again from their source files, with any model."""

from collections.abc import Iterable, Iterator
from itertools import batched
from pathlib import Path

from veilmatch.artifacts.model_directory import ModelDirectory
from veilmatch.core.crop import Box
from veilmatch.errors import (
    NoSubjectFound,
    SourceChanged,
    SourceUnrecorded,
    UnreadablePhoto,
    UnusablePhoto,
)
from veilmatch.gallery.store import StoredReference
from veilmatch.inference.enrollment import Candidate, create_candidate
from veilmatch.inference.extractor import TemplateExtractor
from veilmatch.preprocess.extraction import (
    IMAGE_BATCH_SIZE,
    DetectedImage,
    LabeledSource,
    SelectedCrop,
    detect_in_batches,
)

MIN_BOX_IOU = 0.4  # between two detectors' boxes of one face


def extract_stored_candidates(
    model: ModelDirectory,
    extractor: TemplateExtractor,
    references: Iterable[StoredReference],
    *,
    force: bool,
) -> Iterator[Candidate]:
    """Yield a candidate for each of `references`. One that was forced is forced again."""
    for batch in batched(references, IMAGE_BATCH_SIZE, strict=False):
        [images] = detect_in_batches(map(_locate_source, batch), extractor.cropper)
        results = extractor.extract_crops(list(map(_select_crop, batch, images, strict=True)))
        for reference, result in zip(batch, results, strict=True):
            source = reference.source
            path, is_forced = (source.path, source.is_forced) if source else (None, False)
            yield create_candidate(model, reference.name, result, path, force=force or is_forced)


def _locate_source(reference: StoredReference) -> LabeledSource | UnusablePhoto:
    advice = f'Enroll an image of "{reference.name}" instead.'
    if not (source := reference.source):
        return SourceUnrecorded(f"<reference {reference.id}>", f"has no source path. {advice}")
    if not Path(source.path).is_file():
        return UnreadablePhoto(source.path, f"is missing or inaccessible. {advice}")
    return LabeledSource(source.path)


def _select_crop(
    reference: StoredReference, detected: DetectedImage | UnusablePhoto
) -> SelectedCrop | UnusablePhoto:
    """Return the crop at the recorded box, provided that the pixels are those first enrolled."""
    if isinstance(detected, UnusablePhoto):
        return detected
    assert reference.source
    path, old_number, box, _ = reference.source
    advice = f'Enroll an image of "{reference.name}" instead.'
    overlaps = [_compute_iou(crop.box, box) for crop in detected.crops]
    if not overlaps:
        return NoSubjectFound(path, f"contains no subject. {advice}")
    index = overlaps.index(max(overlaps))
    image, crop = detected.image, detected.crops[index]
    if SelectedCrop(image, crop, old_number).compute_digest() != reference.digest:
        return SourceChanged(path, f"has changed since it was enrolled. {advice}")
    if overlaps[index] < MIN_BOX_IOU:
        return NoSubjectFound(path, f"has no detection at the recorded box {box}. {advice}")
    return SelectedCrop(image, crop, index + 1)


def _compute_iou(first: Box, second: Box) -> float:
    """Return the intersection over union of two boxes."""
    width = min(first[2], second[2]) - max(first[0], second[0])
    height = min(first[3], second[3]) - max(first[1], second[1])
    if width <= 0 or height <= 0:
        return 0.0
    areas = [(right - left) * (bottom - top) for left, top, right, bottom in (first, second)]
    return width * height / (sum(areas) - width * height)
