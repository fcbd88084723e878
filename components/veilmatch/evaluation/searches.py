"""Open-set searches by a method's own scores, as in `identify`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from veilmatch.errors import UnsupportedRate
from veilmatch.evaluation.open_set import (
    IMPOSTOR,
    GallerySplit,
    Identities,
    SearchResults,
    sample_galleries,
)
from veilmatch.evaluation.scoring import EncodedSet
from veilmatch.matching.thresholds import ThresholdTable
from veilmatch.openset.settings import OpenSetSettings

PROBE_BLOCK_SIZE = 1024


def sample_validation_galleries(
    identities: Identities, usable: ArrayLike, repeats: int
) -> list[GallerySplit]:
    """Return splits of the largest feasible size among 20, 5 and 2, or an empty list."""
    settings = OpenSetSettings(gallery_sizes=(20, 5, 2), repeats=repeats, max_photos=10)
    galleries = sample_galleries(identities, usable, settings, seed=0).values()
    return next((splits for splits in galleries if not isinstance(splits, str)), [])


def search_templates(
    references: EncodedSet, probes: EncodedSet, split: GallerySplit
) -> SearchResults:
    """Search `split`, scoring each subject by its best reference."""
    best, indices = np.empty(len(split.probes), np.float32), np.empty(len(split.probes), np.intp)
    for start in range(0, len(split.probes), PROBE_BLOCK_SIZE):
        block = slice(start, start + PROBE_BLOCK_SIZE)
        scores = probes.score_rows(split.probes[block], references, split.enrolled)
        best[block], indices[block] = scores.max(1), scores.argmax(1)
    return SearchResults(best, np.where(best > -np.inf, split.enrolled_labels[indices], IMPOSTOR))


def measure_default_rates(
    splits: Sequence[GallerySplit], results: Sequence[SearchResults], calibration: ThresholdTable
) -> dict[str, Any]:
    """Return the mean target FPIR, observed FPIR and TPIR at `identify`'s default threshold."""
    keys, rates = ("stated_fpir", "fpir", "tpir"), []
    for split, result in zip(splits, results, strict=True):
        try:
            threshold = calibration.get_search_threshold(len(split.enrolled))
        except UnsupportedRate as error:
            return dict.fromkeys(keys) | {"reason": str(error)}
        is_accepted, is_mated = result.best_score >= threshold.score, split.probe_labels != IMPOSTOR
        is_identified = is_accepted & (result.best_person == split.probe_labels)
        rates.append(
            (threshold.rate, is_accepted[~is_mated].mean(), is_identified[is_mated].mean())
        )
    return dict(zip(keys, np.mean(rates, axis=0).tolist(), strict=True))
