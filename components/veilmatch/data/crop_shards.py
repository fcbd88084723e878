"""Crops of a manifest's entries."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
import pyarrow.parquet as pq

from veilmatch.core.crop import Crop, CropSpec, Photo
from veilmatch.data.recordio import CorruptRecordError, read_image_record
from veilmatch.data.shards import build_crop_table
from veilmatch.errors import UnreadablePhoto, UnusablePhoto
from veilmatch.preprocess.aligned import AlignedCropper
from veilmatch.preprocess.choose import Choice
from veilmatch.preprocess.crop import ARCFACE, CropFinder
from veilmatch.preprocess.extraction import LabeledSource, detect_in_batches, select_crops

type Entry = Mapping[str, Any]
"""A row of the manifest. It may include the image as `content`, for a worker without the file."""


@dataclass(frozen=True)
class _AlignedCropFinder:
    """Takes an image of the crop's size as it is. Detection would zoom out and add padding."""

    fallback: CropFinder

    @property
    def crop_spec(self) -> CropSpec:
        return self.fallback.crop_spec

    def find(self, photo: Photo) -> list[Crop]:
        is_crop = photo.pixels.shape[:2] == (self.crop_spec.height, self.crop_spec.width)
        return (AlignedCropper(self.crop_spec) if is_crop else self.fallback).find(photo)


def iter_crops(entries: Sequence[Entry], cropper: CropFinder) -> Iterator[Crop | UnusablePhoto]:
    """Yield the crop that each entry's `pick` selects, or the reason that there is none."""
    aligned_finder = _AlignedCropFinder(cropper) if cropper.crop_spec == ARCFACE else cropper
    batches = chain.from_iterable(
        detect_in_batches(_read_sources(group), aligned_finder if is_aligned else cropper)
        for is_aligned, group in groupby(entries, lambda entry: entry["pick"] == "aligned")
    )
    for entry, detected in zip(entries, chain.from_iterable(batches), strict=True):
        pick = "central" if entry["pick"] == "aligned" else entry["pick"] or "dominant"
        [selected] = select_crops(detected, int(pick) if pick.isdigit() else cast("Choice", pick))
        yield selected if isinstance(selected, UnusablePhoto) else selected.crop


def crop_entries(entries: Sequence[Entry], cropper: CropFinder) -> pa.Table:
    """Return a shard with one row for each entry."""
    return build_crop_table(entries, list(iter_crops(entries, cropper)))


def read_rejected_rows(shard: Path) -> list[dict[str, str]]:
    rows = pq.ParquetFile(shard).read(["key", "identity", "code", "reason"]).to_pylist()
    return [row for row in rows if row["code"]]


def read_image_bytes(entry: Entry) -> bytes:
    file, offset = Path(entry["file"]), entry["offset"]
    return file.read_bytes() if offset is None else read_image_record(file, int(offset))


def _read_sources(entries: Iterable[Entry]) -> Iterator[LabeledSource | UnusablePhoto]:
    for entry in entries:
        if entry["problem"]:
            yield UnreadablePhoto(entry["key"], entry["problem"])
            continue
        try:
            yield LabeledSource(entry.get("content") or read_image_bytes(entry), entry["key"])
        except (CorruptRecordError, OSError) as error:
            yield UnreadablePhoto(entry["key"], f"the file was changed or deleted ({error}).")
