"""MXNet's RecordIO, in which InsightFace ships datasets: a .rec file and its .idx."""

import struct
from array import array
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from veilmatch.data.pair_bin import is_pair_bin, read_pair_bin
from veilmatch.errors import DataError
from veilmatch.io.text import read_lines

MAGIC = struct.pack("<I", 0xCED7230A)
PART_HEADER = struct.Struct("<4sI")  # magic number; 3-bit continuation flag and 29-bit length
WHOLE, FIRST, MIDDLE, LAST = range(4)
RECORD_HEADER = struct.Struct("<IfQQ")  # label count; the label if that is 0; two ids


@dataclass(frozen=True)
class Record:
    labels: tuple[float, ...]
    image: bytes


class CorruptRecordError(ValueError):
    """A record is invalid. The message is a predicate, such as "is shorter than its header"."""


class RecordIndex(Mapping[int, int]):
    """Maps sorted record numbers to byte offsets, in a tenth of the memory of a dict."""

    def __init__(self, numbers: NDArray[np.int64], offsets: NDArray[np.int64]) -> None:
        self.numbers, self.offsets = numbers, offsets

    def __getitem__(self, number: int) -> int:
        index = self.numbers.searchsorted(number)
        if index == len(self) or self.numbers[index] != number:
            raise KeyError(number)
        return int(self.offsets[index])

    def __iter__(self) -> Iterator[int]:
        return map(int, self.numbers)

    def __len__(self) -> int:
        return len(self.numbers)


def read_index(file: Path) -> RecordIndex:
    """Read an .idx file. Raises `DataError` for an invalid line or a repeated record number."""
    values = array("q")
    for line, text in enumerate(read_lines(file), 1):
        if not (fields := text.split()):
            continue
        if len(fields) != 2 or not all(field.isdecimal() and len(field) < 19 for field in fields):
            raise DataError(
                f"{file}, line {line}: expected a record's number and its offset. "
                "Copy or download the dataset again."
            )
        values.extend((int(fields[0]), int(fields[1]), line))
    rows = np.asarray(values, np.int64).reshape(-1, 3)
    order = np.argsort(rows[:, 0], kind="stable")
    numbers = rows[order, 0]
    if len(repeated := order[1:][numbers[1:] == numbers[:-1]]):
        number, _, line = rows[repeated.min()].tolist()
        raise DataError(
            f"{file}, line {line}: record {number} is listed twice. "
            "Copy or download the dataset again."
        )
    return RecordIndex(numbers, rows[order, 1])


def read_record(stream: BinaryIO, offset: int) -> Record:
    """Read the record at byte `offset`, and leave `stream` at its end."""
    stream.seek(offset)
    # The writer splits a record wherever it contains the magic number, and omits it.
    flag, payload = _read_part(stream, WHOLE, FIRST)
    parts = [payload]
    while flag not in (WHOLE, LAST):
        flag, payload = _read_part(stream, MIDDLE, LAST)
        parts.append(payload)
    content = MAGIC.join(parts)
    try:
        count, label, _, _ = RECORD_HEADER.unpack_from(content)
        labels = struct.unpack_from(f"<{count}f", content, RECORD_HEADER.size) or (label,)
    except struct.error:
        raise CorruptRecordError("is shorter than its header") from None
    return Record(labels, content[RECORD_HEADER.size + 4 * count :])


def read_image_record(file: Path, offset: int) -> bytes:
    """Return the encoded image of the record at byte `offset` of `file`.

    The offset of an image in a .bin test set is its index.
    """
    if is_pair_bin(file):
        if offset >= len(images := read_pair_bin(file).images):
            raise CorruptRecordError("runs past the end of the file")
        return images[offset]
    with file.open("rb") as stream:
        return read_record(stream, offset).image


def _read_part(stream: BinaryIO, *expected: int) -> tuple[int, bytes]:
    magic, field = PART_HEADER.unpack(_read_exactly(stream, PART_HEADER.size))
    flag, length = divmod(field, 2**29)
    if magic != MAGIC or flag not in expected:
        raise CorruptRecordError("does not start where the .idx file says")
    return flag, _read_exactly(stream, length + -length % 4)[:length]


def _read_exactly(stream: BinaryIO, size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise CorruptRecordError("runs past the end of the file")
    return data
