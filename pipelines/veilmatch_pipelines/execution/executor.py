"""Where a stage runs: on this machine, or on the Ray cluster of a job."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, ClassVar

from veilmatch_pipelines.execution import session
from veilmatch_pipelines.execution.gpus import select_usable_gpus
from veilmatch_pipelines.execution.nodes import Node, has_running_node, list_cluster_nodes
from veilmatch_pipelines.params.schema import Params, ResourceSettings
from veilmatch_pipelines.storage.base import is_cluster_job


class Executor(ABC):
    """The behavior that differs between a workstation and a cluster."""

    is_worker: ClassVar[bool]
    """Whether the driver's machine is a worker. If so, it runs small workloads without Ray."""
    max_train_restarts: ClassVar[int]
    keeps_final_checkpoint: ClassVar[bool]
    worker_timeout_seconds = ResourceSettings().worker_timeout_seconds

    def start(self, settings: ResourceSettings) -> None:
        """Set the environment of the driver and workers. Call before importing Ray or PyTorch."""
        self.worker_timeout_seconds = settings.worker_timeout_seconds
        variables = dict(session.RAY_ENVIRONMENT)
        if settings.gpus == 0:
            variables["CUDA_VISIBLE_DEVICES"] = ""
        if policy := os.environ.get("OMP_WAIT_POLICY"):
            variables["OMP_WAIT_POLICY"] = policy
        os.environ.update(variables)
        self._configure_ray(variables)

    def has_known_nodes(self, settings: ResourceSettings) -> bool:
        """Return whether `list_nodes` returns without starting a node."""
        return True

    def describe_unusable_gpus(self) -> str:
        """Return why `list_nodes` omits GPUs, or an empty string."""
        return ""

    @abstractmethod
    def list_nodes(self, params: Params) -> list[Node]:
        """Return the nodes that can run tasks, including those that an autoscaler may add."""

    @abstractmethod
    def open_session(self, cpu_count: int, gpu_count: int) -> AbstractContextManager[None]:
        """Return a context in which Ray is connected."""

    @abstractmethod
    def create_trainer(self, train_loop: Callable[..., None], backend: str, **options: Any) -> Any:
        """Return a TorchTrainer with these `options`. Call inside `open_session`."""

    @abstractmethod
    def _configure_ray(self, variables: Mapping[str, str]) -> None: ...


class LocalExecutor(Executor):
    """Starts a private Ray instance for each session."""

    is_worker = True
    max_train_restarts = 2
    keeps_final_checkpoint = False

    def describe_unusable_gpus(self) -> str:
        return select_usable_gpus()[1]

    def list_nodes(self, params: Params) -> list[Node]:
        from ray._private.utils import get_num_cpus  # respects a container's CPU quota

        cpu_count = min(get_num_cpus(override_docker_cpu_warning=True), os.process_cpu_count() or 1)
        return [Node(cpu_count, select_usable_gpus()[0])]

    @contextmanager
    def open_session(self, cpu_count: int, gpu_count: int) -> Iterator[None]:
        with (
            session.run_private_ray(cpu_count, gpu_count) as self._directory,
            session.propagate_interrupt(),
        ):
            yield

    def create_trainer(self, train_loop: Callable[..., None], backend: str, **options: Any) -> Any:
        from veilmatch_pipelines.execution.local_trainer import FileStoreConfig, LocalTrainer

        config = FileStoreConfig(backend=backend, directory=self._directory)
        return LocalTrainer(train_loop, torch_config=config, **options)

    def _configure_ray(self, variables: Mapping[str, str]) -> None:
        session.configure_private_ray()


class ClusterExecutor(Executor):
    """Uses the cluster on whose head node `veilmatch job` runs."""

    is_worker = False
    max_train_restarts = 10  # spot instances are preempted
    keeps_final_checkpoint = True  # the job may fail before it uploads the stage's outputs

    def has_known_nodes(self, settings: ResourceSettings) -> bool:
        return bool(settings.max_nodes) or has_running_node(needs_gpu=bool(settings.gpus))

    def list_nodes(self, params: Params) -> list[Node]:
        return list_cluster_nodes(params)

    def open_session(self, cpu_count: int, gpu_count: int) -> AbstractContextManager[None]:
        return session.propagate_interrupt()

    def create_trainer(self, train_loop: Callable[..., None], backend: str, **options: Any) -> Any:
        from ray.train.torch import TorchConfig

        from veilmatch_pipelines.execution.trainer import FailFastTrainer

        return FailFastTrainer(train_loop, torch_config=TorchConfig(backend=backend), **options)

    def _configure_ray(self, variables: Mapping[str, str]) -> None:
        import ray

        address = os.environ.get("RAY_ADDRESS", "auto")  # `ray job submit` sets it
        # Without it, Ray Train's controller queries the latest Ray instance on the machine.
        runtime_env = {"env_vars": {**variables, "RAY_ADDRESS": address}}
        ray.init(address=address, logging_level="warning", runtime_env=runtime_env)


@cache
def get_executor() -> Executor:
    """Return this process's executor, which is chosen on the first call."""
    return ClusterExecutor() if is_cluster_job() else LocalExecutor()
