"""The quickstart's `dvc repro`, which is `make run` without the install. It uses every core."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measurement import measure_command
from benchmarks.speed.harness import BenchmarkContext, Ratio
from veilmatch_pipelines.workspace.creation import init_workspace

PROFILER_DIRECTORY = Path(__file__).with_name("profiler")


def run(context: BenchmarkContext) -> Iterator[Ratio]:
    workspace, spans = (context.temporary_directory / name for name in ("workspace", "spans"))
    init_workspace(workspace)
    spans.mkdir()

    def time_repro(**variables: str) -> float:
        command = sys.executable, "-m", "dvc", "repro"
        return measure_command(
            *command,
            directory=workspace,
            log_file=context.log_file,
            sample_usage=False,
            **variables,
        )["seconds"]

    total = time_repro(PYTHONPATH=str(PROFILER_DIRECTORY), VEILMATCH_BENCH_SPANS=str(spans))
    yield Ratio(work="`make run`", ours=[total])
    yield Ratio(
        work="Startup overhead of `make run`",
        ours=[total - _compute_active_seconds(spans)],
        peer="the whole run",
        theirs=[total],
        is_cost=True,
    )
    yield Ratio(work="A no-op `dvc repro`", ours=[time_repro() for _ in range(context.rounds)])


def _compute_active_seconds(directory: Path) -> float:
    """Return the length of the union of the spans that the profiler wrote to `directory`."""
    lines = (line for file in directory.iterdir() for line in file.read_text("utf-8").splitlines())
    seconds = latest_end = 0.0
    for start, end in sorted(tuple(map(float, line.split())) for line in lines):
        seconds += max(0, end - max(start, latest_end))
        latest_end = max(latest_end, end)
    return seconds
