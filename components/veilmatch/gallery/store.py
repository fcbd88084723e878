"""The gallery: subject names and reference templates in one SQLite file."""

import hashlib
import json
import math
import os
import secrets
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from difflib import get_close_matches
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from veilmatch.core.results import Person, Reference
from veilmatch.errors import GalleryError, ModelMismatch, truncate_text
from veilmatch.gallery.backup import write_backup
from veilmatch.gallery.database import make_corruption_error, open_transaction, vacuum_database
from veilmatch.gallery.sources import ReferenceSource, read_sources, write_source
from veilmatch.io.output import PathLike
from veilmatch.io.text import escape_surrogates, normalize_name, normalize_stored_name

type TemplateFields = Mapping[str, NDArray[np.float32]]
type ConflictFinder = Callable[[GallerySnapshot], Container[int]]

STORED_DTYPE = np.dtype("<f4")
MAX_NAME_LENGTH = 255


class ModelIdentity(NamedTuple):
    """The model that extracted a gallery's templates."""

    id: str
    directory: str


class ReferenceRecord(NamedTuple):
    """One reference to enroll: its subject, the digest of its image, and its template fields."""

    name: str
    digest: bytes
    fields: TemplateFields
    source: ReferenceSource | None = None


class StoredReference(NamedTuple):
    """A row of a gallery, without its template."""

    id: int
    name: str
    enrolled: str
    digest: bytes
    source: ReferenceSource | None


class Revision(NamedTuple):
    """Identifies the state of a gallery file across processes."""

    generation: str | None = None  # changes with every deletion and renaming
    last_id: int = 0
    last_digest: bytes | None = None
    last_name: str | None = None


@dataclass(frozen=True, eq=False)
class GallerySnapshot:
    """All references of a gallery at one revision, in enrollment order."""

    revision: Revision = field(default_factory=Revision)
    names: tuple[str, ...] = ()  # the normalized subject name of each reference
    rows: Mapping[bytes, int] = field(default_factory=dict)  # digest -> row index
    fields: TemplateFields = field(default_factory=dict)  # each of shape (reference_count, ...)
    stored_names: frozenset[str] = frozenset()  # as spelled in the file
    derived: dict[object, Any] = field(default_factory=dict)  # in-memory cache for searches

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def subjects(self) -> dict[str, int]:
        """The index of each subject, in order of first enrollment."""
        return {name: index for index, name in enumerate(dict.fromkeys(self.names))}

    @cached_property
    def subject_indices(self) -> NDArray[np.int64]:
        """The subject index of each reference."""
        return np.array([self.subjects[name] for name in self.names], np.int64)


def validate_subject_name(name: str) -> str:
    """Return `name` normalized for enrollment. Raises `GalleryError` if it is invalid."""
    name = normalize_name(name)
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise GalleryError(
            f"A name must have 1 to {MAX_NAME_LENGTH} visible characters; got {len(name)}."
        )
    if escape_surrogates(name) != name:
        raise GalleryError(f"The name {name!r} is not valid UTF-8. Encode it as UTF-8.")
    return name


