"""Content-addressed names of runs and caches. Ray resumes a run by name, whatever its settings."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from filelock import FileLock

import veilmatch
import veilmatch_pipelines
from veilmatch_pipelines.storage.base import compute_input_checksum, hash_values, map_concurrently
from veilmatch_pipelines.workspace import outputs

LIBRARY = Path(veilmatch.__path__[0])
ALL_CODE = (LIBRARY, Path(veilmatch_pipelines.__path__[0]))


def compute_run_name(
    kind: str, settings: Any, inputs: Iterable[Path], code: Iterable[Path] = ALL_CODE
) -> str:
    """Return `kind` with a hash of `settings` (JSON) and of the files in `code` and `inputs`."""
    files = [
        file.absolute()
        for path in (*code, *inputs)
        for file in (path, *sorted(path.rglob("*")))
        if file.is_file() and file.parent.name != "__pycache__"
    ]
    checksums = list(map_concurrently(compute_input_checksum, files))
    return f"{kind}-{hash_values(settings, checksums)[:16]}"


def lock_run(name: str) -> FileLock:
    """Return a lock that keeps concurrent DVC experiments out of one run's checkpoints."""
    return FileLock(outputs.CACHE / "locks" / name)
