"""Saves an explanation figure with a marker, by which a later run knows that it may replace it."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path

from PIL import ExifTags, Image

from veilmatch.errors import OutputError
from veilmatch.io.output import PathLike, open_output

SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".pdf")
MARKER = "veilmatch explain"
PDF_TRAILER_BYTES = 4096


def open_figure_output(
    file: PathLike, inputs: Iterable[object], force: bool
) -> AbstractContextManager[Path]:
    """`open_output` for a figure. Raises OutputError unless `file` has one of `SUFFIXES`."""
    if Path(file).suffix.lower() not in SUFFIXES:
        raise OutputError(f"{os.fsdecode(file)} must end in one of {', '.join(SUFFIXES)}.")
    return open_output(file, inputs, _has_marker, force=force)


def save_figure(figure: Image.Image, file: Path) -> None:
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = MARKER
    figure.convert("RGB").save(file, exif=exif, creator=MARKER)


def _has_marker(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            if stream.read(5) == b"%PDF-":
                stream.seek(max(0, file.stat().st_size - PDF_TRAILER_BYTES))
                return MARKER.encode("utf-16-be") in stream.read()
            return Image.open(stream).getexif().get(ExifTags.Base.Software) == MARKER
    except Exception:  # each decoder has its own errors for other formats
        return False
