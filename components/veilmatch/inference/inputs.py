"""Expansion of the images and directories that a caller passes into single image sources."""

import logging
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import count
from pathlib import Path
from typing import Any

from veilmatch.data.layouts.base import Dataset
from veilmatch.data.layouts.directories import group_by_subject
from veilmatch.errors import DataError, truncate_text
from veilmatch.io.discovery import log_skipped, search_directories
from veilmatch.io.output import PathLike
from veilmatch.preprocess.decode import ImageSource

type ImageSources = ImageSource | Iterable[ImageSource]

logger = logging.getLogger(__name__)


def expand_image_sources(images: ImageSources) -> Iterable[ImageSource]:
    """Replace each directory in `images` with the image files below it.

    The result is a list, unless `images` is an iterator, which is then consumed lazily.
    """
    sources = _to_iterable(images)
    if isinstance(sources, Sized):
        return list(_expand_directories([list(sources)]))
    return _expand_directories([source] for source in sources)


def list_labeled_images(directories: ImageSources) -> list[tuple[str | None, Path]]:
    """Return (subject name, image path) for directories with one subdirectory per subject.

    The name is None for an image outside any subdirectory. Raises `DataError` if an input is not
    such a directory.
    """
    labeled_paths: list[tuple[str | None, Path]] = []
    skipped: dict[Path, str] = {}
    for directory in _to_iterable(directories):
        if not _is_directory(directory):
            if isinstance(directory, str | os.PathLike) and not Path(directory).exists():
                label = truncate_text(os.fsdecode(directory))
                raise DataError(f"{label}: no such file or directory.")
            raise DataError(
                "The subject of these images is unknown. Pass --name (`name=` in Python), or a "
                "directory with one subdirectory per subject."
            )
        dataset = Dataset(Path(directory))
        _check_subject_directories(dataset)
        skipped |= dataset.discovered.skipped
        labeled_paths += [
            (parts[0] if len(parts) > 1 else None, path) for path, parts in dataset.images.items()
        ]
    _report_skipped(skipped)
    return labeled_paths


def get_source_path(source: object) -> PathLike | None:
    """Return the path of an image source, which a PIL image or a file object may also have."""
    candidates = source, getattr(source, "filename", None), getattr(source, "name", None)
    return next((path for path in candidates if isinstance(path, str | os.PathLike) and path), None)


def track_source_files(
    sources: Iterable[ImageSource],
) -> tuple[Iterable[ImageSource], Iterator[str | None]]:
    """Return `sources`, and an iterator of the resolved path of each one that has been consumed.

    The path is None for a pipe, and for any source that is not a path: a PIL image or a file
    object may differ from the file that it names.
    """
    if isinstance(sources, Sized):
        return sources, map(_resolve_file, sources)
    paths: deque[str | None] = deque()

    def record_path(source: ImageSource) -> ImageSource:
        paths.append(_resolve_file(source))
        return source

    return map(record_path, sources), (paths.popleft() for _ in count())


def _resolve_file(source: object) -> str | None:
    if isinstance(source, str | os.PathLike) and Path(source).is_file():
        return str(Path(source).resolve())
    return None


def _check_subject_directories(dataset: Dataset) -> None:
    if not dataset.images:
        _report_skipped(dataset.discovered.skipped)
        raise DataError(f"{dataset.root} contains no images. Pass another directory.")
    images = group_by_subject(dataset)
    if not images:
        raise DataError(
            f"{dataset.root} has no subject subdirectories. If its images are of one subject, "
            "pass --name (`name=` in Python)."
        )
    path, parts = next(iter(images.items()))
    if parts != dataset.images[path]:
        raise DataError(
            f"{path.parents[len(parts) - 1]} could be one subject or a directory of subjects. Pass "
            "that directory itself, with --name (`name=` in Python) if it is one subject."
        )


def _to_iterable(images: Any) -> Iterable[Any]:
    """Wrap a single input in a list. Strings, bytes, arrays and file objects are single inputs."""
    is_single = (
        isinstance(images, str | bytes | bytearray | memoryview)
        or hasattr(images, "read")
        or getattr(images, "ndim", 0) > 1
        or not isinstance(images, Iterable)
    )
    return [images] if is_single else images


def _is_directory(source: object) -> bool:
    # An empty shell variable must not mean the current directory.
    return isinstance(source, str | os.PathLike) and source != "" and Path(source).is_dir()


def _expand_directories(batches: Iterable[list[Any]]) -> Iterator[ImageSource]:
    """Search the directories of each batch together, so that links among them repeat no image."""
    skipped: dict[Path, str] = {}
    for sources in batches:
        roots = {index: Path(item) for index, item in enumerate(sources) if _is_directory(item)}
        results = search_directories(list(roots.values()))
        for index, source in enumerate(sources):
            if index not in roots:
                yield source
                continue
            result = results[roots[index]]
            skipped |= result.skipped
            if not result.files and roots[index] not in skipped:
                logger.warning("%s contains no images.", source)
            yield from result.files
    _report_skipped(skipped)


def _report_skipped(skipped: Mapping[Path, str]) -> None:
    log_skipped(skipped.items())
    if file_count := len(skipped):
        noun = "file" if file_count == 1 else "files"
        logger.info("Skipped %d %s.", file_count, noun, extra={"skipped_count": file_count})
