"""Lists the test images that also occur in another split."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import batched
from typing import Any

import numpy as np

from veilmatch.data.duplicates import iter_test_copies
from veilmatch.data.manifest import Manifest
from veilmatch.data.near_duplicates import find_matches, merge_matches, read_signatures
from veilmatch.data.shards import File, list_shard_files
from veilmatch_pipelines.execution.executor import get_executor
from veilmatch_pipelines.params.schema import Params
from veilmatch_pipelines.storage.base import get_storage
from veilmatch_pipelines.workspace import outputs

COLUMNS = ("test_key", "other_key", "other_split", "kind", "similarity")
SHARDS_PER_JOB = 16
MAX_SERIAL_JOBS = 4  # these take less time than importing PyTorch and starting Ray


def run(params: Params) -> None:
    images = Manifest.read(outputs.MANIFEST, ("key", "split", "pick", "sha256")).photos
    identical = [(*copy, "identical", 1.0) for copy in iter_test_copies(images)]
    similar = sorted(_iter_similar_crops(params), key=lambda row: (-row[-1], row))
    rows = [dict(zip(COLUMNS, row, strict=True)) for row in identical + similar]
    outputs.write_csv(outputs.DUPLICATES, COLUMNS, rows, encoding="utf-8-sig")
    if not rows:
        print("No test image has a duplicate in another split.")
        return
    print(
        f"Test images with a duplicate in another split: {len(identical):,} identical (rejected), "
        f"{len(similar):,} similar (still used). See {outputs.DUPLICATES}."
    )


def _iter_similar_crops(params: Params) -> Iterator[tuple[str, str, str, str, float]]:
    def list_batches(split: str) -> list[tuple[File, ...]]:
        files = get_storage(params).share_files(list_shard_files(outputs.CROPS / split))
        return list(batched(files, SHARDS_PER_JOB, strict=False))

    others = [(s, files) for s in outputs.SPLITS if s != "test" for files in list_batches(s)]
    if not others:
        return
    parts = _run_jobs(read_signatures, [(files,) for files in list_batches("test")], params)
    keys = [key for part in parts for key in part.keys]
    vectors_TD = np.concatenate([part.vectors_ND for part in parts])
    del parts
    matches = _run_jobs(find_matches, [(vectors_TD, files) for _, files in others], params)
    best = merge_matches(zip((split for split, _ in others), matches, strict=True))
    for index, (match, split) in best.items():
        yield keys[index], match.key, split, "similar", round(match.similarity, 3)


def _run_jobs[T](task: Callable[..., T], jobs: Sequence[Any], params: Params) -> list[T]:
    if len(jobs) <= MAX_SERIAL_JOBS and get_executor().is_worker:
        return [task(*job) for job in jobs]
    from veilmatch_pipelines.execution.parallel import run_jobs  # imports PyTorch
    from veilmatch_pipelines.execution.resources import Resources

    return run_jobs(task, jobs, replace(Resources.from_params(params), gpus=0), MAX_SERIAL_JOBS)
