import os
import pickle

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import factories
from veilmatch.core.crop import Crop, CropBatch
from veilmatch.data.shards import (
    CropStore,
    FeatureStore,
    build_crop_table,
    build_feature_table,
    write_crops,
    write_features,
)
from veilmatch.errors import DataError, NoSubjectFound


class RecordingPath:
    def __init__(self, path, accessed):
        self.path, self.accessed = path, accessed

    def __fspath__(self):
        self.accessed.add(self.path.name)
        return os.fspath(self.path)


def test_feature_store_returns_rows_in_requested_order(tmp_path):
    values = np.random.default_rng(0).random((20, 3), np.float32)
    for index, part in enumerate(np.split(values, [7, 8])):
        write_features(build_feature_table(part), tmp_path / f"{index}.parquet")
    store = pickle.loads(pickle.dumps(FeatureStore.open(tmp_path)))
    for rows in (np.random.default_rng(0).integers(20, size=50), np.arange(0)):
        assert_array_equal(store[rows], values[rows], strict=True)


def test_relocated_store_resolves_only_the_shards_that_it_reads(tmp_path):
    store, accessed = factories.create_store(tmp_path), set()
    relocated = store.relocate(lambda files: [RecordingPath(file, accessed) for file in files])
    assert len(store.files) > 1
    assert relocated.identities.tolist() == store.identities.tolist()
    assert not accessed
    assert_array_equal(relocated.read([len(store) - 1]).pixels, store.read([len(store) - 1]).pixels)
    assert accessed == {store.files[-1].name}


def create_crops(count, shape, unusable):
    """Return random crops, and their table, in which the rows `unusable` have none."""
    rng = np.random.default_rng(0)
    crops = [
        Crop(rng.integers(256, size=shape, dtype=np.uint8), rng.random(shape[:2]) > 0.3, (0,) * 4)
        for _ in range(count)
    ]
    entries = [dict.fromkeys(("key", "identity", "subject"), str(row)) for row in range(count)]
    results = [NoSubjectFound("", "") if n in unusable else each for n, each in enumerate(crops)]
    return crops, build_crop_table(entries, results)


def assert_reads_crops(store, crops):
    rows = np.random.default_rng(0).permutation(np.flatnonzero(store.usable).repeat(2))
    actual, expected = store.read(rows), CropBatch.stack([crops[row] for row in rows])
    assert_array_equal(actual.pixels, expected.pixels, strict=True)
    assert_array_equal(actual.valid, expected.valid, strict=True)


# The first spans several row groups, and the second would span several default-sized pages.
@pytest.mark.parametrize(("count", "shape"), [(1100, (5, 7, 1)), (40, (160, 160, 3))])
def test_crop_store_returns_written_crops_in_requested_order(tmp_path, count, shape):
    crops, table = create_crops(count, shape, unusable={0, 1, 2, 9, 513, count - 1})
    for index, rows in enumerate([slice(2), slice(2, 6), slice(6, None)]):
        write_crops(table[rows], tmp_path / f"{index}.parquet")
    store = pickle.loads(pickle.dumps(CropStore.open(tmp_path)))
    assert_reads_crops(store, crops)
    with pytest.raises(ValueError, match=r"rows \[9\] have no usable crop"):
        store.read([3, 9])


@pytest.mark.parametrize("channels", [1, 3])
def test_crop_store_reads_png_shards(tmp_path, channels):
    crops, table = create_crops(45, (6, 9, channels), unusable={3})
    table = table.drop_columns(["shape", "pixels", "valid"])
    for name in ("pixels", "valid"):
        images = [np.atleast_3d(getattr(crop, name)).astype(np.uint8)[..., ::-1] for crop in crops]
        files = [cv2.imencode(".png", image.copy())[1].tobytes() for image in images]
        table = table.append_column(name, pa.array(files))
    pq.write_table(table[:19], tmp_path / "0.parquet", 8)
    pq.write_table(table[19:], tmp_path / "1.parquet", 8)
    assert_reads_crops(CropStore.open(tmp_path), crops)


@pytest.mark.parametrize("change", ["truncate", "compress"])
def test_changed_shard_raises_data_error(tmp_path, change):
    crop, file = Crop(np.zeros((9, 9, 3), np.uint8), np.ones((9, 9), bool), ()), tmp_path / "a"
    write_crops(build_crop_table([{"key": "", "identity": "", "subject": ""}], [crop]), file)
    if change == "compress":
        pq.write_table(pq.read_table(file), file, compression="zstd")
    store = CropStore([file])
    if change == "truncate":
        os.truncate(file, store.byte_offsets[0, 0] + 10)
    with pytest.raises(DataError, match=f"{file}: there is no crop"):
        store.read([0])
