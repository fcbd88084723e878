"""Detection of aligned crops that come from the same image, even if re-encoded or resized.

Axes: N crops, T test crops, D signature values.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from veilmatch.data.shards import CropStore, File

THUMBNAIL_SIZE, FREQUENCY_COUNT = 32, 16
MIN_SIMILARITY = 0.9
DECODE_BATCH_SIZE, TEST_BLOCK_SIZE = 64, 4096
# All aligned crops share their low frequencies. This weighting flattens the spectrum.
FREQUENCY_WEIGHTS = np.hypot(*np.indices((FREQUENCY_COUNT, FREQUENCY_COUNT), np.float32))


class Signatures(NamedTuple):
    keys: list[str]
    vectors_ND: NDArray[np.float16]  # L2-normalized, or zero for a uniform crop


class Match(NamedTuple):
    similarity: float
    key: str


def compute_signature(pixels_HWC: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Return the weighted low-frequency DCT, which is invariant to brightness and contrast."""
    gray_HW = pixels_HWC.mean(2, dtype=np.float32)
    thumbnail = cv2.resize(gray_HW, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)
    vector_D = (cv2.dct(thumbnail)[:FREQUENCY_COUNT, :FREQUENCY_COUNT] * FREQUENCY_WEIGHTS).ravel()
    norm = np.linalg.norm(vector_D)
    return vector_D / norm if norm > 1 else np.zeros_like(vector_D)


def read_signatures(files: Sequence[File]) -> Signatures:
    """Return the signatures of the usable crops in the shards `files`."""
    store = CropStore([Path(file) for file in files])
    rows = np.flatnonzero(store.usable)
    vectors = (
        compute_signature(pixels)
        for _, batch in store.iter_batches(rows, DECODE_BATCH_SIZE)
        for pixels in batch.pixels
    )
    dtype = np.dtype((np.float16, FREQUENCY_WEIGHTS.size))
    return Signatures(store.keys[rows].tolist(), np.fromiter(vectors, dtype, len(rows)))


def find_matches(test_vectors_TD: NDArray[np.float16], files: Sequence[File]) -> dict[int, Match]:
    """Return, by test index, the most similar crop in `files` if it reaches `MIN_SIMILARITY`."""
    keys, vectors_ND = read_signatures(files)
    matches, transposed_DN = {}, vectors_ND.astype(np.float32).T
    for start in range(0, len(test_vectors_TD) if keys else 0, TEST_BLOCK_SIZE):
        block_TD = test_vectors_TD[start : start + TEST_BLOCK_SIZE].astype(np.float32)
        similarities_TN = block_TD @ transposed_DN
        for row in np.flatnonzero(similarities_TN.max(1) >= MIN_SIMILARITY).tolist():
            column = similarities_TN[row].argmax()
            matches[start + row] = Match(
                min(1.0, float(similarities_TN[row, column])), keys[column]
            )
    return matches


def merge_matches(parts: Iterable[tuple[str, dict[int, Match]]]) -> dict[int, tuple[Match, str]]:
    """Return each test index's best match among (split, matches) `parts`, with its split."""
    best: dict[int, tuple[Match, str]] = {}
    for split, matches in parts:
        for index, match in matches.items():
            best[index] = max(best.get(index, (match, split)), (match, split))
    return best
