"""Keeps model directories by id, so that galleries stay usable after their model is retrained."""

import json
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from veilmatch.io.files import write_atomically

ARCHIVE_NAME = "models"  # the archive's directory, relative to a workspace
ID_PREFIX_LENGTH = 12


def archive_model(model_directory: Path, archive_directory: Path) -> Path | None:
    """Copy a model of any format version to `archive_directory/<id prefix>`, atomically.

    An archived model with the same id is replaced only if its configuration or thresholds differ.
    Return the archived directory, or None if `model_directory` holds no model. Raise OSError if
    the copy fails.
    """
    if (model_id := _read_model_id(model_directory)) is None:
        return None
    target = archive_directory / model_id[:ID_PREFIX_LENGTH]
    if _read_metadata(target) != _read_metadata(model_directory):
        with write_atomically(target) as temporary_path:
            shutil.copytree(model_directory, temporary_path, copy_function=shutil.copyfile)
    return target


def find_model(model_id: str, hints: Iterable[Path]) -> Path | None:
    """Return a directory that holds the model `model_id`, or None.

    Each hint is the path of a model directory, which may be missing or hold another model. The
    candidates are the hint, its sibling in an archive, and the archive of the workspace whose
    `outputs/model` it is.
    """
    name = model_id[:ID_PREFIX_LENGTH]
    for hint in hints:
        parent = hint.absolute().parent
        for candidate in (hint, parent / name, parent.parent / ARCHIVE_NAME / name):
            if _read_model_id(candidate) == model_id:
                return candidate
    return None


def _read_model_id(directory: Path) -> str | None:
    try:
        model_id: str = json.loads((directory / "model.json").read_bytes())["id"]
        return model_id if re.fullmatch("[0-9a-f]{12,}", model_id) else None
    except OSError, ValueError, KeyError, TypeError, RecursionError:
        return None


def _read_metadata(directory: Path) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in directory.glob("*.json")}