class Gallery:
    """A gallery file, which the first enrollment creates. Threads and processes may share it.

    No file stays open between calls. Templates are cached in memory and read incrementally.
    Stored names that have the same `normalize_name` are one subject.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._snapshot = GallerySnapshot()

    def __repr__(self) -> str:
        return f"Gallery({str(self.path)!r})"

    def __reduce__(self) -> tuple[type[Gallery], tuple[Path]]:
        return Gallery, (self.path,)  # without the in-memory caches

    def people(self) -> list[Person]:
        """Return the enrolled subjects, sorted by name."""
        timestamps: defaultdict[str, list[str]] = defaultdict(list)
        with open_transaction(self.path, "read") as database:
            for name, enrolled in database.execute("SELECT name, enrolled FROM photos"):
                timestamps[normalize_stored_name(name)].append(enrolled)
        return [
            Person(name=name, photos=len(timestamps[name]), enrolled=max(timestamps[name]))
            for name in sorted(timestamps, key=lambda name: (name.casefold(), name))
        ]

    def references(self) -> list[Reference]:
        """Return all references, sorted by subject as in `people`, then by id."""
        references = [
            Reference(id=row.id, name=row.name, enrolled=row.enrolled, **_get_location(row.source))
            for row in self.read_stored_references()
        ]
        return sorted(references, key=lambda each: (each.name.casefold(), each.name))

    def forget(self, name: str, *, reference: int | None = None) -> int:
        """Erase a subject, or only its `reference` with that id, and return the number erased.

        Raises `GalleryError` if there is no such subject or reference.
        """
        with self._open_erasing_transaction(name) as (database, ids):
            if reference is not None:
                if reference not in ids:
                    raise GalleryError(
                        f'{self.path}: "{normalize_stored_name(name)}" has no reference with id '
                        f"{reference!r}. Its ids are {truncate_text(', '.join(map(str, ids)))}."
                    )
                ids = [reference]
            database.executemany("DELETE FROM photos WHERE id = ?", [[each] for each in ids])
        return len(ids)

    def rename(self, old_name: str, new_name: str) -> int:
        """Rename a subject, erase `old_name` from the file, and return the reference count.

        Raises `GalleryError` if `old_name` is unknown, or `new_name` is invalid or another subject.
        """
        new_name = validate_subject_name(new_name)
        with self._open_erasing_transaction(old_name) as (database, ids):
            if _read_ids_by_subject(database).get(new_name, ids) != ids:
                raise GalleryError(
                    f'{self.path}: another subject is named "{new_name}", and renaming does not '
                    "merge subjects. Choose another name."
                )
            rows = [(new_name, each) for each in ids]
            database.executemany("UPDATE photos SET name = ? WHERE id = ?", rows)
        return len(ids)

    def backup(self, file: PathLike, *, force: bool = False) -> int:
        """Write a consistent copy to `file` atomically, and return its number of references.

        Raises `OutputError` if `file` is the gallery, or if it exists and `force` is not set.
        """
        return write_backup(self.path, file, force=force)

    def read_stored_references(self) -> list[StoredReference]:
        """Return all references in enrollment order. This reads no template."""
        with open_transaction(self.path, "read") as database:
            sources = read_sources(database)
            rows = database.execute("SELECT id, name, enrolled, digest FROM photos ORDER BY id")
            return [
                StoredReference(
                    key, normalize_stored_name(name), enrolled, digest, sources.get(key)
                )
                for key, name, enrolled, digest in rows
            ]

    def read_model_identity(self) -> ModelIdentity | None:
        """Return the model of the first enrollment, or None if the file is absent or empty."""
        if not self.path.exists():
            return None
        with open_transaction(self.path, "read") as database:
            return _get_model_identity(_read_metadata(database))

    def add(
        self,
        model: ModelIdentity,
        references: Sequence[ReferenceRecord],
        find_conflicts: ConflictFinder | None = None,
    ) -> list[str | None]:
        """Store `references` in one transaction.

        `find_conflicts` returns the indices of references to omit. It runs under the write lock,
        so no other writer can change the snapshot that it receives.

        Returns, for each reference, the subject that already has its digest, or else None.
        Raises `ModelMismatch` if the gallery was enrolled with another model.
        """
        if not references:
            return []
        shapes = json.dumps({name: value.shape for name, value in references[0].fields.items()})
        timestamp = datetime.now(UTC).isoformat(timespec="seconds")
        owners: list[str | None] = []
        with open_transaction(self.path, "create") as database:
            if not (metadata := self._read_checked_metadata(database, model)):
                directory = escape_surrogates(model.directory)
                _write_metadata(database, model_id=model.id, model_folder=directory, shapes=shapes)
                _write_metadata(database, generation=secrets.token_hex(16))
            elif metadata.get("shapes") != shapes:
                raise make_corruption_error(
                    self.path, "its template fields differ from the model's"
                )
            conflicts = (
                find_conflicts(self._read_snapshot(database, model)) if find_conflicts else ()
            )
            for index, reference in enumerate(references):
                owner = database.execute(
                    "SELECT name FROM photos WHERE digest = ?", [reference.digest]
                ).fetchone()
                owners.append(normalize_stored_name(owner[0]) if owner else None)
                if not owner and index not in conflicts:
                    _insert_reference(database, reference, timestamp)
        return owners

    def read_snapshot(self, model: ModelIdentity) -> GallerySnapshot:
        """Return the current references: the same object until the file changes.

        Raises `ModelMismatch` if the gallery was enrolled with another model.
        """
        with open_transaction(self.path, "read") as database:
            return self._read_snapshot(database, model)

    def read_cache_entry(self, snapshot: GallerySnapshot, key: str) -> bytes | None:
        """Return the value stored for `key`, or None if it is absent, stale or corrupt."""
        with open_transaction(self.path, "read") as database:
            if _read_revision(database) != snapshot.revision:
                return None
            query = "SELECT value FROM derived WHERE key = ?"
            row = database.execute(query, [_qualify_key(key, snapshot)]).fetchone()
        blob: bytes = row[0] if row else b""
        value = blob[4:]
        return value if blob[:4] == zlib.crc32(value).to_bytes(4, "little") else None

    def write_cache_entry(self, snapshot: GallerySnapshot, key: str, value: bytes) -> None:
        """Store `value` until the next change. Does nothing if the file is read-only or locked."""
        with suppress(GalleryError), open_transaction(self.path, "write", timeout=1) as database:
            if _read_revision(database) == snapshot.revision:
                row = [_qualify_key(key, snapshot), zlib.crc32(value).to_bytes(4, "little") + value]
                database.execute("DELETE FROM derived")
                database.execute("INSERT INTO derived VALUES (?, ?)", row)

    @contextmanager
    def _open_erasing_transaction(
        self, name: str
    ) -> Iterator[tuple[sqlite3.Connection, list[int]]]:
        """Yield a write transaction and the reference ids of the subject `name`.

        Afterwards, every cache is invalidated, and the file is rewritten without residual data.
        """
        name, pending_generation = normalize_stored_name(name), None
        try:
            with open_transaction(self.path, "write") as database:
                pending_generation = _read_metadata(database).get("rewrite_due")
                ids_by_subject = _read_ids_by_subject(database)
                if name not in ids_by_subject:
                    raise _make_unknown_subject_error(self.path, name, ids_by_subject)
                yield database, ids_by_subject[name]
                database.execute("DELETE FROM derived")
                generation = secrets.token_hex(16)
                _write_metadata(database, generation=generation, rewrite_due=generation)
        except GalleryError:
            if pending_generation:  # an earlier call was interrupted
                self._vacuum_file(pending_generation)
            raise
        self._snapshot = GallerySnapshot()
        self._vacuum_file(generation)

    def _read_snapshot(self, database: sqlite3.Connection, model: ModelIdentity) -> GallerySnapshot:
        snapshot, metadata = self._snapshot, self._read_checked_metadata(database, model)
        if (revision := _read_revision(database)) != snapshot.revision:
            if _read_revision(database, snapshot.revision.last_id) != snapshot.revision:
                snapshot = GallerySnapshot()  # the change was not only an append
            snapshot = self._extend_snapshot(database, metadata, snapshot, revision)
        self._snapshot = snapshot
        return snapshot

    def _read_checked_metadata(
        self, database: sqlite3.Connection, model: ModelIdentity
    ) -> dict[str, str]:
        metadata = _read_metadata(database)
        if (stored := _get_model_identity(metadata)) and stored.id != model.id:
            raise ModelMismatch(
                f"{self.path} was enrolled with model {stored.id[:12]} (then at "
                f"{stored.directory}), but {model.directory} is model {model.id[:12]}, so their "
                "templates cannot be compared. Use the first model, or enroll the images into a "
                "new gallery."
            )
        return metadata

    def _extend_snapshot(
        self,
        database: sqlite3.Connection,
        metadata: Mapping[str, str],
        base: GallerySnapshot,
        revision: Revision,
    ) -> GallerySnapshot:
        """Return a snapshot of `base` and the references that were added after it."""
        clause, parameters = "FROM photos WHERE id > ?", [base.revision.last_id]
        count = len(base) + database.execute(f"SELECT count(*) {clause}", parameters).fetchone()[0]
        try:
            shapes = json.loads(metadata["shapes"])
            fields = {name: np.empty((count, *shape), np.float32) for name, shape in shapes.items()}
        except (KeyError, ValueError, TypeError, AttributeError) as error:
            raise make_corruption_error(self.path, "its template shapes are invalid") from error
        for name, values in base.fields.items():
            fields[name][: len(base)] = values
        views = [values.reshape(count, math.prod(values.shape[1:])) for values in fields.values()]
        offsets = [0, *accumulate(view.shape[1] for view in views)]
        names, rows, stored_names = list(base.names), dict(base.rows), set(base.stored_names)
        query = f"SELECT name, digest, crc32, template {clause} ORDER BY id"
        records = database.execute(query, parameters)
        for row, (stored_name, digest, crc32, blob) in enumerate(records, len(base)):
            name = normalize_stored_name(stored_name)
            if len(blob) != offsets[-1] * STORED_DTYPE.itemsize or zlib.crc32(blob) != crc32:
                raise GalleryError(
                    f'{self.path}: a template of "{name}" is corrupt. Forget that subject, and '
                    "enroll them again."
                )
            template = np.frombuffer(blob, STORED_DTYPE)
            for view, (start, end) in zip(views, pairwise(offsets), strict=True):
                view[row] = template[start:end]
            names.append(name)
            stored_names.add(stored_name)
            rows[digest] = row
        return GallerySnapshot(revision, tuple(names), rows, fields, frozenset(stored_names))

    def _vacuum_file(self, generation: str) -> None:
        try:
            vacuum_database(self.path)
            with open_transaction(self.path, "write") as database:
                query = "DELETE FROM meta WHERE key = 'rewrite_due' AND value = ?"
                database.execute(query, [generation])
        except GalleryError as error:
            raise GalleryError(
                f"{self.path}: the change is committed, but residual data may remain, "
                f"because the file could not be rewritten ({error.__cause__}). Free twice its size "
                "on the disk, and repeat the command."
            ) from error


def _insert_reference(
    database: sqlite3.Connection, record: ReferenceRecord, timestamp: str
) -> None:
    blob = b"".join(value.astype(STORED_DTYPE).tobytes() for value in record.fields.values())
    row = [validate_subject_name(record.name), record.digest, timestamp, zlib.crc32(blob), blob]
    cursor = database.execute("INSERT INTO photos VALUES (NULL, ?, ?, ?, ?, ?)", row)
    if record.source:
        write_source(database, cursor.lastrowid, record.source)
    database.execute("DELETE FROM derived")


def _read_ids_by_subject(database: sqlite3.Connection) -> dict[str, list[int]]:
    ids: dict[str, list[int]] = {}
    for reference_id, name in sorted(database.execute("SELECT id, name FROM photos")):
        ids.setdefault(normalize_stored_name(name), []).append(reference_id)
    return ids


def _make_unknown_subject_error(path: Path, name: str, subjects: Iterable[str]) -> GalleryError:
    label = truncate_text(escape_surrogates(name))
    names = {subject.casefold(): subject for subject in subjects}
    matches = get_close_matches(label.casefold(), names, n=1)
    hint = f'Did you mean "{names[matches[0]]}"?' if matches else "List its subjects."
    return GalleryError(f'{path}: no subject named "{label}" is enrolled. {hint}')


def _get_location(source: ReferenceSource | None) -> dict[str, Any]:
    return {"path": source.path, "face": source.face, "box": source.box} if source else {}


def _qualify_key(key: str, snapshot: GallerySnapshot) -> str:
    """Change `key` if normalization merges subjects: cached values depend on subject indices."""
    if len(snapshot.stored_names) == len(snapshot.subjects):
        return key
    return f"{key} {hashlib.sha256(snapshot.subject_indices.tobytes()).hexdigest()}"


def _get_model_identity(metadata: Mapping[str, str]) -> ModelIdentity | None:
    identity = ModelIdentity(metadata.get("model_id", ""), metadata.get("model_folder", ""))
    return identity if metadata else None


def _read_metadata(database: sqlite3.Connection) -> dict[str, str]:
    return dict(database.execute("SELECT key, value FROM meta"))


def _write_metadata(database: sqlite3.Connection, **values: str) -> None:
    database.executemany("INSERT OR REPLACE INTO meta VALUES (?, ?)", values.items())


def _read_revision(database: sqlite3.Connection, max_id: int = 2**63 - 1) -> Revision:
    last_row = database.execute(
        "SELECT id, digest, name FROM photos WHERE id <= ? ORDER BY id DESC LIMIT 1", [max_id]
    ).fetchone()
    return Revision(_read_metadata(database).get("generation"), *(last_row or ()))
