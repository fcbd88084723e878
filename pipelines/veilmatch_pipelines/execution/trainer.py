"""A TorchTrainer that restarts only after transient failures, and limits the wait for workers."""

import math
import os
from typing import Any

from ray.train import ControllerError, TrainingFailedError
from ray.train.torch import TorchTrainer
from ray.train.v2._internal import constants
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2._internal.execution.callback import WorkerGroupCallback
from ray.train.v2._internal.execution.failure_handling import DefaultFailurePolicy, FailureDecision

from veilmatch_pipelines.execution.executor import get_executor
from veilmatch_pipelines.execution.failures import find_permanent_error
from veilmatch_pipelines.execution.gpus import require_assigned_gpu
from veilmatch_pipelines.execution.nodes import WorkerTimeout, format_bundle

MAX_START_ATTEMPT_SECONDS = 60  # the controller ignores SIGINT during an attempt


class FailFastTrainer(TorchTrainer):
    def fit(self) -> Any:
        try:
            return super().fit()
        except ControllerError as error:
            if not _is_start_timeout(error):
                raise
            scaling = self.scaling_config
            bundle = format_bundle(scaling.resources_per_worker or {})
            description = f"{scaling.num_workers} training workers with {bundle} each"
            timeout = WorkerTimeout(get_executor().worker_timeout_seconds, description)
            raise timeout.create_error() from None

    def _create_default_callbacks(self) -> list[Any]:
        return [_GpuCheck(), *super()._create_default_callbacks()]

    def _initialize_and_run_controller(self, **arguments: Any) -> Any:
        timeout_seconds = get_executor().worker_timeout_seconds
        attempt_count = math.ceil(timeout_seconds / MAX_START_ATTEMPT_SECONDS)
        attempt_seconds = timeout_seconds / attempt_count
        os.environ[constants.WORKER_GROUP_START_TIMEOUT_S_ENV_VAR] = str(attempt_seconds)
        arguments["failure_policy"] = _FailurePolicy(self.run_config.failure_config, attempt_count)
        return super()._initialize_and_run_controller(**arguments)


class _GpuCheck(WorkerGroupCallback):
    """Reports an unusable GPU before NCCL is initialized on it."""

    def after_worker_group_start(self, worker_group: Any) -> None:
        worker_group.execute(require_assigned_gpu)


class _FailurePolicy(DefaultFailurePolicy):
    def __init__(self, failure_config: Any, max_start_attempts: int) -> None:
        super().__init__(failure_config)
        self.max_start_attempts, self.timeout_count = max_start_attempts, 0

    def make_decision(self, training_failed_error: TrainingFailedError) -> FailureDecision:
        if _is_start_timeout(training_failed_error):
            self.timeout_count += 1
            has_attempts = self.timeout_count < self.max_start_attempts
            return FailureDecision.RETRY if has_attempts else FailureDecision.RAISE
        self.timeout_count = 0  # each restart has the full timeout
        if find_permanent_error(training_failed_error):
            return FailureDecision.RAISE
        return super().make_decision(training_failed_error)


def _is_start_timeout(error: TrainingFailedError) -> bool:
    return isinstance(getattr(error, "controller_failure", None), WorkerGroupStartupTimeoutError)
