"""Ray Train on a private Ray instance, which has no dashboard and listens only on loopback."""

import uuid
from dataclasses import dataclass
from typing import Any

import ray
from ray.train.torch import TorchConfig
from ray.train.torch import config as torch_config

from veilmatch_pipelines.execution.trainer import FailFastTrainer


class LocalTrainer(FailFastTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        """Omit the placement group cleaner, which needs the dashboard."""
        return [
            callback
            for callback in super()._create_default_callbacks()
            if "PlacementGroupCleaner" not in type(callback).__name__
        ]


@dataclass(kw_only=True)
class FileStoreConfig(TorchConfig):
    """Rendezvous through a file in `directory`: PyTorch's TCP store binds every interface."""

    directory: str

    @property
    def backend_cls(self) -> type:
        return _FileStoreBackend


class _FileStoreBackend(torch_config._TorchBackend):
    def on_start(self, worker_group: Any, backend_config: FileStoreConfig) -> None:
        worker_group.execute(torch_config._set_torch_distributed_env_vars)
        url = f"file://{backend_config.directory}/{uuid.uuid4()}"  # a restart needs an empty store
        futures = [
            worker_group.execute_single_async(
                rank,
                torch_config._setup_torch_process_group,
                backend=backend_config.backend,
                world_rank=rank,
                world_size=len(worker_group),
                init_method=url,
                timeout_s=backend_config.timeout_s,
            )
            for rank in range(len(worker_group))
        ]
        ray.get(futures)
