"""Image to template on LFW: `embed_to_file`, including the Parquet file."""

from collections.abc import Iterator
from pathlib import Path

import click

from benchmarks.speed.harness import BenchmarkContext, Ratio, SuccessCounter
from benchmarks.speed.peer_dlib import Dlib, find_dlib_models
from benchmarks.speed.peer_facenet import FacenetPytorch

IMAGE_COUNT = 2000
DLIB_STRIDE = 10  # dlib is slow, so it processes only every tenth image


def run(context: BenchmarkContext) -> Iterator[Ratio]:
    batches = context.split_into_rounds(context.list_images("lfw"), IMAGE_COUNT)
    work = "Image to template, LFW"
    return compare_embedders(context, work, batches, facenet_batch_size=16, dlib_upsample_count=1)


def compare_embedders(
    context: BenchmarkContext,
    work: str,
    batches: list[list[Path]],
    *,
    facenet_batch_size: int,
    dlib_upsample_count: int,
) -> Iterator[Ratio]:
    recognizer, output_file = context.load_recognizer(), context.temporary_directory / "out.parquet"
    facenet = FacenetPytorch(context.require_path("facenet_weights"), facenet_batch_size)
    workload = SuccessCounter(
        batches, lambda files: recognizer.embed_to_file(files, output_file, face="largest")["ok"]
    )
    peers = {facenet.name: SuccessCounter(batches, lambda files: len(facenet.embed_images(files)))}
    if model_directory := find_dlib_models():
        dlib = Dlib(model_directory, dlib_upsample_count)
        subsets = [batch[::DLIB_STRIDE] for batch in batches]
        peers[dlib.name] = SuccessCounter(subsets, lambda files: len(dlib.embed_images(files)))
    else:
        click.echo("Skipping the dlib baseline: the `bench` group is not installed.", err=True)
    ours, *peer_durations = context.time_workloads(workload, *peers.values())
    for (name, peer), theirs in zip(peers.items(), peer_durations, strict=True):
        checks = f"templates for {workload}; baseline {peer}"
        yield Ratio(work=work, ours=ours, peer=name, theirs=theirs, checks=checks)
