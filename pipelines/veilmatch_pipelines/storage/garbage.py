"""Finds the files in caches and S3 that no current output needs.

A file is garbage only if its name matches a pattern that veilmatch, Ray or DVC writes, so a
user's files in the same directory or under the same prefix are never selected.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML

from veilmatch_pipelines.storage.base import (
    FILES_DIRECTORY,
    SHARDS_DIRECTORY,
    Storage,
    get_dvc_object_name,
    map_concurrently,
)

SHA256 = "[0-9a-f]{64}"
RUN_NAME = r"[\w-]+-[0-9a-f]{16}"
TEMPORARY_FILE = r"\.veilmatch-[^/]+/.+"  # left by a killed `write_atomically`
CHECKPOINT_DIRECTORIES = ("train", "tune")


@dataclass(frozen=True)
class Garbage:
    description: str
    storage: Storage
    sizes: dict[str, int]  # bytes, by file name


def select_files(
    storage: Storage,
    directory: str,
    pattern: str,
    is_needed: Callable[[str], bool] = lambda _: False,
) -> dict[str, int]:
    """Return the sizes of the unneeded files whose path in `directory` matches `pattern`."""
    return {
        name: size
        for name, size in storage.list_files(directory).items()
        if re.fullmatch(f"{directory}/(?:{pattern})", name, re.DOTALL) and not is_needed(name)
    }


def parse_lock(text: str | bytes | None) -> dict[str, set[str]]:
    """Return the hashes of each stage's outputs in the content of a `dvc.lock`."""
    stages = (YAML(typ="safe").load(text or "") or {}).get("stages") or {}
    return {name: _get_output_ids(stage) for name, stage in stages.items()}


def expand_object_ids(dvc_store: Storage, object_ids: Iterable[str]) -> set[str]:
    """Return `object_ids`, and the hashes of the files in those that are directories."""
    expanded_ids = set(object_ids)
    for object_id in [each for each in expanded_ids if each.endswith(".dir")]:
        entries = dvc_store.read_json(get_dvc_object_name(object_id))
        expanded_ids.update(entry["md5"] for entry in entries or ())
    return expanded_ids


def find_dvc_garbage(dvc_store: Storage, needed_ids: set[str]) -> Iterator[Garbage]:
    """Select from a DVC cache or remote. Run cache entries come first, as they name objects."""

    def is_restorable(name: str) -> bool:
        entry = YAML(typ="safe").load(dvc_store.read_bytes(name) or b"")
        return _get_output_ids(entry or {}) <= needed_ids

    def is_needed(name: str) -> bool:
        return "".join(name.split("/")[-2:]) in needed_ids

    runs = select_files(dvc_store, "runs", f"[0-9a-f]{{2}}/{SHA256}/{SHA256}", is_restorable)
    yield Garbage("DVC run cache", dvc_store, runs)
    pattern = r"[0-9a-f]{2}/(?:[0-9a-f]{30}(?:\.dir)?|[^/]*\.tmp)"
    yield Garbage(
        "DVC objects", dvc_store, select_files(dvc_store, "files/md5", pattern, is_needed)
    )


def find_needed_shards(storage: Storage, needed_ids: set[str]) -> dict[str, str]:
    """Return the SHA-256 of each cached shard that is also a needed DVC object, by record name."""
    names = select_files(storage, SHARDS_DIRECTORY, f"{RUN_NAME}/[0-9a-f]{{32}}")
    records = zip(names, map_concurrently(storage.read_json, names), strict=True)
    return {name: record["file"] for name, record in records if record.get("md5") in needed_ids}


def find_storage_garbage(storage: Storage, needed_shards: dict[str, str]) -> Iterator[Garbage]:
    """Select from the shard cache, the stored files and Ray's checkpoints."""
    pattern = f"{RUN_NAME}/(?:[0-9a-f]{{32}}|{TEMPORARY_FILE})"
    records = select_files(storage, SHARDS_DIRECTORY, pattern, needed_shards.__contains__)
    yield Garbage("shard records", storage, records)
    checksums = set(needed_shards.values())
    yield Garbage("stored files", storage, select_stored_files(storage, FILES_DIRECTORY, checksums))
    checkpoints: dict[str, int] = {}
    for directory in CHECKPOINT_DIRECTORIES:
        checkpoints |= select_files(storage, directory, f"{RUN_NAME}/.+")
    yield Garbage("checkpoints", storage, checkpoints)


def select_stored_files(
    storage: Storage, directory: str, needed: Collection[str]
) -> dict[str, int]:
    """Return the sizes of the content-addressed files whose SHA-256 is not in `needed`."""
    return select_files(
        storage,
        directory,
        f"{SHA256}|{TEMPORARY_FILE}",
        lambda name: name.removeprefix(f"{directory}/") in needed,
    )


def select_downloads(storage: Storage, directory: str, needed_keys: set[str]) -> dict[str, int]:
    """Return the sizes of the files in a download cache whose key is not in `needed_keys`."""
    return select_files(
        storage,
        directory,
        f"(?:s3/)?{SHA256}/.+",
        lambda name: name.removeprefix(f"{directory}/").rpartition("/")[0] in needed_keys,
    )


def _get_output_ids(stage: dict[str, Any]) -> set[str]:
    return {out["md5"] for out in stage.get("outs") or () if "md5" in out}
