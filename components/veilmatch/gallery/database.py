"""The SQLite file of a gallery: schema, transactions and error translation."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Literal

from veilmatch.errors import GalleryError

APPLICATION_ID = int.from_bytes(b"VEIL")
FORMAT_VERSION = 1
LOCK_TIMEOUT_SECONDS = 120.0
FILE_MODE = 0o600

SCHEMA = (
    "CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT",
    """CREATE TABLE photos (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT NOT NULL,
        digest BLOB NOT NULL UNIQUE,
        enrolled TEXT NOT NULL,
        crc32 INTEGER NOT NULL,
        template BLOB NOT NULL
    ) STRICT""",
    "CREATE INDEX photos_by_name ON photos (name, enrolled)",
    "CREATE TABLE derived (key TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


@contextmanager
def open_transaction(
    path: Path, mode: Literal["read", "write", "create"], timeout: float = LOCK_TIMEOUT_SECONDS
) -> Iterator[sqlite3.Connection]:
    """Yield a new connection in a transaction that commits unless the block raises.

    Only the mode "create" creates the file. `timeout` is the seconds to wait for a lock. SQLite
    and operating system errors are raised as `GalleryError`.
    """
    with _open_connection(path, timeout, create=mode == "create") as database:
        database.execute("BEGIN" if mode == "read" else "BEGIN IMMEDIATE")
        if _is_initialized(database, path):
            yield database
        elif mode == "create":
            path.chmod(FILE_MODE)  # another program may have created the empty file
            _create_schema(database)
            yield database
        else:
            with closing(sqlite3.connect(":memory:")) as empty_database:
                _create_schema(empty_database)
                yield empty_database
            return
        database.execute("COMMIT")


def vacuum_database(path: Path) -> None:
    """Rebuild the file from its live rows.

    `secure_delete` zeroes a deleted row, but not the stale copies that SQLite leaves in a page's
    unused space when it moves rows between pages.
    """
    with _open_connection(path, LOCK_TIMEOUT_SECONDS, create=False) as database:
        database.execute("VACUUM")


def make_corruption_error(path: Path, cause: str) -> GalleryError:
    return GalleryError(f"{path} is corrupt ({cause}). Restore a backup, or enroll again.")


@contextmanager
def _open_connection(path: Path, timeout: float, *, create: bool) -> Iterator[sqlite3.Connection]:
    try:
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                path.resolve().touch(FILE_MODE, exist_ok=False)
        if not path.exists():
            raise GalleryError(f"{path}: no such gallery. Enroll a subject to create it.")
        if not path.is_file():
            raise _make_file_type_error(path)
        # Readers request write access too, so that they can roll back a killed writer's journal.
        # SQLite falls back to read-only access for a write-protected file.
        uri = f"{path.as_uri()}?mode=rw"
        with closing(sqlite3.connect(uri, timeout=timeout, uri=True, autocommit=True)) as database:
            database.execute("PRAGMA secure_delete = ON")
            database.execute("PRAGMA trusted_schema = OFF")
            # Deleting the journal is the commit, and only EXTRA makes that durable on power loss.
            database.execute("PRAGMA synchronous = EXTRA")
            yield database
    except sqlite3.DatabaseError as error:
        raise _translate_error(path, error) from error
    except OSError as error:
        raise _make_access_error(path, error.strerror or str(error)) from error


def _is_initialized(database: sqlite3.Connection, path: Path) -> bool:
    """Return False for an empty file, which a killed first enrollment leaves."""
    if database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        if path.stat().st_size:
            raise _make_file_type_error(path)
        return False
    if (version := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
        raise GalleryError(
            f"{path} has format version {version}, and this veilmatch reads up to "
            f"{FORMAT_VERSION}. Upgrade veilmatch."
        )
    return True


def _create_schema(database: sqlite3.Connection) -> None:
    for statement in SCHEMA:
        database.execute(statement)


def _translate_error(path: Path, error: sqlite3.DatabaseError) -> GalleryError:
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:
        case sqlite3.SQLITE_NOTADB:
            return _make_file_type_error(path)
        case sqlite3.SQLITE_BUSY:
            return GalleryError(f"{path} is locked by another process. Retry when it finishes.")
        case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
            return GalleryError(
                f"{path}: the disk is full or failing ({error}). The gallery is unchanged. "
                "Free disk space and retry."
            )
        case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
            return _make_access_error(path, str(error))
    return make_corruption_error(path, str(error))


def _make_file_type_error(path: Path) -> GalleryError:
    return GalleryError(
        f"{path} is not a veilmatch gallery, and was not modified. Pass the gallery file first, "
        "before any images."
    )


def _make_access_error(path: Path, cause: str) -> GalleryError:
    return GalleryError(f"{path}: {cause}. Check the permissions of the file and its directory.")
