"""Two DDP workers that split each batch, against one worker that processes all of it."""

from collections.abc import Iterator

from benchmarks.speed.harness import BenchmarkContext, Ratio
from benchmarks.speed.training import STEPS_PER_ROUND, TrainingWorkload
from benchmarks.speed.workers import start_training_worker
from veilmatch_pipelines.execution.session import LOOPBACK_INTERFACE, RAY_ENVIRONMENT


def run(context: BenchmarkContext) -> Iterator[Ratio]:
    variables = RAY_ENVIRONMENT | {"GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE}
    for modality in STEPS_PER_ROUND:
        arguments = context.get_workspace(modality), "ours"
        rendezvous_file = context.temporary_directory / modality
        with (
            start_training_worker(*arguments, rendezvous_file, 0, 2, **variables) as first,
            start_training_worker(*arguments, rendezvous_file, 1, 2, **variables) as second,
            start_training_worker(*arguments, **variables) as single,
        ):
            ours, theirs = context.time_workloads(
                TrainingWorkload(context, modality, first, second),
                TrainingWorkload(context, modality, single),
            )
        work = f"Two DDP workers, {modality}"
        yield Ratio(work=work, ours=ours, peer="one worker", theirs=theirs)
