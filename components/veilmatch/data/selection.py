"""Grouping and seeded sampling of manifest rows."""

from collections.abc import Container

import numpy as np
from numpy.typing import NDArray

type RowIndices = NDArray[np.intp]


def group_rows_by_identity(identities: NDArray[np.object_], rows: RowIndices) -> list[RowIndices]:
    """Group `rows` by their value in `identities`, in order of first occurrence."""
    indices: dict[str, int] = {}
    labels = np.fromiter(
        (indices.setdefault(name, len(indices)) for name in identities[rows]), np.intp, len(rows)
    )
    grouped = rows[np.argsort(labels, kind="stable")].astype(np.intp, copy=False)
    return np.split(grouped, np.bincount(labels).cumsum())[:-1]


def index_rows_by_key(keys: NDArray[np.object_], selected_keys: Container[str]) -> dict[str, int]:
    return {key: row for row, key in enumerate(keys) if key in selected_keys}


def sample_images(
    identities: NDArray[np.object_],
    rows: RowIndices,
    *,
    total: int,
    per_identity: int,
    min_images: int = 1,
    seed: int = 0,
) -> RowIndices:
    """Return at most `total` of `rows`, sorted, with at most `per_identity` of each identity.

    Identities with fewer than `min_images` rows are not sampled.
    """
    rng = np.random.default_rng(seed)
    groups = [
        group for group in group_rows_by_identity(identities, rows) if len(group) >= min_images
    ]
    order = rng.permutation(len(groups))[:total]  # each group contributes at least one row
    samples = [rng.permutation(groups[index])[:per_identity] for index in order]
    return np.sort(np.concatenate([rows[:0], *samples])[:total])
