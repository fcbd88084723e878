"""Enrollment: stores templates in a gallery, with one result for each image."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from veilmatch.artifacts.model_directory import ModelDirectory
from veilmatch.core.results import Enrolment
from veilmatch.core.template import Template
from veilmatch.errors import OtherSubjectMatched, UnusablePhoto
from veilmatch.gallery.sources import ReferenceSource
from veilmatch.gallery.store import GallerySnapshot, ReferenceRecord
from veilmatch.inference.extractor import Extraction, ExtractionFailure
from veilmatch.inference.model_gallery import ModelGallery
from veilmatch.inference.resemblance import Resemblance, find_resemblances
from veilmatch.inference.verification import create_gate_error
from veilmatch.matching.gate import FailureCode

COMMIT_BATCH_SIZE = 256  # a minimum: one subject's references are committed together


class Candidate(NamedTuple):
    path: str
    name: str | None
    reference: ReferenceRecord | UnusablePhoto
    is_forced: bool = False
    measures: Mapping[str, Any] = {}


def create_candidate(
    model: ModelDirectory,
    name: str,
    result: Extraction | ExtractionFailure,
    source_path: str | None = None,
    *,
    force: bool = False,
) -> Candidate:
    """Return the reference to store, or the reason that the image is unsuitable as one."""
    if isinstance(result, ExtractionFailure):
        return Candidate(result.error.label, name, result.error, measures=result.measures)
    if fault := find_reference_fault(model, result.template):
        code, cause = fault
        error = create_gate_error(code, result.label, f"is not usable as a reference: {cause}")
        return Candidate(result.label, name, error, measures=result.measures)
    fields = {key: values[0] for key, values in result.template.get_arrays().items()}
    crop = result.selected
    source = ReferenceSource(source_path, crop.number, crop.box, force) if source_path else None
    record = ReferenceRecord(name, crop.compute_digest(), fields, source)
    return Candidate(result.label, name, record, force, result.measures)


def enroll_candidates(
    gallery: ModelGallery, candidates: Iterable[Candidate]
) -> Iterator[Enrolment]:
    """Store `candidates`. Each result is yielded only after its transaction is committed."""
    pending: list[Candidate] = []
    for _, group in groupby(candidates, key=lambda candidate: candidate.name):
        pending += group
        if len(pending) >= COMMIT_BATCH_SIZE:
            yield from _commit(gallery, pending)
            pending = []
    yield from _commit(gallery, pending)


def find_reference_fault(
    model: ModelDirectory, template: Template
) -> tuple[FailureCode, str] | None:
    """Return the kind and the cause of a fault by which `template` would weaken a gallery."""
    scores, codes = model.scorer.compare(template, template)
    quality, visible_fraction = model.scorer.gate.measure_image(template)
    limit = model.scorer.gate.get_min_reference_quality(visible_fraction)
    if (code := FailureCode(codes.item())) not in (FailureCode.NONE, FailureCode.LOW_QUALITY):
        return code, model.scorer.describe_failure(code, template, template)
    # The loosest threshold: under AS-norm, another image can score higher than the image itself.
    threshold = model.calibration.thresholds[-1] if model.is_calibrated else -math.inf
    if quality is not None and quality < limit:
        cause = f"its quality is {quality:.3f}, below the minimum of {limit:.3f}"
    elif (score := scores.item()) < threshold:
        cause = f"its score against itself is {score:.3f}, below the threshold {threshold:.3f}"
    else:
        return None
    return FailureCode.LOW_QUALITY, cause


def _commit(gallery: ModelGallery, candidates: list[Candidate]) -> Iterator[Enrolment]:
    records = [each.reference for each in candidates if isinstance(each.reference, ReferenceRecord)]
    forced = [each.is_forced for each in candidates if isinstance(each.reference, ReferenceRecord)]
    resemblances: dict[int, Resemblance] = {}

    def find_conflicts(snapshot: GallerySnapshot) -> set[int]:
        resemblances.update(find_resemblances(gallery, snapshot, records, forced))
        return {index for index, each in resemblances.items() if each.is_conflict}

    owners = gallery.add_references(
        records, find_conflicts if gallery.model.is_calibrated else None
    )
    outcomes = ((owner, resemblances.get(index)) for index, owner in enumerate(owners))
    for path, name, reference, _, measures in candidates:
        result = Enrolment(path=path, status="added", name=name, **measures)
        if isinstance(reference, UnusablePhoto):
            yield replace(result, status="failed", reason=str(reference), code=reference.code)
            continue
        owner, other = next(outcomes)
        if owner:
            yield replace(result, status="duplicate", resembles=None if owner == name else owner)
        elif other and other.is_conflict:
            error = OtherSubjectMatched(
                path,
                f'almost certainly shows the enrolled subject "{other.name}" (score '
                f'{other.score:.3f}). Pass --force (`force=True` in Python) to add it to "{name}".',
            )
            yield replace(
                result, status="failed", resembles=other.name, reason=str(error), code=error.code
            )
        else:
            yield replace(result, resembles=other.name if other else None)
