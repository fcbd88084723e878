"""Writes the files of a model directory, and the configuration that lists their checksums."""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from veilmatch.artifacts.model_config import (
    CONFIG,
    FORMAT_VERSION,
    compute_fingerprint,
)
from veilmatch.errors import OutputError
from veilmatch.io.files import compute_sha256, write_atomically
from veilmatch.io.output import PathLike

type FileContents = Mapping[str, Path | bytes]


def write_files(directory: Path, contents: FileContents) -> None:
    for name, content in contents.items():
        if isinstance(content, bytes):
            (directory / name).write_bytes(content)
        else:
            shutil.copyfile(content, directory / name)


def write_config(directory: Path, fields: Mapping[str, Any], file_names: Iterable[str]) -> None:
    """Write `model.json` from the JSON `fields` of `ModelSettings`, after all other files."""
    checksums = {name: compute_sha256(directory / name) for name in sorted(file_names)}
    fingerprint = compute_fingerprint(fields, checksums)
    header = {"format_version": FORMAT_VERSION, "id": fields["inherited_id"] or fingerprint}
    config = header | {"fingerprint": fingerprint} | dict(fields) | {"sha256": checksums}
    (directory / CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


@contextmanager
def create_model_directory(output_directory: PathLike) -> Iterator[Path]:
    """Yield a temporary directory, whose files become those of `output_directory`.

    Raises OutputError if `output_directory` has files, or cannot be written.
    """
    target = Path(output_directory).expanduser().resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise OutputError(f"{target} is not an empty directory. Name a new or empty one.")
    try:
        # The directory itself is kept, because it may be a mount point or the current directory.
        with write_atomically(target / CONFIG) as config_file:
            yield config_file.parent
            for file in set(config_file.parent.iterdir()) - {config_file}:
                file.move_into(target)
    except OSError as error:
        raise OutputError(f"{target} cannot be written ({error.strerror}).") from error
