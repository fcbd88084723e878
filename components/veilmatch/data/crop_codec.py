"""The storage of a crop in a shard's row, and its retrieval by byte offset.

Pixels are uncompressed, because decoding takes over ten times as long as reading. Each column of
a row group is one plain-encoded Parquet page, which ends with its non-null values, each after a
4-byte length. A crop can therefore be read without the rest of its row group.
"""

import hashlib
import math
import os
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from veilmatch.core.crop import Crop, CropBatch
from veilmatch.errors import DataError

type CropShape = tuple[int, ...]  # height, width, channels

VALUE_COLUMNS = ["pixels", "valid"]
ROW_GROUP_SIZE = 512
MAX_PAGE_BYTES = 2**31 - 1
LENGTH_BYTES = 4


def encode_crop(crop: Crop) -> dict[str, Any]:
    pixels = crop.pixels.tobytes()
    return {
        "sha256": hashlib.sha256(pixels).hexdigest(),
        "shape": crop.pixels.shape,
        "pixels": pixels,
        "valid": np.packbits(crop.valid).tobytes(),
    }


def write_plain_pages(table: pa.Table, file: Path) -> None:
    pq.write_table(
        table,
        file,
        ROW_GROUP_SIZE,
        compression="none",
        use_dictionary=False,
        write_statistics=False,
        data_page_size=MAX_PAGE_BYTES,
    )


def locate_crops(
    shard: pq.ParquetFile, usable: NDArray[np.bool_], shape: CropShape
) -> NDArray[np.int64]:
    """Return the (rows, 2) byte offsets of each usable row's `VALUE_COLUMNS`."""
    columns = [shard.schema.names.index(name) for name in VALUE_COLUMNS]
    strides = np.add(_get_value_sizes(shape), LENGTH_BYTES)
    offsets, start = np.zeros((len(usable), len(columns)), np.int64), 0
    for group in map(shard.metadata.row_group, range(shard.num_row_groups)):
        rows = slice(start, start := start + group.num_rows)
        chunks = map(group.column, columns)
        ends = [chunk.data_page_offset + chunk.total_compressed_size for chunk in chunks]
        remaining_counts = usable[rows][::-1].cumsum()[::-1]
        offsets[rows] = ends - remaining_counts[:, None] * strides
    return offsets


class CropBuffer:
    """The memory of a batch, into which crops are read without an intermediate copy."""

    def __init__(self, crop_count: int, shape: CropShape) -> None:
        self.shape = shape
        # Arrow's pool reuses large blocks, whose page faults would cost as much as reading them.
        self.columns = [
            np.ndarray((crop_count, size), np.uint8, pa.allocate_buffer(crop_count * size))
            for size in _get_value_sizes(shape)
        ]

    def read_crops(self, path: str, indices: list[int], offsets: NDArray[np.int64]) -> None:
        """Read the crops at `offsets` of `path` into `indices`. Raises DataError if corrupt."""
        length = memoryview(bytearray(LENGTH_BYTES))
        with Path(path).open("rb", buffering=0) as stream:
            for column, column_offsets in zip(self.columns, offsets.T.tolist(), strict=True):
                size = column.shape[1]
                for index, offset in zip(indices, column_offsets, strict=True):
                    buffers = [length, column[index].data]
                    byte_count = os.preadv(stream.fileno(), buffers, max(0, offset))
                    if (
                        byte_count - LENGTH_BYTES != size
                        or int.from_bytes(length, "little") != size
                    ):
                        raise DataError(
                            f"{path}: there is no crop of shape {self.shape} at byte {offset}, so "
                            "the shard is corrupt or was rewritten. Run `dvc repro preprocess`."
                        )

    def to_batch(self) -> CropBatch:
        (pixels, bits), (height, width, _) = self.columns, self.shape
        valid = np.unpackbits(bits, axis=1, count=height * width).view(bool)
        return CropBatch(pixels.reshape(-1, *self.shape), valid.reshape(-1, height, width))


def read_png_crops(path: str, rows: NDArray[np.intp]) -> CropBatch:
    """Read `rows` of a shard that has no `shape` column, whose `VALUE_COLUMNS` are PNG files."""
    with pq.ParquetFile(path) as shard:
        group_size = shard.metadata.row_group(0).num_rows
        groups, positions = np.unique(rows // group_size, return_inverse=True)
        table = shard.read_row_groups(groups.tolist(), VALUE_COLUMNS, use_threads=False)
    indices = (positions * group_size + rows % group_size).tolist()
    pixels, valid = (
        np.stack([_decode_png(table[name][index].as_py()) for index in indices])
        for name in VALUE_COLUMNS
    )
    return CropBatch(pixels, valid[..., 0] > 0)


def _decode_png(png: bytes) -> NDArray[np.uint8]:
    pixels = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_UNCHANGED)
    return np.atleast_3d(np.asarray(pixels, np.uint8))[..., ::-1]


def _get_value_sizes(shape: CropShape) -> tuple[int, int]:
    return math.prod(shape), -(-shape[0] * shape[1] // 8)
