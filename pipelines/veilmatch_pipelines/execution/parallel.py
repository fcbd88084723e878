"""Runs single-core jobs as Ray tasks, or on threads where starting Ray would take longer."""

from collections.abc import Callable, Iterable
from itertools import chain, islice
from multiprocessing.pool import ThreadPool
from typing import Any

from veilmatch.io.progress import track_progress
from veilmatch_pipelines.execution.executor import get_executor
from veilmatch_pipelines.execution.failures import unwrap_ray_errors
from veilmatch_pipelines.execution.gpus import require_assigned_gpu
from veilmatch_pipelines.execution.nodes import WorkerTimeout, has_running_node
from veilmatch_pipelines.execution.resources import TASKS_PER_GPU, Resources

MAX_TASK_RETRIES = 8  # after the loss of a worker or node
POLL_INTERVAL_SECONDS = 1

type Job = tuple[Any, ...]


def run_jobs[T](
    task: Callable[..., T], jobs: Iterable[Job], resources: Resources, max_threaded_jobs: int
) -> list[T]:
    """Return `task(*job)` for each job, in order.

    Up to `max_threaded_jobs` jobs run in this process, except on a cluster's head node. More run
    on Ray, and `jobs` is then consumed only as workers become free.
    """
    remaining, limit = iter(jobs), max_threaded_jobs if get_executor().is_worker else 0
    first_jobs = list(islice(remaining, limit + 1))
    if len(first_jobs) <= limit:
        return _run_on_threads(task, first_jobs, resources)
    return _run_on_ray(task, chain(first_jobs, remaining), resources)


def _run_on_threads[T](task: Callable[..., T], jobs: list[Job], resources: Resources) -> list[T]:
    import torch

    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)  # as on a Ray worker, so that reductions round identically
    try:
        # Unlike ThreadPoolExecutor, ThreadPool does not wait for running jobs after SIGINT.
        with ThreadPool(resources.max_concurrent_tasks) as pool:
            return list(track_progress(pool.imap(lambda job: task(*job), jobs), "Jobs", len(jobs)))
    finally:
        torch.set_num_threads(thread_count)


def _run_on_ray[T](task: Callable[..., T], jobs: Iterable[Job], resources: Resources) -> list[T]:
    import ray

    def call_task(*job: Any) -> T:  # `ray.remote` rejects a partial
        require_assigned_gpu()
        return task(*job)

    remote_task = ray.remote(
        num_cpus=1,
        num_gpus=1 / TASKS_PER_GPU if resources.gpus else 0,
        max_calls=0,  # reuses a worker, and its loaded network, for later jobs
        max_retries=MAX_TASK_RETRIES,
    )(call_task)
    pending: dict[Any, int] = {}
    results: dict[int, T] = {}
    needs_gpu = bool(resources.gpus)
    description = f"a worker node with a {'GPU' if needs_gpu else 'CPU'}"
    timeout = WorkerTimeout(get_executor().worker_timeout_seconds, description)

    def collect_results(max_pending: int) -> None:
        while len(pending) > max_pending:
            finished, _ = ray.wait(list(pending), timeout=POLL_INTERVAL_SECONDS)
            timeout.update(is_waiting=not finished and not has_running_node(needs_gpu=needs_gpu))
            for reference in finished:
                results[pending.pop(reference)] = ray.get(reference)

    with get_executor().open_session(resources.cpus, resources.gpus), unwrap_ray_errors():
        for index, job in enumerate(jobs):
            # An autoscaler at its limit would report any further task as infeasible.
            collect_results(resources.max_concurrent_tasks - 1)
            pending[remote_task.remote(*job)] = index
        collect_results(0)
    return [results[index] for index in range(len(results))]
