"""The worker nodes of a Ray cluster, and the timeout for its autoscaler to start them."""

import math
import time
from typing import NamedTuple

from veilmatch.errors import SettingsError
from veilmatch_pipelines.params.schema import Params


class Node(NamedTuple):
    cpus: int
    gpus: int


class WorkerTimeout:
    """Limits how long a stage waits without interruption for the workers in `description`."""

    def __init__(self, seconds: float, description: str) -> None:
        self.seconds, self.description = seconds, description
        self._start_time: float | None = None

    def update(self, *, is_waiting: bool) -> None:
        """Raise SettingsError if every call for the last `seconds` had `is_waiting`."""
        if not is_waiting:
            self._start_time = None
        elif self._start_time is None:
            self._start_time = time.monotonic()
        elif time.monotonic() - self._start_time >= self.seconds:
            raise self.create_error()

    def create_error(self) -> SettingsError:
        return SettingsError(
            f"Timed out after {self.seconds:g} seconds waiting for {self.description}. Check "
            "`ray status`, the cloud's quota, and that `resources` in params.yaml fits the "
            "cluster, or raise resources.worker_timeout_seconds."
        )


def format_bundle(bundle: dict[str, float]) -> str:
    return " and ".join(f"{amount:g} {kind}" for kind, amount in bundle.items() if amount)


def list_running_nodes() -> list[Node]:
    """Return the running nodes that have a CPU for tasks."""
    import ray

    resources = (node["Resources"] for node in ray.nodes() if node["Alive"])
    nodes = (Node(int(each.get("CPU", 0)), int(each.get("GPU", 0))) for each in resources)
    return [node for node in nodes if node.cpus]


def has_running_node(*, needs_gpu: bool) -> bool:
    return any(node.gpus or not needs_gpu for node in list_running_nodes())


def list_cluster_nodes(params: Params) -> list[Node]:
    """Return the nodes that the cluster can have. Ray does not publish its autoscaler's limits.

    Without `resources.max_nodes`, these are the running nodes, and as many copies of the largest
    as the requested GPUs, workers and trials need. If none is running, one is started.
    """
    settings = params.resources
    if settings.max_nodes and settings.cpus_per_node:
        return [Node(settings.cpus_per_node, settings.gpus_per_node or 0)] * settings.max_nodes
    nodes = _wait_for_nodes(settings.worker_timeout_seconds, needs_gpu=bool(settings.gpus))
    largest = max(nodes, key=lambda node: (node.gpus, node.cpus))
    cpu_count = max(settings.workers or 1, params.tune.parallel_trials)
    gpu_count = (settings.workers or 0) if settings.gpus is None else settings.gpus
    missing_count = max(
        math.ceil((cpu_count - sum(node.cpus for node in nodes)) / largest.cpus),
        largest.gpus and math.ceil((gpu_count - sum(node.gpus for node in nodes)) / largest.gpus),
    )
    if missing_count > 0:
        print(
            f"The settings need {len(nodes) + missing_count} worker nodes, and the cluster has "
            f"{len(nodes)}. resources.max_nodes is null, so it is assumed to autoscale."
        )
    return nodes + [largest] * missing_count


def _wait_for_nodes(timeout_seconds: float, *, needs_gpu: bool) -> list[Node]:
    """Return the running nodes. If none is suitable, first create the demand for one."""
    from ray.util import placement_group, remove_placement_group

    nodes = list_running_nodes()
    if any(node.gpus or not needs_gpu for node in nodes):
        return nodes
    bundle = {"CPU": 1.0} | ({"GPU": 1.0} if needs_gpu else {})
    description = f"a worker node with {format_bundle(bundle)}"
    print(f"Waiting for {description}.")
    group = placement_group([bundle])
    try:
        if not group.wait(timeout_seconds):
            raise WorkerTimeout(timeout_seconds, description).create_error()
        return list_running_nodes()
    finally:
        remove_placement_group(group)
