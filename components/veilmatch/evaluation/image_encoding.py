"""Encodes the image files of a manifest in one pass, without storing their crops."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import batched

import numpy as np
import pyarrow as pa

from veilmatch.core.crop import Crop, CropBatch
from veilmatch.core.protocols import ScoringEncoder
from veilmatch.data.crop_shards import iter_crops
from veilmatch.data.selection import RowIndices
from veilmatch.data.shards import LABELS, CropLabels
from veilmatch.errors import UnusablePhoto
from veilmatch.evaluation.occlusion import Occlusion
from veilmatch.evaluation.scoring import EncodedSet, encode_batches
from veilmatch.io.progress import track_progress
from veilmatch.preprocess.crop import CropFinder


class ImageSet:
    """Rows of a manifest. `encode` records which of them are unusable, and why."""

    def __init__(self, images: pa.Table, cropper: CropFinder) -> None:
        self.images, self.cropper = images, cropper
        keys, identities, subjects = (images[name].to_numpy() for name in LABELS)
        self.labels = CropLabels(keys, identities, subjects, usable=np.ones(len(images), bool))
        self.failure_counts: Counter[str] = Counter()

    def encode(
        self,
        encoders: Mapping[str, ScoringEncoder],
        rows: RowIndices,
        occlusions: Collection[Occlusion],
    ) -> dict[Occlusion, dict[str, EncodedSet]]:
        """Encode the usable `rows` under each occlusion. Raises DataError if there are none."""
        batch_size = min(encoder.batch_size for encoder in encoders.values())
        batches = (
            (np.array([row for row, _ in batch]), CropBatch.stack([crop for _, crop in batch]))
            for batch in batched(self._iter_crops(set(rows.tolist())), batch_size, strict=False)
        )
        crop_spec = self.cropper.crop_spec
        return encode_batches(encoders, batches, self.labels, len(rows), crop_spec, occlusions)

    def _iter_crops(self, rows: set[int]) -> Iterator[tuple[int, Crop]]:
        crops = iter_crops(self.images.to_pylist(), self.cropper)
        for row, crop in enumerate(track_progress(crops, "Images", len(self.images))):
            if isinstance(crop, UnusablePhoto):
                self.labels.usable[row] = False
                self.failure_counts[crop.code] += 1
            elif row in rows:
                yield row, crop
