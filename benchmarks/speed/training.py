"""DGR's training steps, against the same model in a plain float32 PyTorch loop."""

from collections.abc import Iterator
from statistics import fmean, median

from benchmarks.speed.harness import WARMUP_ROUND, BenchmarkContext, Ratio
from benchmarks.speed.workers import Worker, start_training_worker
from veilmatch_pipelines.execution.session import RAY_ENVIRONMENT
from veilmatch_pipelines.params.schema import PARAMS_FILE, load_params

STEPS_PER_ROUND = {"face": 3, "iris": 20}
WARMUP_STEP_COUNT = 2


class TrainingWorkload:
    """Runs training steps on `workers`, which form one process group. Its items are images."""

    def __init__(self, context: BenchmarkContext, modality: str, *workers: Worker) -> None:
        settings = load_params(context.get_workspace(modality) / PARAMS_FILE).train
        self.batch_size = settings.people_per_batch * settings.photos_per_person
        self.step_count = context.scale_count(STEPS_PER_ROUND[modality])
        self.workers = workers
        self.history: list[dict[str, float]] = []  # the first worker's timed steps

    def __call__(self, round_index: int) -> int:
        step_count = WARMUP_STEP_COUNT if round_index == WARMUP_ROUND else self.step_count
        for worker in self.workers:
            worker.send_request(step_count)
        steps, *_ = [worker.read_response() for worker in self.workers]
        if round_index != WARMUP_ROUND:
            self.history += steps
        return step_count * self.batch_size

    def compute_mean(self, metric: str) -> float:
        return fmean(step[metric] for step in self.history)


def run(context: BenchmarkContext) -> Iterator[Ratio]:
    for modality in STEPS_PER_ROUND:
        workspace = context.get_workspace(modality)
        with (
            start_training_worker(workspace, "ours", **RAY_ENVIRONMENT) as worker,
            start_training_worker(workspace, "plain") as plain_worker,
        ):
            workload = TrainingWorkload(context, modality, worker)
            baseline = TrainingWorkload(context, modality, plain_worker)
            ours, theirs = context.time_workloads(workload, baseline)
            worker.send_request("graph")
            graph_seconds = worker.read_response()
        step_seconds = median(ours) * workload.batch_size
        yield Ratio(
            work=f"DGR training, {modality}",
            ours=ours,
            peer="plain float32",
            theirs=theirs,
            checks=f"graph and loss {graph_seconds / step_seconds:.1%} of a step, data loading "
            f"{workload.compute_mean('wait_seconds') / step_seconds:.1%}; mean loss "
            f"{workload.compute_mean('loss'):.3f}; baseline {baseline.compute_mean('loss'):.3f}",
        )
