"""Builds shards in parallel, and computes only the rows that no earlier run has cached.

A row's id covers everything that its values depend on, apart from the recipe. For each shard, the
storage holds the file and a record: its SHA-256, its MD5 (DVC's name for it) and its row ids.
"""

import hashlib
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from veilmatch.errors import DataError
from veilmatch.io.files import compute_sha256
from veilmatch_pipelines.execution.parallel import run_jobs
from veilmatch_pipelines.execution.resources import Resources
from veilmatch_pipelines.storage.base import (
    FILES_DIRECTORY,
    SHARDS_DIRECTORY,
    Storage,
    StoredFile,
    hash_values,
    map_concurrently,
)

MAX_SHARDS_WITHOUT_RAY = 8

type CachedRows = dict[StoredFile, list[tuple[int, int]]]  # (row in the new shard, row in the file)


@dataclass(frozen=True, eq=False)
class ShardRequest:
    target: Path
    labels: pa.Table  # columns that are written unchanged
    ids: list[str]
    inputs: Callable[[list[int]], Any]  # returns the argument of `compute_rows` for these rows


@dataclass(frozen=True, eq=False)
class _ShardTask:
    record_name: str
    labels: pa.Table
    ids: list[str]
    cached_rows: CachedRows
    missing_rows: list[int]
    inputs: Any


class ShardCache:
    def __init__(self, storage: Storage, recipe: str) -> None:
        self.storage = storage
        self.directory = f"{SHARDS_DIRECTORY}/{recipe}"
        self.record_names = {
            name for name in storage.list_files(self.directory) if "/.veilmatch-" not in name
        }
        self.checksums = {Path(name).name for name in storage.list_files(FILES_DIRECTORY)}
        self.computed_row_count = 0  # the number of rows that were not cached

    def build_shards(
        self,
        requests: Iterable[ShardRequest],
        compute_rows: Callable[[Any], pa.Table],
        write_shard: Callable[[pa.Table, Path], None],
        resources: Resources,
    ) -> None:
        """Write each shard to its target. `compute_rows` and `write_shard` run on the workers."""
        record_names: dict[Path, str] = {}
        build_shard = partial(_build_shard, self.storage, compute_rows, write_shard)
        tasks = self._plan_tasks(requests, record_names)
        run_jobs(build_shard, tasks, resources, MAX_SHARDS_WITHOUT_RAY)
        list(map_concurrently(lambda item: self._copy_shard(*item), record_names.items()))

    def _plan_tasks(
        self, requests: Iterable[ShardRequest], record_names: dict[Path, str]
    ) -> Iterator[tuple[_ShardTask]]:
        for request in requests:
            name = f"{self.directory}/{hash_values(request.ids, request.labels.to_pydict())}"
            record_names[request.target] = name
            if name in self.record_names and self.storage.read_json(name)["file"] in self.checksums:
                continue
            cached, missing = self._find_rows(request.ids)
            self.computed_row_count += len(missing)
            inputs = request.inputs(missing) if missing else None
            yield (_ShardTask(name, request.labels, request.ids, cached, missing, inputs),)

    def _find_rows(self, ids: list[str]) -> tuple[CachedRows, list[int]]:
        files, sorted_ids, positions = self._index
        cached_rows, missing_rows = defaultdict(list), []
        query_ids = np.array(ids, "S32")
        for row, index in enumerate(np.searchsorted(sorted_ids, query_ids)):
            if index < len(sorted_ids) and sorted_ids[index] == query_ids[row]:
                cached_rows[files[positions[index, 0]]].append((row, int(positions[index, 1])))
            else:
                missing_rows.append(row)
        return dict(cached_rows), missing_rows

    @cached_property
    def _index(self) -> tuple[list[StoredFile], NDArray[np.bytes_], NDArray[np.int32]]:
        """The cached files, their sorted row ids, and the (file index, row) of each id."""
        files: list[StoredFile] = []
        ids, positions = [np.empty(0, "S32")], [np.empty((0, 2), np.int32)]
        for record in map_concurrently(self.storage.read_json, sorted(self.record_names)):
            if record["file"] in self.checksums:
                ids.append(np.array(record["ids"], "S32"))
                rows = range(len(record["ids"]))
                positions.append(np.array([(len(files), row) for row in rows], np.int32))
                files.append(StoredFile(self.storage, record["file"]))
        order = np.argsort(all_ids := np.concatenate(ids), kind="stable")
        return files, all_ids[order], np.concatenate(positions)[order]

    def _copy_shard(self, target: Path, record_name: str) -> None:
        stored_file = StoredFile(self.storage, self.storage.read_json(record_name)["file"])
        shutil.copyfile(_fetch_verified(stored_file), target)


def _fetch_verified(stored_file: StoredFile) -> Path:
    if compute_sha256(file := Path(stored_file)) != stored_file.sha256:
        file.unlink()
        raise DataError(f"{file} was corrupt, and is now deleted. Run the stage again.")
    return file


def _build_shard(
    storage: Storage,
    compute_rows: Callable[[Any], pa.Table],
    write_shard: Callable[[pa.Table, Path], None],
    task: _ShardTask,
) -> None:
    parts: list[pa.Table] = [compute_rows(task.inputs)] if task.missing_rows else []
    order = list(task.missing_rows)
    for stored_file, rows in task.cached_rows.items():
        target_rows, source_rows = zip(*rows, strict=True)
        parts.append(pq.ParquetFile(_fetch_verified(stored_file)).read().take(list(source_rows)))
        order += target_rows
    label_names: Sequence[str] = task.labels.column_names
    parts = [part.select([n for n in part.column_names if n not in label_names]) for part in parts]
    table = pa.concat_tables(part.cast(parts[0].schema) for part in parts).take(np.argsort(order))
    for index, name in enumerate(label_names):
        table = table.add_column(index, name, task.labels[name])
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_shard(table.combine_chunks(), file := Path(temporary_directory, "shard.parquet"))
        md5 = hashlib.md5(file.read_bytes(), usedforsecurity=False).hexdigest()
        storage.add_dvc_object(sha256 := storage.add_file(file), md5)
        # The record is written last, so that it never refers to a missing file.
        record = {"file": sha256, "md5": md5, "ids": task.ids}
        storage.write_json(task.record_name, record)
