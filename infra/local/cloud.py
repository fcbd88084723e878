"""Starts and terminates worker machines when Ray's autoscaler requests it."""

import json
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from infra.local.machine import Machine
from infra.local.ray_nodes import RayNodes

HEAD_TYPE, WORKER_TYPE = "head", "worker"
POLL_INTERVAL_SECONDS = 0.2


class LocalCloud:
    """Runs a one-CPU worker for each instance of `FileNodeProvider`, up to `max_workers`."""

    def __init__(self, head: Machine, max_workers: int, idle_timeout_seconds: float) -> None:
        self.workers: dict[str, Machine] = {}  # by instance id
        self.worker_counts = [0]  # the number of workers after each change
        self._head, self._directory = head, head.folder / "instances"
        self._stopped = threading.Event()
        self._reconciler: Future[None] | None = None
        self._directory.mkdir()
        head_tags = {"ray-node-type": "head", "ray-user-node-type": HEAD_TYPE}
        (self._directory / f"{head.name}.json").write_text(json.dumps(head_tags))
        self._write_config(max_workers, idle_timeout_seconds)

    @property
    def config_file(self) -> Path:
        return self._head.folder / "autoscaling.yaml"

    @property
    def head_variables(self) -> dict[str, str]:
        import_paths = [str(Path(__file__).resolve().parents[2]), os.environ.get("PYTHONPATH")]
        return _get_instance_variables(self._head.name, HEAD_TYPE) | {
            "RAY_enable_autoscaler_v2": "1",  # as `ray up` and rayjob.yaml do
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
            "PYTHONPATH": os.pathsep.join(filter(None, import_paths)),  # for the provider
        }

    def start(self, ray_nodes: RayNodes, create_machine: Callable[[str], Machine]) -> None:
        def reconcile_workers() -> None:
            while not self._stopped.wait(POLL_INTERVAL_SECONDS):
                instance_ids = {file.stem for file in self._directory.glob("worker-*.json")}
                for instance_id in self.workers.keys() - instance_ids:
                    self.workers.pop(instance_id).destroy()
                    self.worker_counts.append(len(self.workers))
                for instance_id in instance_ids - self.workers.keys():
                    worker = self.workers[instance_id] = create_machine(instance_id)
                    variables = _get_instance_variables(instance_id, WORKER_TYPE)
                    ray_nodes.launch_worker(worker, variables)
                    self.worker_counts.append(len(self.workers))

        pool = ThreadPoolExecutor(1)
        self._reconciler = pool.submit(reconcile_workers)
        pool.shutdown(wait=False)

    def close(self) -> None:
        """Stop reconciling, destroy the workers, and raise any error of the reconciler."""
        self._stopped.set()
        try:
            if self._reconciler:
                self._reconciler.result()
        finally:
            while self.workers:
                self.workers.popitem()[1].destroy()

    def _write_config(self, max_workers: int, idle_timeout_seconds: float) -> None:
        config = {
            "cluster_name": "veilmatch",
            "max_workers": max_workers,
            "idle_timeout_minutes": idle_timeout_seconds / 60,
            "provider": {
                "type": "external",
                "module": "infra.local.node_provider.FileNodeProvider",
                "directory": str(self._directory),
                "disable_node_updaters": True,  # no SSH: `start` runs Ray on each machine
            },
            "head_node_type": HEAD_TYPE,
            "available_node_types": {
                HEAD_TYPE: {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
                WORKER_TYPE: {
                    "resources": {"CPU": 1},
                    "node_config": {},
                    "min_workers": 0,
                    "max_workers": max_workers,
                },
            },
        }
        # Ray requires these keys, and has no defaults for an external provider.
        config |= {"auth": {}, "file_mounts": {}, "cluster_synced_files": []}
        for name in ("initialization", "setup", "head_setup", "worker_setup"):
            config[f"{name}_commands"] = []
        config |= {"head_start_ray_commands": [], "worker_start_ray_commands": []}
        self.config_file.write_text(json.dumps(config))


def _get_instance_variables(instance_id: str, node_type: str) -> dict[str, str]:
    """The autoscaler matches Ray nodes to instances by these variables."""
    return {"RAY_CLOUD_INSTANCE_ID": instance_id, "RAY_NODE_TYPE_NAME": node_type}
