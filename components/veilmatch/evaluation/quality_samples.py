"""Encodes calibration crops under random conditions, to which a quality model is then fitted.

Axes: C conditions, S the images of one condition's group.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from veilmatch.core.batch import BatchAccumulator, to_numpy
from veilmatch.core.crop import CropBatch
from veilmatch.core.protocols import Encoder
from veilmatch.core.template import Template
from veilmatch.data.selection import RowIndices, group_rows_by_identity
from veilmatch.data.shards import CropStore
from veilmatch.evaluation.random_conditions import apply_random_condition
from veilmatch.io.progress import track_progress
from veilmatch.preprocess.modality import Modality

IDENTITIES_PER_GROUP = 6
GROUPS_PER_SELECTION = 3  # groups with the same images give genuine pairs with unlike defects
MAX_SOURCE_IMAGES = 2500


@dataclass(frozen=True, eq=False)
class QualitySamples:
    clean: Template
    labels: NDArray[np.intp]  # the identity of each clean template
    degraded: Template  # C × S rows, grouped by condition
    sources_CS: RowIndices  # the row of `clean` that each was made from
    occluded_fractions_C: NDArray[np.float32]
    has_foreign_pixels_C: NDArray[np.bool_]  # whether a part of another subject was pasted in


def encode_quality_samples(
    encoder: Encoder[Template],
    store: CropStore,
    rows: RowIndices,
    clean: Template,
    modality: Modality,
    condition_count: int,
) -> QualitySamples:
    """`clean` has the templates of `rows`."""
    groups = group_rows_by_identity(store.identities[rows], np.arange(len(rows)))
    # Identities with several images come first, because they give genuine pairs.
    groups.sort(key=lambda group: len(group) < 2)
    groups = [group[:3] for group in groups]
    groups = groups[: np.searchsorted(np.cumsum([*map(len, groups)]), MAX_SOURCE_IMAGES, "right")]
    selected = np.sort(np.concatenate(groups))
    crops = store.read(rows[selected])
    rng, sources, fractions, foreign = np.random.default_rng(0), [], [], []
    group_size = 2 * IDENTITIES_PER_GROUP
    degraded = BatchAccumulator[Template](condition_count * group_size)
    for condition in track_progress(range(condition_count), "Random conditions"):
        if condition % GROUPS_PER_SELECTION == 0:
            examples, indices = _select_images(groups, group_size // 2, rng)
        example = crops.pixels[selected.searchsorted(rng.choice(examples))]
        batch = crops[selected.searchsorted(indices)]
        result = apply_random_condition(batch.pixels, example, modality, rng)
        degraded.add(encoder.encode(CropBatch(result.pixels_BHWC, batch.valid)).map(to_numpy))
        sources.append(indices)
        fractions.append(result.occluded_fraction)
        foreign.append(result.has_foreign_pixels)
    labels = np.unique(store.identities[rows], return_inverse=True)[1]
    return QualitySamples(
        clean, labels, degraded.batch, np.stack(sources), np.float32(fractions), np.array(foreign)
    )


def _select_images(
    groups: list[RowIndices], identity_count: int, rng: Generator
) -> tuple[RowIndices, RowIndices]:
    """Return the images of other identities, and two of each of `identity_count` identities."""
    weights = np.array([1 + 3 * (len(group) > 1) for group in groups])
    chosen = rng.choice(len(groups), identity_count, replace=False, p=weights / weights.sum())
    indices = np.concatenate([np.resize(rng.permutation(groups[index]), 2) for index in chosen])
    indices[-1] = indices[-2]  # like two frames of a video
    return np.concatenate([g for index, g in enumerate(groups) if index not in chosen]), indices
