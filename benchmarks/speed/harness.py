"""The inputs, timing loop and result rows that all benchmarks share."""

import gc
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Literal

import psutil

from veilmatch import Recognizer

type Workload = Callable[[int], int]
"""Runs the round with this index, and returns the number of items that it processed."""

WARMUP_ROUND = -1  # the index of the untimed round
MAX_WARMUP_ITEMS = 16


class MissingInputError(Exception):
    """A benchmark needs an option or a dataset that was not given."""


@dataclass(frozen=True, kw_only=True)
class Ratio:
    """A row of the table. `ours` and `theirs` are seconds per item, with one value per round."""

    work: str
    ours: Sequence[float]
    peer: str = ""  # the baseline, if there is one
    theirs: Sequence[float] = ()
    is_cost: bool = False  # report `ours / theirs` instead of the speedup
    checks: str = ""

    header = (
        "| Workload | veilmatch | Baseline | Baseline time | Ratio (range) | Checks |\n"
        "|---|---|---|---|---|---|"
    )

    def format_row(self) -> str:
        baseline = "", "", ""
        if self.peer:
            baseline = self.peer, format_duration(median(self.theirs)), self._format_ratio()
        cells = self.work, format_duration(median(self.ours)), *baseline, self.checks
        return f"| {' | '.join(cells)} |"

    def _format_ratio(self) -> str:
        pairs = zip(self.ours, self.theirs, strict=True)
        ratios = [ours / theirs if self.is_cost else theirs / ours for ours, theirs in pairs]
        bounds = f"{min(ratios):.2f}–{max(ratios):.2f}" if len(ratios) > 1 else "one run"
        return f"{median(ratios):.2f}× {'the time' if self.is_cost else 'as fast'} ({bounds})"


@dataclass(frozen=True, kw_only=True)
class BenchmarkContext:
    """The command's options, and a directory that is deleted after the benchmark."""

    temporary_directory: Path
    data: Path | None
    face_model: Path | None
    iris_model: Path | None
    facenet_weights: Path | None
    threads: int
    rounds: int
    scale: float
    clock: Literal["wall", "cpu"]
    device: str
    exact: bool

    @property
    def log_file(self) -> Path:
        return self.temporary_directory / "command.log"

    def require_path(self, option: str) -> Path:
        if (path := getattr(self, option)) is None:
            raise MissingInputError(f"--{option.replace('_', '-')} is required.")
        return path

    def get_workspace(self, modality: str) -> Path:
        """Return the workspace in which the model of `modality` was trained."""
        workspace = self.require_path(f"{modality}_model").parent.parent
        if not (workspace / "outputs" / "crops").is_dir():
            raise MissingInputError(f"--{modality}-model must be a workspace's outputs/model.")
        return workspace

    def load_recognizer(self, modality: str = "face") -> Recognizer:
        return Recognizer.load(self.require_path(f"{modality}_model"), "cpu", exact=self.exact)

    def scale_count(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def list_images(self, dataset: str) -> list[Path]:
        """Return all images of `dataset`, shuffled with a fixed seed."""
        directory = self.require_path("data") / dataset
        files = sorted(file for file in directory.rglob("*") if file.suffix in {".jpg", ".bmp"})
        if not files:
            raise MissingInputError(f"{directory} contains no .jpg or .bmp images.")
        random.Random(0).shuffle(files)
        return files

    def split_into_rounds[T](self, items: Sequence[T], total: int) -> list[list[T]]:
        """Divide `total` items, scaled, among the rounds. The last list is the warmup round's."""
        size = max(1, self.scale_count(total) // self.rounds)
        end = size * self.rounds
        batches = [list(items[start : start + size]) for start in range(0, end, size)]
        return [*batches, list(items[end : end + min(size, MAX_WARMUP_ITEMS)])]

    def time_workloads(self, *workloads: Workload) -> list[list[float]]:
        """Return each workload's seconds per item in each round. Odd rounds run in reverse."""
        for workload in workloads:
            workload(WARMUP_ROUND)
        durations: list[list[float]] = [[] for _ in workloads]
        pairs = list(zip(workloads, durations, strict=True))
        for round_index in range(self.rounds):
            for workload, seconds in reversed(pairs) if round_index % 2 else pairs:
                gc.collect()
                read_clock = self.create_clock()
                start = read_clock()
                item_count = workload(round_index)
                seconds.append((read_clock() - start) / item_count)
        return durations

    def create_clock(self) -> Callable[[], float]:
        """Return a clock in seconds. CPU time includes child processes."""
        if self.clock == "wall":
            return time.perf_counter
        process = psutil.Process()
        children = process.children(recursive=True)

        def read_cpu_time() -> float:
            times = process.cpu_times()
            running_seconds = sum(sum(child.cpu_times()[:4]) for child in children)
            exited_seconds = times.children_user + times.children_system
            return time.process_time() + running_seconds + exited_seconds

        return read_cpu_time


class SuccessCounter:
    """A workload that counts its successful items in the timed rounds."""

    def __init__[T](self, batches: Sequence[list[T]], process: Callable[[list[T]], int]) -> None:
        """`process` takes a round's items, and returns the number that succeeded."""
        self.batches, self.process = batches, process
        self.success_count = self.item_count = 0

    def __call__(self, round_index: int) -> int:
        items = self.batches[round_index]
        success_count = self.process(items)
        if round_index != WARMUP_ROUND:
            self.success_count += success_count
            self.item_count += len(items)
        return len(items)

    def __str__(self) -> str:
        return f"{self.success_count:,} of {self.item_count:,}"


def format_duration(seconds: float) -> str:
    units = (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))
    unit, size = next((each for each in units if seconds >= each[1]), units[-1])
    value = seconds / size
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"
