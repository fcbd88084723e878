"""Sampling and reading training batches on one thread, from shards in the page cache."""

from collections.abc import Iterator
from itertools import count, islice
from statistics import median

import psutil

from benchmarks.speed.harness import BenchmarkContext, Ratio
from benchmarks.speed.synthetic_store import create_synthetic_store
from veilmatch.core.crop import CropSpec
from veilmatch.preprocess.crop import ARCFACE, FACE, IRIS
from veilmatch.training.sampler import PKBatchSampler
from veilmatch.training.settings import TrainSettings

SETTINGS = TrainSettings(people_per_batch=256, photos_per_person=2)
IDENTITY_COUNT, IMAGES_PER_IDENTITY = 1000, 20
BATCHES_PER_ROUND = 20


def run(context: BenchmarkContext) -> Iterator[Ratio]:
    return (_measure_loader(context, crop_spec) for crop_spec in (ARCFACE, FACE, IRIS))


def _measure_loader(context: BenchmarkContext, crop_spec: CropSpec) -> Ratio:
    name = f"{crop_spec.width} × {crop_spec.height} × {crop_spec.channels}"
    identity_count = max(SETTINGS.people_per_batch, context.scale_count(IDENTITY_COUNT))
    directory = context.temporary_directory / name
    store = create_synthetic_store(directory, crop_spec, identity_count, IMAGES_PER_IDENTITY)
    sampler, steps, memory_sizes = PKBatchSampler(store, SETTINGS, seed=0), count(), []

    def read_batches(_: int) -> int:
        crop_count = sum(len(sampler[step].crops) for step in islice(steps, BATCHES_PER_ROUND))
        memory_sizes.append(psutil.Process().memory_info().rss)
        return crop_count

    [seconds] = context.time_workloads(read_batches)
    growth = (max(memory_sizes) - memory_sizes[0]) / 2**20
    return Ratio(
        work=f"Loading a crop of {name}",
        ours=seconds,
        checks=f"{1 / median(seconds):,.0f} crops/s from {len(store.files):,} shards; "
        f"memory grew by {growth:.0f} MiB",
    )
