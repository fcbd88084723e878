"""Encodes stored crops, and scores listed pairs and all impostor pairs."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from veilmatch.core.batch import ArrayBatch, BatchAccumulator, to_numpy
from veilmatch.core.crop import CropBatch, CropSpec
from veilmatch.core.protocols import PairScorer, ScoringEncoder
from veilmatch.data.selection import RowIndices
from veilmatch.data.shards import CropLabels, CropStore
from veilmatch.errors import DataError
from veilmatch.evaluation.occlusion import CLEAN, Occlusion
from veilmatch.io.progress import track_progress

type Scores = NDArray[np.float32]

PAIR_BLOCK_SIZE = 16  # listed pairs are scored as the diagonals of square blocks
ROW_BLOCK_SIZE = 256


class ScoredPairs(NamedTuple):
    pairs: NDArray[np.intp]  # (pairs, 2): reference row and probe row
    scores: Scores
    is_genuine: bool


@dataclass(frozen=True, eq=False)
class EncodedSet:
    """One method's templates of a subset of a store's rows. The other rows score -inf."""

    scorer: PairScorer
    templates: ArrayBatch
    indices: NDArray[np.intp]  # for each row of the store, its index in `templates`, or -1

    def __getitem__(self, rows: RowIndices) -> Any:
        return self.templates[self.indices[rows].clip(min=0)]

    def merge(self, other: EncodedSet) -> EncodedSet:
        """Return the union with `other`, which comes from the same method."""
        indices = np.where(other.indices < 0, self.indices, other.indices + len(self.templates))
        return EncodedSet(
            self.scorer, self.templates.join([self.templates, other.templates]), indices
        )

    def score_rows(
        self, rows: RowIndices, references: EncodedSet, reference_rows: RowIndices
    ) -> Scores:
        """Return the (rows, reference_rows) scores, with this set as the probes."""
        scores = to_numpy(self.scorer.score(self[rows], references[reference_rows]))
        scores[self.indices[rows] < 0] = -np.inf
        scores[:, references.indices[reference_rows] < 0] = -np.inf
        return scores


def encode_crops(
    encoders: Mapping[str, ScoringEncoder],
    store: CropStore,
    rows: RowIndices,
    crop_spec: CropSpec,
    occlusion: Occlusion = CLEAN,
) -> dict[str, EncodedSet]:
    """Encode the usable `rows` with each encoder. Raises DataError if there are none."""
    rows = np.unique(rows[store.usable[rows]])
    batch_size = min(encoder.batch_size for encoder in encoders.values())
    description = f"Encoding {occlusion.name}"
    batches = track_progress(
        store.iter_batches(rows, batch_size), description, -(-len(rows) // batch_size)
    )
    return encode_batches(encoders, batches, store, len(rows), crop_spec, [occlusion])[occlusion]


def encode_batches(
    encoders: Mapping[str, ScoringEncoder],
    batches: Iterable[tuple[RowIndices, CropBatch]],
    labels: CropLabels,
    max_row_count: int,
    crop_spec: CropSpec,
    occlusions: Collection[Occlusion],
) -> dict[Occlusion, dict[str, EncodedSet]]:
    """Encode each batch under each occlusion, in one pass. Raises DataError if there is none."""
    accumulators = {
        occlusion: {name: BatchAccumulator[ArrayBatch](max_row_count) for name in encoders}
        for occlusion in occlusions
    }
    indices, row_count = np.full(len(labels), -1, np.intp), 0
    for rows, crops in batches:
        indices[rows] = np.arange(row_count, row_count := row_count + len(rows))
        for occlusion in occlusions:
            occluded = occlusion.apply(crops, labels.keys[rows].tolist(), crop_spec)
            for name, encoder in encoders.items():
                accumulators[occlusion][name].add(encoder.encode(occluded))
    if not row_count:
        raise DataError(f"No image has a usable {crop_spec.subject}.")
    return {
        occlusion: {
            name: EncodedSet(encoders[name], each[name].batch, indices) for name in encoders
        }
        for occlusion, each in accumulators.items()
    }


def score_pairs(references: EncodedSet, probes: EncodedSet, pairs: NDArray[np.intp]) -> Scores:
    """Return one score for each (reference row, probe row) of `pairs`."""
    blocks = (
        pairs[start : start + PAIR_BLOCK_SIZE] for start in range(0, len(pairs), PAIR_BLOCK_SIZE)
    )
    diagonals = [
        probes.score_rows(block[:, 1], references, block[:, 0]).diagonal() for block in blocks
    ]
    return np.concatenate([np.empty(0, np.float32), *diagonals])


def _iter_pair_masks(labels: NDArray[Any], same: bool) -> Iterator[tuple[int, NDArray[np.bool_]]]:
    """Yield each block's start, and its mask of earlier rows whose label equality is `same`."""
    codes = np.unique(labels, return_inverse=True)[1]
    for start in range(0, len(codes), ROW_BLOCK_SIZE):
        end = start + ROW_BLOCK_SIZE
        yield start, np.tril((codes[start:end, None] == codes[:end]) == same, start - 1)


def list_pairs(labels: NDArray[Any], rows: RowIndices, *, same: bool) -> NDArray[np.intp]:
    """Return the (pairs, 2) pairs of `rows` whose label equality is `same`, by later row."""
    parts = [np.empty((0, 2), np.intp)]
    for start, mask in _iter_pair_masks(labels[rows], same):
        parts.append(_select_pairs(rows, start, mask))
    return np.concatenate(parts)


def _select_pairs(rows: RowIndices, start: int, mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    end = mask.shape[1]
    sides = np.broadcast_arrays(rows[:end], rows[start:end, None])
    return np.column_stack([side[mask] for side in sides])


def iter_impostor_blocks(
    references: EncodedSet, probes: EncodedSet, labels: CropLabels, rows: RowIndices
) -> Iterator[ScoredPairs]:
    """Yield `list_pairs(labels.identities, rows, same=False)` with scores, in blocks, in order."""
    for start, mask in _iter_pair_masks(labels.identities[rows], same=False):
        end = start + ROW_BLOCK_SIZE
        scores = probes.score_rows(rows[start:end], references, rows[:end])[mask]
        yield ScoredPairs(_select_pairs(rows, start, mask), scores, is_genuine=False)


def score_impostors(
    references: EncodedSet, probes: EncodedSet, labels: CropLabels, rows: RowIndices
) -> Scores:
    """Return the concatenated scores of `iter_impostor_blocks`."""
    blocks = iter_impostor_blocks(references, probes, labels, rows)
    return np.concatenate([block.scores for block in blocks])
