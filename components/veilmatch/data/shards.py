"""Parquet shards of aligned crops, and of pretrained features."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import ArrayLike, NDArray

from veilmatch.core.crop import Crop, CropBatch
from veilmatch.data.crop_codec import (
    CropBuffer,
    CropShape,
    encode_crop,
    locate_crops,
    read_png_crops,
    write_plain_pages,
)
from veilmatch.errors import UnusablePhoto

type File = os.PathLike[str]

MAX_CACHED_FEATURE_SHARDS = 64
LABELS = ("key", "identity", "subject")
CROP_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in LABELS),
        ("usable", pa.bool_()),
        ("code", pa.string()),  # the failure code of an unusable image
        ("reason", pa.string()),
        ("sha256", pa.string()),  # of the pixels
        ("shape", pa.list_(pa.field("element", pa.int32()))),  # the name that Parquet reads back
        ("pixels", pa.binary()),  # uint8, in row-major order
        ("valid", pa.binary()),  # one bit per pixel
    ]
)


def build_crop_table(
    entries: Sequence[Mapping[str, Any]], crops: Sequence[Crop | UnusablePhoto]
) -> pa.Table:
    """Return one row per entry. An unusable image keeps its row, so it counts as a failure."""
    rows = [
        {name: entry[name] for name in LABELS} | _encode_row(crop)
        for entry, crop in zip(entries, crops, strict=True)
    ]
    return pa.Table.from_pylist(rows, CROP_SCHEMA)


def _encode_row(crop: Crop | UnusablePhoto) -> dict[str, Any]:
    if isinstance(crop, UnusablePhoto):
        return {"usable": False, "code": crop.code, "reason": crop.reason}
    return {"usable": True} | encode_crop(crop)


def write_crops(table: pa.Table, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    write_plain_pages(table, file)


def list_shard_files(directory: Path) -> list[Path]:
    return sorted(directory.glob("*.parquet"))


class Shards:
    """Rows that are partitioned into files. Instances can be pickled, without their caches."""

    row_offsets: NDArray[np.intp]  # each file's first row, and then the total

    def __init__(self, files: Sequence[File]) -> None:
        self.files = list(files)
        self._reset_caches()

    @classmethod
    def open(cls, directory: Path) -> Self:
        return cls(list_shard_files(directory))

    def relocate(self, map_files: Callable[[Sequence[File]], Sequence[File]]) -> Self:
        """Return a copy that reads `map_files(files)`. Each path is resolved only when read."""
        relocated = copy(self)
        relocated.files = list(map_files(self.files))
        return relocated

    def __len__(self) -> int:
        return int(self.row_offsets[-1])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset_caches()

    def _reset_caches(self) -> None:
        """Create empty caches."""

    def _group_by_shard(self, rows: NDArray[np.intp]) -> Iterator[tuple[int, NDArray[np.intp]]]:
        """Yield each shard that has any of `rows`, with their indices in `rows`."""
        shards = np.searchsorted(self.row_offsets, rows, side="right") - 1
        order = np.argsort(shards, kind="stable")
        distinct_shards, starts = np.unique(shards[order], return_index=True)
        return zip(distinct_shards.tolist(), np.split(order, starts)[1:], strict=True)


@dataclass(eq=False, repr=False)
class CropLabels:
    """One entry for each image of a split, including those that have no usable crop."""

    keys: NDArray[np.object_]
    identities: NDArray[np.object_]
    subjects: NDArray[np.object_]
    usable: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.keys)


class CropStore(Shards, CropLabels):
    """The crops of one split. Labels are held in memory, and pixels are read on demand."""

    def __init__(self, files: Sequence[File]) -> None:
        super().__init__(files)
        columns, tables = [*LABELS, "usable"], []
        self.crop_shape: CropShape = ()  # empty for PNG shards, and if no row is usable
        byte_offsets = [np.empty((0, 2), np.int64)]
        for file in files:
            with pq.ParquetFile(file) as shard:
                tables.append(shard.read(columns, use_threads=False))
                byte_offsets.append(self._locate_crops(shard, tables[-1]["usable"].to_numpy()))
        index = pa.concat_tables(tables) if tables else CROP_SCHEMA.empty_table()
        self.keys, self.identities, self.subjects, self.usable = (
            index[name].to_numpy() for name in columns
        )
        self.row_offsets = np.cumsum([0, *map(len, tables)])
        self.byte_offsets = np.concatenate(byte_offsets)

    def read(self, rows: ArrayLike) -> CropBatch:
        """Return the crops of `rows`. Threads may share a store, and no pixels are cached."""
        rows = np.asarray(rows, np.intp)
        if not self.usable[rows].all():
            raise ValueError(f"rows {rows[~self.usable[rows]].tolist()} have no usable crop")
        if not self.crop_shape:
            return self._read_png_shards(rows)
        buffer = CropBuffer(len(rows), self.crop_shape)
        for shard, indices in self._group_by_shard(rows):
            path = os.fspath(self.files[shard])
            buffer.read_crops(path, indices.tolist(), self.byte_offsets[rows[indices]])
        return buffer.to_batch()

    def iter_batches(
        self, rows: NDArray[np.intp], batch_size: int
    ) -> Iterator[tuple[NDArray[np.intp], CropBatch]]:
        for start in range(0, len(rows), batch_size):
            yield rows[start : start + batch_size], self.read(rows[start : start + batch_size])

    def _locate_crops(self, shard: pq.ParquetFile, usable: NDArray[np.bool_]) -> NDArray[np.int64]:
        if not usable.any() or "shape" not in shard.schema_arrow.names:
            return np.zeros((len(usable), 2), np.int64)
        if not self.crop_shape:
            shapes = shard.read(["shape"], use_threads=False)["shape"]
            self.crop_shape = tuple(shapes[int(usable.argmax())].as_py())
        return locate_crops(shard, usable, self.crop_shape)

    def _read_png_shards(self, rows: NDArray[np.intp]) -> CropBatch:
        groups = dict(self._group_by_shard(rows))
        parts = [
            read_png_crops(os.fspath(self.files[shard]), rows[indices] - self.row_offsets[shard])
            for shard, indices in groups.items()
        ]
        return CropBatch.join(parts)[np.argsort(np.concatenate([*groups.values()]))]


def build_feature_table(features_RD: NDArray[np.float32]) -> pa.Table:
    values = pa.FixedSizeListArray.from_arrays(features_RD.ravel(), features_RD.shape[1])
    return pa.table({"feature": values})


def write_features(table: pa.Table, file: Path) -> None:
    pq.write_table(table, file, use_dictionary=False)


class FeatureStore(Shards):
    """The features of one split, in the row order of its crops. Unusable images have zeros."""

    def __init__(self, files: Sequence[File]) -> None:
        super().__init__(files)
        self.row_offsets = np.cumsum([0, *(pq.read_metadata(file).num_rows for file in files)])
        self.width: int = self._get_features(0).shape[1] if files else 0

    def __getitem__(self, rows: ArrayLike) -> NDArray[np.float32]:
        """Return (rows, width) features. Each shard is read once."""
        rows = np.asarray(rows, np.intp)
        features_RD = np.empty((len(rows), self.width), np.float32)
        for shard, indices in self._group_by_shard(rows):
            local_rows = rows[indices] - self.row_offsets[shard]
            features_RD[indices] = self._get_features(shard)[local_rows]
        return features_RD

    def _reset_caches(self) -> None:
        self._get_features = lru_cache(MAX_CACHED_FEATURE_SHARDS)(self._read_features)

    def _read_features(self, shard: int) -> NDArray[np.float32]:
        table = pq.ParquetFile(os.fspath(self.files[shard])).read(["feature"], use_threads=False)
        return table["feature"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
