"""Conversion of a layout's entries into a table of images with splits and checksums."""

import hashlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from veilmatch.data.attributes import ATTRIBUTES_TYPE
from veilmatch.data.layouts.base import Entry
from veilmatch.data.recordio import read_image_record
from veilmatch.data.settings import SplitSettings
from veilmatch.data.splits import assign_splits
from veilmatch.data.tables import TEXT, build_table, iterate_rows, join_columns
from veilmatch.io.files import compute_sha256
from veilmatch.io.progress import track_progress
from veilmatch.io.text import escape_surrogates

MAX_FILE_BYTES = 1 << 30  # a whole file is held in memory and sent to a worker
ENTRY_SCHEMA = pa.schema(
    dict.fromkeys(("key", "file", "offset", "pick", "problem"), TEXT)
    | {"attributes": ATTRIBUTES_TYPE, "label_index": pa.int32()}
)
LABEL_SCHEMA = pa.schema(dict.fromkeys(("identity", "subject", "split"), TEXT))
CHECKSUM_SCHEMA = pa.schema({"sha256": TEXT, "problem": TEXT, "bytes": pa.int64()})


def build_image_table(
    entries: Iterable[Entry], splits: SplitSettings | None, *, has_test_dataset: bool = False
) -> pa.Table:
    """Return one row per entry. `split` is null if it is excluded, and "test" with no `splits`."""
    # One entry represents all with the same labels, so only one object per identity is retained.
    representatives: list[Entry] = []
    label_indices: dict[tuple[str | None, ...], int] = {}

    def generate_rows() -> Iterator[tuple[Any, ...]]:
        for entry in entries:
            labels = (entry.identity, entry.subject, entry.split, entry.eye)
            if (index := label_indices.setdefault(labels, len(label_indices))) == len(
                representatives
            ):
                representatives.append(entry)
            file = escape_surrogates(str(entry.path))
            problem = None if file == str(entry.path) else "its name is not valid UTF-8; rename it"
            offset, pick = (None if n is None else str(n) for n in (entry.offset, entry.pick))
            attributes = (*entry.attributes, ("eye", entry.eye)) if entry.eye else entry.attributes
            key = escape_surrogates(entry.key)
            yield key, file, offset, pick, problem, attributes or None, index

    images = build_table(generate_rows(), ENTRY_SCHEMA)
    names = [(entry.identity, entry.subject) for entry in representatives]
    if splits is None:
        split_by_name = dict.fromkeys(names, "test")
    else:
        assigned = assign_splits(representatives, splits, has_test_dataset=has_test_dataset)
        split_by_name = {(entry.identity, entry.subject): str(entry.split) for entry in assigned}
    rows = ((*map(escape_surrogates, name), split_by_name.get(name)) for name in names)
    labels = build_table(rows, LABEL_SCHEMA).take(images["label_index"])
    return join_columns(images.drop_columns("label_index"), labels)


def add_checksums(images: pa.Table) -> pa.Table:
    """Add the columns `sha256` and `bytes`, and set `problem` for unreadable files."""
    with ThreadPoolExecutor(4) as pool:
        batches = batched(iterate_rows(images, "file", "offset", "problem"), 32, strict=False)
        results = pool.map(lambda rows: [_hash_image(*row) for row in rows], batches, buffersize=8)
        rows = track_progress(chain.from_iterable(results), "checksums", len(images))
        return join_columns(images.drop_columns("problem"), build_table(rows, CHECKSUM_SCHEMA))


def _hash_image(
    file: str, offset: str | None, problem: str | None
) -> tuple[str | None, str | None, int | None]:
    """Return a row of `CHECKSUM_SCHEMA`."""
    if problem:
        return None, problem, None
    try:
        if offset is not None:
            content = read_image_record(Path(file), int(offset))
            return hashlib.sha256(content).hexdigest(), None, len(content)
        if (size := Path(file).stat().st_size) == 0:  # also pipes and devices, which could block
            return None, "the file is empty", None
        if size > MAX_FILE_BYTES:
            return None, f"the file is larger than the limit of {MAX_FILE_BYTES >> 30} GiB", None
        return compute_sha256(Path(file)), None, size
    except OSError as error:
        return None, f"the file cannot be read ({error.strerror})", None
