"""The images under an S3 prefix, which a job's workers read without the head.

The head's copy of the prefix has an empty placeholder for each image, so that the dataset layouts
list the same paths as on a workstation.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from veilmatch.data.inventory import MAX_FILE_BYTES
from veilmatch.data.layouts import LAYOUTS
from veilmatch.data.manifest import LocalDataset
from veilmatch.data.recordio import CorruptRecordError, read_record
from veilmatch.data.settings import Source
from veilmatch_pipelines.storage.base import is_cluster_job, map_concurrently
from veilmatch_pipelines.storage.fetch import (
    fetch_source,
    get_raw_path,
    is_s3_url,
    open_s3_location,
)

# A file with any other suffix is downloaded, because a layout may read it.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".avif", ".jp2", ".heic"}
    | {".tif", ".tiff", ".pgm", ".ppm", ".pnm"}
)


class RemoteImage(NamedTuple):
    source_url: str
    name: str  # relative to `source_url`
    offset: int | None = None  # of the record, in a RecordIO file

    @property
    def url(self) -> str:
        return f"{self.source_url.removesuffix('/')}/{self.name}"


class RemoteSources:
    """Those of `sources` whose images the workers read. Outside a job there are none."""

    def __init__(self, sources: Iterable[Source | None], raw_directory: Path) -> None:
        self.raw_directory = raw_directory
        self.url_by_root = {
            self._get_root(source): source.source
            for source in sources
            if source and source.source and _is_remote_source(source)
        }

    def __contains__(self, source: Source) -> bool:
        return self._get_root(source) in self.url_by_root

    def fetch(self, source: Source, cache_directory: Path) -> LocalDataset:
        """Like `fetch_source`, with placeholders if the workers read the images of `source`."""
        needs_download = _needs_download if source in self else None
        return fetch_source(source, self.raw_directory, cache_directory, needs_download)

    def find_image(self, file: str, offset: str | None) -> RemoteImage | None:
        """Return the location of a manifest entry's image, or None if the head must read it."""
        path = os.path.normpath(file)
        for root, url in self.url_by_root.items():
            if path.startswith(root):
                name = path.removeprefix(root)
                if offset is not None:
                    is_recordio = name.lower().endswith(".rec")
                    return RemoteImage(url, name, int(offset)) if is_recordio else None
                with suppress(OSError):
                    if _is_image_name(name) and Path(file).stat().st_size == 0:
                        return RemoteImage(url, name)
        return None

    def _get_root(self, source: Source) -> str:
        return f"{get_raw_path(source, self.raw_directory)}/"


def _is_remote_source(source: Source) -> bool:
    """Return whether this is a job, and `source` is an S3 prefix whose files need no repair."""
    return (
        is_cluster_job()
        and is_s3_url(url := source.source or "")
        and not LAYOUTS[source.layout].repair_files
        and not open_s3_location(url).is_object()
    )


def _needs_download(name: str, size: int) -> bool:
    """Return whether the head needs the content of an object, rather than a placeholder."""
    return not _is_image_name(name) or os.path.normpath(name) != name or size > MAX_FILE_BYTES


def read_images(images: Sequence[RemoteImage]) -> Iterator[bytes | None]:
    """Yield the content of each image, or None if it was deleted or its record is corrupt."""
    open_location = cache(open_s3_location)
    streams: dict[tuple[str, str], BinaryIO] = {}

    def read_object(image: RemoteImage) -> bytes | None:
        if image.offset is not None:
            return None
        return open_location(image.source_url).read_object(image.name)

    with ExitStack() as stack:
        for image, content in zip(images, map_concurrently(read_object, images), strict=True):
            if image.offset is None:
                yield content
                continue
            # Adjacent records share one stream, and so one range request.
            location, key, record = open_location(image.source_url), image[:2], None
            with location.translate_errors(), suppress(FileNotFoundError, CorruptRecordError):
                if key not in streams:
                    streams[key] = stack.enter_context(location.open_object(image.name))
                record = read_record(streams[key], image.offset).image
            yield record


def _is_image_name(name: str) -> bool:
    return Path(name).suffix.lower() in IMAGE_SUFFIXES
