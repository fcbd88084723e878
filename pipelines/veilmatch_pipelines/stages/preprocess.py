"""Detects and aligns every image, in parallel, into Parquet shards of crops."""

import hashlib
import inspect
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from veilmatch.data.crop_shards import Entry, crop_entries, read_image_bytes, read_rejected_rows
from veilmatch.data.recordio import CorruptRecordError
from veilmatch.data.shards import LABELS, File, list_shard_files, write_crops
from veilmatch.errors import DataError
from veilmatch.io.progress import track_progress
from veilmatch.preprocess import CROPPERS
from veilmatch_pipelines.execution.resources import Resources
from veilmatch_pipelines.execution.run_name import LIBRARY, compute_run_name
from veilmatch_pipelines.execution.shard_cache import ShardCache, ShardRequest
from veilmatch_pipelines.params.schema import Params, PreprocessSettings
from veilmatch_pipelines.stages.croppers import list_detector_files, load_cropper
from veilmatch_pipelines.storage.base import get_storage, hash_values
from veilmatch_pipelines.storage.remote_images import RemoteSources, read_images
from veilmatch_pipelines.workspace import outputs

# Content-defined chunking: a key's hash decides where a shard ends, so a new image changes one.
MIN_SHARD_IMAGES, BOUNDARY_PROBABILITY, MAX_SHARD_IMAGES = 96, 1 / 128, 512
MAX_SHARD_BYTES = 32 * 2**20  # of the encoded images, which a worker holds in memory
CODE = [LIBRARY / package for package in ("core", "data", "io", "preprocess", "runtime")]


def run(params: Params) -> None:
    for split in outputs.SPLITS:
        outputs.create_directory(outputs.CROPS / split)
    storage, resources = get_storage(params), replace(Resources.from_params(params), gpus=0)
    manifest = pq.ParquetFile(outputs.MANIFEST / "photos.parquet")
    image_count = manifest.metadata.num_rows
    entries = (entry for batch in manifest.iter_batches(1024) for entry in batch.to_pylist())
    remote_sources = RemoteSources((params.data, params.data.test), outputs.RAW)
    shards = (
        ShardRequest(
            outputs.CROPS / split / f"{index:06}.parquet",
            pa.table({name: [entry[name] for entry in shard] for name in LABELS}),
            [hash_values(entry["sha256"], entry["pick"], entry["problem"]) for entry in shard],
            partial(_attach_images, shard, params, remote_sources),
        )
        for split, members in groupby(
            track_progress(entries, "Images", image_count), lambda entry: entry["split"]
        )
        for index, shard in enumerate(_split_into_shards(members))
    )
    crops = ShardCache(storage, compute_crop_cache_key(params))
    detector_files = storage.share_files(list_detector_files(params))
    compute = partial(_compute_crops, params.preprocess, detector_files)
    crops.build_shards(shards, compute, write_crops, resources)
    _report_rejected(params, image_count, crops.computed_row_count)


def compute_crop_cache_key(params: Params) -> str:
    """Hash all that a crop depends on besides its image: settings, detector weights and code."""
    cropper = CROPPERS[params.preprocess.modality]
    names = params.preprocess.model_dump(include={"modality", "detector", "aligner"})
    code = [*CODE, Path(inspect.getfile(cropper))]
    return compute_run_name(
        "crops", [names, repr(params.crop_spec)], list_detector_files(params), code
    )


def _split_into_shards(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    shard, byte_count = [], 0
    for entry in entries:
        shard.append(entry)
        byte_count += entry["bytes"] or 0
        is_boundary = zlib.crc32(entry["key"].encode()) < BOUNDARY_PROBABILITY * 2**32
        if (
            len(shard) >= (MIN_SHARD_IMAGES if is_boundary else MAX_SHARD_IMAGES)
            or byte_count >= MAX_SHARD_BYTES
        ):
            yield shard
            shard, byte_count = [], 0
    if shard:
        yield shard


def _attach_images(
    shard: Sequence[Entry], params: Params, remote_sources: RemoteSources, rows: list[int]
) -> list[Entry]:
    """Give each entry its `remote_image` if a worker can read it, or else its `content`."""
    if not outputs.RAW.exists():  # DVC does not cache it, and a job may start on a new machine
        outputs.create_directory(outputs.RAW)
        for source in filter(None, (params.data, params.data.test)):
            remote_sources.fetch(source, outputs.DOWNLOADS)

    def attach_image(entry: Entry) -> Entry:
        if entry["problem"]:
            return entry
        if image := remote_sources.find_image(entry["file"], entry["offset"]):
            return {**entry, "remote_image": image}
        try:
            content = read_image_bytes(entry)
        except OSError, CorruptRecordError:
            content = None
        return _attach_content(entry, content, entry["file"])

    return [attach_image(shard[row]) for row in rows]


def _attach_remote_content(entries: Sequence[Entry]) -> list[Entry]:
    entries = list(entries)
    images = {row: e["remote_image"] for row, e in enumerate(entries) if "remote_image" in e}
    for (row, image), content in zip(images.items(), read_images([*images.values()]), strict=True):
        entries[row] = _attach_content(entries[row], content, image.url)
    return entries


def _attach_content(entry: Entry, content: bytes | None, location: str) -> Entry:
    """The crop is cached under the manifest's checksum, so `content` must match it."""
    if content is None or hashlib.sha256(content).hexdigest() != entry["sha256"]:
        raise DataError(
            f"{location} has changed or gone since the download stage listed it. "
            "Run `dvc repro` or the job again."
        )
    return {**entry, "content": content}


def _report_rejected(params: Params, image_count: int, computed_count: int) -> None:
    rejected = [
        row | {"split": split}
        for split in sorted(outputs.SPLITS)
        for file in list_shard_files(outputs.CROPS / split)
        for row in read_rejected_rows(file)
    ]
    # Spreadsheets read a file as UTF-8 only if it has a byte-order mark.
    columns = ("key", "identity", "split", "code", "reason")
    outputs.write_csv(outputs.REJECTED, columns, rejected, encoding="utf-8-sig")
    aligned_count = image_count - len(rejected)
    print(f"Aligned {aligned_count:,} of {image_count:,} images; {computed_count:,} were new.")
    if rejected:
        codes = Counter(row["code"] for row in rejected)
        counts = ", ".join(f"{count:,} {code}" for code, count in codes.items())
        print(f"Rejected: {counts}; see {outputs.REJECTED}.")
    if len(rejected) == image_count:
        raise DataError(
            f"No image contains a usable {params.crop_spec.subject}. "
            "Check data.source and preprocess.modality."
        )


def _compute_crops(
    settings: PreprocessSettings, detector_files: Sequence[File], entries: Sequence[Entry]
) -> pa.Table:
    cropper = load_cropper(settings, *map(Path, detector_files))
    return crop_entries(_attach_remote_content(entries), cropper)
