"""Checksums, atomic writes and the user's cache directory."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path


def compute_sha256(file: Path) -> str:
    """Return the SHA-256 of `file` as 64 hexadecimal digits."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def get_cache_directory() -> Path:
    """Return the platform's cache directory for veilmatch. It may not exist yet."""
    return user_cache_path("veilmatch", appauthor=False)


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a path at which to create a file or directory, then rename it to `target`.

    `target` is unchanged if the block raises. An existing file is replaced in one step; an
    existing directory is deleted first. Missing parent directories are created.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".veilmatch-", dir=target.parent) as temporary_directory:
        temporary_path = Path(temporary_directory, target.name)
        yield temporary_path
        if temporary_path.is_dir():
            shutil.rmtree(target, ignore_errors=True)
        else:
            with temporary_path.open("rb+") as stream:
                os.fsync(stream.fileno())
        temporary_path.replace(target)
