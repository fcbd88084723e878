"""Copies a gallery file while other processes use it."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from veilmatch.errors import OutputError
from veilmatch.gallery.database import FILE_MODE, open_transaction
from veilmatch.io.output import PathLike, open_output


def write_backup(path: Path, file: PathLike, *, force: bool) -> int:
    """Copy one committed state of the gallery at `path` to `file`. Return its reference count."""
    with open_transaction(path, "read") as database:
        target = _check_target(path, file, force)
        with open_output(file, [path], lambda _: False, force=force) as temporary_path:
            temporary_path.chmod(FILE_MODE)
            try:
                with closing(sqlite3.connect(temporary_path)) as copy:
                    database.backup(copy)
            except sqlite3.OperationalError as error:
                raise OSError(str(error)) from error  # `open_output` reports it for `file`
            reference_count: int = database.execute("SELECT count(*) FROM photos").fetchone()[0]
        shutil.copymode(path, target)  # last, because the mode may be read-only
    return reference_count


def _check_target(path: Path, file: PathLike, force: bool) -> Path:
    """Return `file` resolved. Raises OutputError if a backup must not be written there."""
    name, expanded = os.fsdecode(file), Path(file).expanduser()
    target = expanded.resolve()
    if target in (path.resolve(), Path(f"{path.resolve()}-journal")):
        raise OutputError(f"{name} is the gallery or its journal. Name another file to write.")
    if os.path.lexists(expanded) and not (force or target.is_dir()):
        raise OutputError(
            f"{name} exists. Name another file, or pass --force (`force=True` in Python) to "
            "replace it."
        )
    if os.path.lexists(f"{target}-journal"):
        raise OutputError(
            f"{target}-journal exists, and SQLite would apply it to the backup. Name another file."
        )
    return target
