"""Shards of random crops, for benchmarks whose time does not depend on the pixels."""

from pathlib import Path

import numpy as np

from veilmatch.core.crop import Crop, CropSpec
from veilmatch.data.shards import LABELS, CropStore, build_crop_table, write_crops

SHARD_SIZE = 224  # the mean of the `preprocess` stage


def create_synthetic_store(
    directory: Path, crop_spec: CropSpec, identity_count: int, images_per_identity: int
) -> CropStore:
    rng, size = np.random.default_rng(0), (crop_spec.height, crop_spec.width)
    pixels = rng.integers(256, size=(SHARD_SIZE, *size, crop_spec.channels), dtype=np.uint8)
    crops = [Crop(each, np.ones(size, bool), (0, 0, 1, 1)) for each in pixels]
    rows = range(identity_count * images_per_identity)
    for start in rows[::SHARD_SIZE]:
        names = (str(row // images_per_identity) for row in rows[start : start + SHARD_SIZE])
        entries = [dict.fromkeys(LABELS, name) for name in names]
        table = build_crop_table(entries, crops[: len(entries)])
        write_crops(table, directory / f"{start:09}.parquet")
    return CropStore.open(directory)
