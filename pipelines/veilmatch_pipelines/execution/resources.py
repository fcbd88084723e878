"""Worker and GPU counts, validated so that an infeasible request fails without a wait."""

import math
from dataclasses import dataclass

from veilmatch.errors import SettingsError
from veilmatch_pipelines.execution.executor import get_executor
from veilmatch_pipelines.execution.nodes import Node
from veilmatch_pipelines.params.schema import Params

DEFAULT_CPU_WORKERS = 2
TASKS_PER_GPU = 8


@dataclass(frozen=True)
class Resources:
    cpus: int
    gpus: int
    workers: int  # DDP workers
    nodes: tuple[Node, ...]

    @classmethod
    def from_params(cls, params: Params) -> Resources:
        """Resolve `params.resources`. Raise SettingsError if the nodes cannot satisfy it."""
        nodes, requested = tuple(get_executor().list_nodes(params)), params.resources
        cpus, available_gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
        gpus = available_gpus if requested.gpus is None else requested.gpus
        if gpus > available_gpus:
            raise SettingsError(
                f"resources.gpus is {gpus}, but {available_gpus} GPUs are available. "
                "Lower it, or set it to null to use all of them. "
                f"{get_executor().describe_unusable_gpus()}".rstrip()
            )
        max_workers, worker_unit = (gpus, "GPUs") if 0 < gpus <= cpus else (cpus, "CPU cores")
        for name, count, limit, unit in (
            ("resources.workers", requested.workers or 1, max_workers, worker_unit),
            ("tune.parallel_trials", params.tune.parallel_trials, cpus, "CPU cores"),
        ):
            if count > limit:
                raise SettingsError(
                    f"{name} is {count}, but {limit} {unit} are available and each needs one. "
                    f"Set it to {limit} or fewer."
                )
        space = params.spaces.get("train.people_per_batch")
        batch_sizes = space.extremes if space else (params.train.people_per_batch,)
        divisors = [n for n in range(1, max_workers + 1) if math.gcd(*batch_sizes) % n == 0]
        if requested.workers and requested.workers not in divisors:
            raise SettingsError(
                f"train.people_per_batch must be a multiple of resources.workers "
                f"({requested.workers}); got {', '.join(map(str, batch_sizes))}."
            )
        workers = requested.workers or max(n for n in divisors if gpus or n <= DEFAULT_CPU_WORKERS)
        return cls(cpus, gpus, workers, nodes)

    def get_bundle(self, actor_count: int) -> dict[str, float]:
        """Return the Ray resources of one of `actor_count` concurrent actors, each on one node."""
        actors_per_gpu = math.ceil(actor_count / self.gpus) if self.gpus else 0

        def is_feasible(cpus: int) -> bool:
            capacities = (
                min(node.cpus // cpus, node.gpus * actors_per_gpu if self.gpus else actor_count)
                for node in self.nodes
            )
            return sum(capacities) >= actor_count

        max_cpus = max(node.cpus for node in self.nodes)
        if self.gpus:  # reserves cores for each node's other GPUs
            max_cpus = max(n.cpus // (n.gpus * actors_per_gpu) for n in self.nodes if n.gpus)
        return {
            "CPU": next(filter(is_feasible, range(max_cpus, 0, -1)), 1),
            "GPU": int(1000 / actors_per_gpu) / 1000 if self.gpus else 0,
        }

    @property
    def max_concurrent_tasks(self) -> int:
        """The number of single-core tasks that can run at once."""
        if not self.gpus:
            return self.cpus
        return min(sum(node.cpus for node in self.nodes if node.gpus), self.gpus * TASKS_PER_GPU)
