"""Compares new references with those of other subjects, to detect an incorrect name.

Axes: Q new references, G stored references, A stored references followed by all new ones.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from veilmatch.errors import UnsupportedRate
from veilmatch.gallery.store import GallerySnapshot, ReferenceRecord
from veilmatch.inference.model_gallery import ModelGallery
from veilmatch.matching.thresholds import ThresholdTable

PROBE_BATCH_SIZE = 64
CONFLICT_FMR = 1e-9
MIN_ANCHOR_FMR = 1e-5  # below this, a few mislabeled calibration pairs decide the thresholds


class Resemblance(NamedTuple):
    """The other subject whom a new reference matches best."""

    name: str
    score: float
    is_conflict: bool  # the reference must not be stored


def compute_conflict_threshold(table: ThresholdTable) -> float:
    """Return the score from which two images are almost certainly of one subject.

    The table is extrapolated to `CONFLICT_FMR` as if impostor scores were normally distributed.
    The result follows any affine score scale.
    """
    rates = CONFLICT_FMR, max(table.rates[0], MIN_ANCHOR_FMR), table.rates[-1]
    strictest = table.interpolate_threshold(rates[1])
    target_z, strictest_z, loosest_z = map(NormalDist().inv_cdf, rates)
    margin = (target_z - strictest_z) / (strictest_z - loosest_z)
    return strictest + margin * (strictest - table.thresholds[-1])


def find_resemblances(
    gallery: ModelGallery,
    snapshot: GallerySnapshot,
    records: Sequence[ReferenceRecord],
    forced: Sequence[bool],
) -> dict[int, Resemblance]:
    """Return resemblances by index in `records`, which are not yet in `snapshot`.

    Each record is compared with `snapshot` and with the earlier records that will be stored.
    Duplicates are skipped, and a record that is `forced` is never a conflict.
    """
    table = gallery.model.calibration
    threshold, conflict_threshold = table.thresholds[0], compute_conflict_threshold(table)
    with suppress(UnsupportedRate):
        threshold = table.get_search_threshold(len(snapshot) + len(records)).score
    names = [*snapshot.names, *(record.name for record in records)]
    labels = {name: label for label, name in enumerate(names)}
    labels_A = np.array([labels[name] for name in names])
    is_stored_A = np.arange(len(names)) < len(snapshot)
    digests, resemblances = set(snapshot.rows), {}
    indices = [index for index, record in enumerate(records) if record.digest not in digests]
    for index, scores_A in zip(
        indices, _score_records(gallery, snapshot, records, indices), strict=True
    ):
        if records[index].digest in digests:
            continue
        row = len(snapshot) + index
        scores_A[~is_stored_A | (labels_A == labels_A[row])] = -np.inf
        score = scores_A.max().item()
        is_conflict = score >= max(threshold, conflict_threshold) and not forced[index]
        if score >= threshold:
            resemblances[index] = Resemblance(names[scores_A.argmax()], score, is_conflict)
        if not is_conflict:
            is_stored_A[row] = True
            digests.add(records[index].digest)
    return resemblances


def _score_records(
    gallery: ModelGallery,
    snapshot: GallerySnapshot,
    records: Sequence[ReferenceRecord],
    indices: list[int],
) -> Iterator[NDArray[Any]]:
    """Yield the (A,) scores of the record at each of `indices`."""
    fields = {key: np.stack([each.fields[key] for each in records]) for key in records[0].fields}
    new = gallery.get_templates(GallerySnapshot(fields=fields))
    parts = [gallery.get_templates(snapshot), new] if len(snapshot) else [new]
    for start in range(0, len(indices), PROBE_BATCH_SIZE):
        probes = new[indices[start : start + PROBE_BATCH_SIZE]]
        yield from np.hstack([gallery.model.scorer.score(probes, part) for part in parts])
