"""Storage for intermediate files that stages and workers share: `.cache/`, or S3 in a job."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from veilmatch.io.files import compute_sha256, write_atomically
from veilmatch_pipelines.workspace import outputs

if TYPE_CHECKING:
    from veilmatch.data.shards import File
    from veilmatch_pipelines.params.schema import Params

JOB_ENVIRONMENT_VARIABLE = (
    "VEILMATCH_JOB"  # the environment variable that `veilmatch job` sets for its stages
)
FILES_DIRECTORY = "files"  # content-addressed by SHA-256
SHARDS_DIRECTORY = "shards"  # the shard cache's records
DVC_REMOTE_DIRECTORY = "dvc"  # only in S3
IO_THREAD_COUNT = 8


def is_cluster_job() -> bool:
    return bool(os.environ.get(JOB_ENVIRONMENT_VARIABLE))


def get_storage(params: Params) -> Storage:
    if is_cluster_job():
        from veilmatch_pipelines.storage.s3 import S3Storage

        return S3Storage.from_params(params)
    return Storage(str(outputs.CACHE.absolute()))


@dataclass(frozen=True)
class Storage:
    """A directory that every worker can read. Writes are atomic; names are relative to `root`."""

    root: str

    def list_files(self, directory: str) -> dict[str, int]:
        """Return the name and size in bytes of each file under `directory`, recursively."""
        sizes = {}
        for parent, _, names in Path(self.root, directory).walk():
            for file in (parent / name for name in names):
                with suppress(FileNotFoundError):  # another writer's temporary file
                    sizes[file.relative_to(self.root).as_posix()] = file.lstat().st_size
        return sizes

    def delete_files(self, names: Iterable[str]) -> None:
        """Delete files, and the directories that this leaves empty below the top level."""
        for name in names:
            Path(self.root, name).unlink(missing_ok=True)
            with suppress(OSError):
                for parent in Path(name).parents[:-2]:
                    Path(self.root, parent).rmdir()

    def read_bytes(self, name: str) -> bytes | None:
        """Return the content of a file, or None if it does not exist."""
        file = Path(self.root, name)
        return file.read_bytes() if file.exists() else None

    def write_bytes(self, name: str, content: bytes) -> None:
        with write_atomically(Path(self.root, name)) as temporary_path:
            temporary_path.write_bytes(content)

    def read_json(self, name: str) -> Any:
        """Return the value that `write_json` stored, or None."""
        return json.loads(self.read_bytes(name) or b"null")

    def write_json(self, name: str, value: Any) -> None:
        self.write_bytes(name, json.dumps(value).encode())

    def add_file(self, file: Path) -> str:
        """Store a copy of `file`, and return its SHA-256."""
        sha256 = compute_sha256(file)
        with write_atomically(Path(self.root, FILES_DIRECTORY, sha256)) as temporary_path:
            shutil.copyfile(file, temporary_path)
        return sha256

    def add_dvc_object(self, sha256: str, md5: str) -> None:
        """Copy a stored file to the storage's DVC remote. A local directory has none."""

    def fetch_file(self, sha256: str) -> Path:
        """Return a path on this machine to the stored file with this SHA-256."""
        return Path(self.root, FILES_DIRECTORY, sha256)

    def share_files(self, files: Sequence[File]) -> list[File]:
        """Return paths through which any worker can read `files`."""
        return [Path(file).absolute() for file in files]

    def get_ray_storage_options(self, directory: str) -> dict[str, Any]:
        """Return the `RunConfig` arguments that store Ray Train or Tune runs in `directory`."""
        return {"storage_path": f"{self.root}/{directory}", "storage_filesystem": None}


@dataclass(frozen=True)
class StoredFile:
    """A path-like reference that fetches the file to whichever machine resolves it."""

    storage: Storage
    sha256: str

    def __fspath__(self) -> str:
        return str(self.storage.fetch_file(self.sha256))


def get_dvc_object_name(object_id: str) -> str:
    """Return the name of an object in a DVC cache or remote."""
    return f"files/md5/{object_id[:2]}/{object_id[2:]}"


def map_concurrently[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`, on a thread pool, for I/O-bound functions."""
    with ThreadPoolExecutor(IO_THREAD_COUNT) as pool:
        yield from pool.map(function, items, buffersize=4 * IO_THREAD_COUNT)


@cache
def compute_input_checksum(file: Path) -> str:
    """Return the memoized SHA-256 of a stage input, which is constant while the stage runs."""
    return compute_sha256(file)


def hash_values(*values: Any) -> str:
    """Return 32 hexadecimal digits that identify JSON-serializable `values`."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]
