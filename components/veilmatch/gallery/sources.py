"""The optional `sources` table: the image file from which each reference was enrolled."""

import json
import os
import sqlite3
from typing import NamedTuple

from veilmatch.core.crop import Box

SCHEMA = (
    """CREATE TABLE IF NOT EXISTS sources (
        id INTEGER PRIMARY KEY,
        path BLOB NOT NULL,
        face INTEGER NOT NULL,
        box TEXT NOT NULL,
        forced INTEGER NOT NULL
    ) STRICT""",
    # With a trigger, a release that does not know this table also erases the paths.
    """CREATE TRIGGER IF NOT EXISTS delete_source AFTER DELETE ON photos
    BEGIN DELETE FROM sources WHERE id = old.id; END""",
)


class ReferenceSource(NamedTuple):
    """What is needed to enroll a reference again."""

    path: str  # absolute
    face: int
    box: Box
    is_forced: bool = False


def write_source(
    database: sqlite3.Connection, reference_id: int | None, source: ReferenceSource
) -> None:
    """Store `source`, and create the table in the same transaction if it is absent."""
    for statement in SCHEMA:
        database.execute(statement)
    path, face, box, is_forced = source
    row = [reference_id, os.fsencode(path), face, json.dumps(box), is_forced]
    database.execute("INSERT INTO sources VALUES (?, ?, ?, ?, ?)", row)


def read_sources(database: sqlite3.Connection) -> dict[int, ReferenceSource]:
    """Return the recorded sources by reference id."""
    if not database.execute("SELECT 1 FROM sqlite_schema WHERE name = 'sources'").fetchone():
        return {}
    rows = database.execute("SELECT id, path, face, box, forced FROM sources")
    return {
        reference_id: ReferenceSource(os.fsdecode(path), face, tuple(json.loads(box)), bool(forced))
        for reference_id, path, face, box, forced in rows
    }
