"""Restarts a Tune trial only after a transient failure, and limits the wait for workers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from ray.tune import Callback
from ray.tune.experiment import Trial

from veilmatch_pipelines.execution.executor import get_executor
from veilmatch_pipelines.execution.failures import find_permanent_error
from veilmatch_pipelines.execution.gpus import require_assigned_gpu
from veilmatch_pipelines.execution.nodes import WorkerTimeout

type Trainable = Callable[[dict[str, Any]], None]


class TrialMonitor(Callback):
    """Raises SettingsError if trials are pending and none runs until the worker timeout."""

    def setup(self, *_: Any, **__: Any) -> None:
        # Not in __init__: a resumed search restores the callback of its first run.
        self.timeout = WorkerTimeout(get_executor().worker_timeout_seconds, "a worker for a trial")

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        statuses = {trial.status for trial in trials}
        self.timeout.update(is_waiting=Trial.PENDING in statuses and Trial.RUNNING not in statuses)


def add_gpu_check(trainable: Trainable) -> Trainable:
    @wraps(trainable)
    def run_trial(config: dict[str, Any]) -> None:
        require_assigned_gpu()
        trainable(config)

    return run_trial


@contextmanager
def skip_futile_restarts() -> Iterator[None]:
    """Make a permanent error use up a trial's restarts. No callback precedes Tune's decision."""
    handle_error = Trial.handle_error

    def count_error(trial: Trial, exc: Any = None) -> None:
        handle_error(trial, exc)
        if exc and find_permanent_error(exc):
            trial.run_metadata.num_failures += trial.max_failures

    Trial.handle_error = count_error
    try:
        yield
    finally:
        Trial.handle_error = handle_error
