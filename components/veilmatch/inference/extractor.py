"""Extracts templates from images."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import Any

from veilmatch.core.batch import to_numpy
from veilmatch.core.crop import Crop, CropBatch
from veilmatch.core.protocols import Encoder
from veilmatch.core.template import Template
from veilmatch.errors import TooLittleVisible, UnusablePhoto
from veilmatch.matching.gate import FailureCode, QualityGate
from veilmatch.preprocess.choose import Choice
from veilmatch.preprocess.crop import CropFinder
from veilmatch.preprocess.decode import ImageSource
from veilmatch.preprocess.extraction import (
    Choices,
    LabeledSource,
    SelectedCrop,
    detect_in_batches,
    select_crops,
)

type PairChoice = Choice | tuple[Choice, Choice]


@dataclass(frozen=True, eq=False)
class Extraction:
    """The template of one face or eye."""

    selected: SelectedCrop
    template: Template
    measures: dict[str, Any]  # the `quality` and `visible_fraction` of a result

    @property
    def label(self) -> str:
        return self.selected.image.label

    @property
    def location(self) -> dict[str, Any]:
        """The `path`, `face` and `box` of a result."""
        return {"path": self.label, "face": self.selected.number, "box": self.selected.box}


@dataclass(frozen=True, eq=False)
class ExtractionFailure:
    error: UnusablePhoto
    location: dict[str, Any]  # as for `Extraction`; only `path` if nothing was detected
    measures: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class TemplateExtractor:
    """Decodes, detects, aligns and encodes. Its templates are NumPy arrays with any encoder."""

    cropper: CropFinder
    encoder: Encoder[Template]
    gate: QualityGate

    def extract_batches(
        self, sources: Iterable[ImageSource], choice: Choices
    ) -> Iterator[list[Extraction | ExtractionFailure]]:
        """Yield a result for each selected crop, and a failure for each image with none."""
        for batch in detect_in_batches(_label_sources(sources), self.cropper):
            yield self.extract_crops(
                [each for image in batch for each in select_crops(image, choice)]
            )

    def extract_pair(
        self, first: ImageSource, second: ImageSource, choice: PairChoice
    ) -> tuple[Extraction, Extraction]:
        """Return one extraction for each image. Raises UnusablePhoto if either fails."""
        [images] = detect_in_batches(_label_sources([first, second]), self.cropper)
        if not isinstance(choice, tuple):
            # With a portrait and a group image, a number can only refer to the group.
            is_single = [not isinstance(i, UnusablePhoto) and len(i.crops) == 1 for i in images]
            choice = (
                1 if is_single == [True, False] else choice,
                1 if is_single == [False, True] else choice,
            )
        selected = [select_crops(*each)[0] for each in zip(images, choice, strict=True)]
        one, other = map(require_extraction, self.extract_crops(selected))
        return one, other

    def encode(self, crops: Sequence[Crop]) -> Template:
        """Return the templates of one or more aligned crops, without applying the gate."""
        batches = map(CropBatch.stack, batched(crops, self.encoder.batch_size, strict=False))
        return Template.join([self.encoder.encode(batch).map(to_numpy) for batch in batches])

    def extract_crops(
        self, items: Sequence[SelectedCrop | UnusablePhoto]
    ) -> list[Extraction | ExtractionFailure]:
        """Encode the selected crops and apply the gate. Return one result for each item."""
        crops = [item.crop for item in items if isinstance(item, SelectedCrop)]
        templates = self.encode(crops) if crops else None
        rows = (templates[row] for row in range(len(templates))) if templates else iter(())
        return [
            self._apply_gate(item, next(rows))
            if isinstance(item, SelectedCrop)
            else ExtractionFailure(item, {"path": item.label})
            for item in items
        ]

    def _apply_gate(
        self, selected: SelectedCrop, template: Template
    ) -> Extraction | ExtractionFailure:
        quality, visible_fraction = self.gate.measure_image(template)
        measures = {"quality": quality, "visible_fraction": visible_fraction}
        extraction = Extraction(selected, template, measures)
        if not self.gate.is_too_occluded(template).item():
            return extraction
        cause = self.gate.describe_failure(FailureCode.OCCLUDED, template, template)
        error = TooLittleVisible(extraction.label, f"{cause}. Use an image with less occlusion.")
        return ExtractionFailure(error, extraction.location, measures)


def require_extraction(result: Extraction | ExtractionFailure) -> Extraction:
    """Return `result`, or raise its error."""
    if isinstance(result, ExtractionFailure):
        raise result.error
    return result


def _label_sources(sources: Iterable[ImageSource]) -> Iterator[LabeledSource]:
    for number, source in enumerate(sources, 1):
        has_path = isinstance(source, str | os.PathLike) or getattr(source, "filename", None)
        yield LabeledSource(source, None if has_path else f"<photo {number}>")
