"""Computes the manifest's checksums of images in S3 on the workers."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import batched

import numpy as np
import pyarrow as pa

from veilmatch.data.inventory import CHECKSUM_SCHEMA, add_checksums
from veilmatch.data.tables import build_table, iterate_rows, join_columns
from veilmatch.errors import DataError
from veilmatch.io.progress import track_progress
from veilmatch_pipelines.execution.parallel import run_jobs
from veilmatch_pipelines.execution.resources import Resources
from veilmatch_pipelines.params.schema import Params
from veilmatch_pipelines.storage.remote_images import RemoteImage, RemoteSources, read_images

CHECKSUM_BATCH_SIZE = 512
MAX_THREADED_BATCHES = 8


def add_remote_checksums(sources: RemoteSources, params: Params, images: pa.Table) -> pa.Table:
    """Return what `add_checksums` would for a complete copy of `sources`."""
    is_remote = np.zeros(len(images), bool)

    def list_remote_images() -> Iterator[RemoteImage]:
        rows = iterate_rows(images, "file", "offset", "problem")
        for row, (file, offset, problem) in enumerate(track_progress(rows, "Images", len(images))):
            # The head has the RecordIO files, whose labels the layout has read.
            if not problem and offset is None and (image := sources.find_image(file, offset)):
                is_remote[row] = True
                yield image

    batches = batched(list_remote_images(), CHECKSUM_BATCH_SIZE, strict=False)
    resources = replace(Resources.from_params(params), gpus=0)
    tables = run_jobs(_hash_images, zip(batches), resources, MAX_THREADED_BATCHES)
    tables.append(add_checksums(images.filter(~is_remote)).select(CHECKSUM_SCHEMA.names))
    rows = np.concatenate([np.flatnonzero(is_remote), np.flatnonzero(~is_remote)])
    checksums = pa.concat_tables(tables).take(np.argsort(rows))
    return join_columns(images.drop_columns("problem"), checksums)


def _hash_images(images: tuple[RemoteImage, ...]) -> pa.Table:
    rows = []
    for image, content in zip(images, read_images(images), strict=True):
        if content is None:
            raise DataError(f"{image.url} was deleted after it was listed. Submit the job again.")
        sha256 = hashlib.sha256(content).hexdigest()
        rows.append((sha256, None, len(content)) if content else (None, "the file is empty", None))
    return build_table(rows, CHECKSUM_SCHEMA)
