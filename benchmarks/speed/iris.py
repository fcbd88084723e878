"""Iris image to template on IITD."""

from collections.abc import Iterator
from statistics import median

from benchmarks.speed.harness import BenchmarkContext, Ratio, SuccessCounter

IMAGE_COUNT = 500


def run(context: BenchmarkContext) -> Iterator[Ratio]:
    recognizer = context.load_recognizer("iris")
    workload = SuccessCounter(
        context.split_into_rounds(context.list_images("iitd"), IMAGE_COUNT),
        lambda files: sum(each.template is not None for each in recognizer.iter_embed(files)),
    )
    [seconds] = context.time_workloads(workload)
    checks = f"{1 / median(seconds):.0f} eyes/s; templates for {workload}"
    yield Ratio(work="Iris image to template", ours=seconds, checks=checks)
