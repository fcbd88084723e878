"""Helpers for iris layouts, in which each eye of a subject is one identity."""

import re
from collections.abc import Iterable
from pathlib import Path

from veilmatch.data.layouts.base import Entry, Eye

EYES: dict[str, Eye] = {"left": "left", "right": "right", "l": "left", "r": "right"}


def make_eye_entry(
    path: Path, subject: str, eye: Eye, name: str | None = None, pick: int | None = None
) -> Entry:
    return Entry(path, f"{subject}_{eye[0].upper()}", subject, eye=eye, pick=pick, name=name)


def make_binocular_entries(path: Path, subject: str, name: str | None = None) -> list[Entry]:
    """Return both eyes' entries. The subject's right eye is on the image's left."""
    return [
        make_eye_entry(path, subject, "right", name, 1),
        make_eye_entry(path, subject, "left", name, 2),
    ]


def parse_eye(parts: Iterable[str]) -> Eye | None:
    """Return the eye of the last word L, R, left or right in the path components `parts`."""
    words = re.findall(r"[^\W\d_]+", "/".join(parts).lower())
    return next((EYES[word] for word in reversed(words) if word in EYES), None)
