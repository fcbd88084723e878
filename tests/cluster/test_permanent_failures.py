"""Tasks, trials and training stop at an error that a retry would repeat."""

import shlex
import sys

import pytest

from jobs import create_small_workspace
from workspaces import run_shell

pytestmark = pytest.mark.cluster

# Prints the error of each scenario, and the number of times that its function started.
SCRIPT = """
import os, sys, time
from contextlib import nullcontext
from pathlib import Path
from veilmatch_pipelines.execution.executor import Node, get_executor
from veilmatch_pipelines.params.schema import Params
params = Params().with_values({"tune.trials": 1})
executor = get_executor()
executor.start(params.resources)
import ray.train, torch
from veilmatch.errors import VeilmatchError
from veilmatch_pipelines.execution.failures import unwrap_ray_errors
from veilmatch_pipelines.execution.parallel import run_jobs
from veilmatch_pipelines.execution.resources import Resources
from veilmatch_pipelines.execution.sweep import run_sweep
from veilmatch_pipelines.params.search_space import Space

scenario, directory = sys.argv[1], Path.cwd()
gpu_count = int(scenario == "unusable_gpu")
if scenario == "no_worker":
    executor.worker_timeout_seconds = 2
# The nodes that the settings promise, which Ray's differ from in `no_worker`.
executor.list_nodes = lambda _: [Node(1, gpu_count)]

def run_task(function):
    run_jobs(function, [()], Resources.from_params(params), 0)

def run_trial(function):
    run_sweep("sweep", lambda _: function(), {"x": Space(choice=(1, 2))}, "metric", 2, params)

def run_training(function):
    with unwrap_ray_errors():
        executor.create_trainer(
            function,
            "nccl" if gpu_count else "gloo",
            scaling_config=ray.train.ScalingConfig(
                use_gpu=bool(gpu_count), resources_per_worker={"CPU": 1}
            ),
            run_config=ray.train.RunConfig(
                storage_path=str(directory), failure_config=ray.train.FailureConfig(2)
            ),
        ).fit()

with executor.open_session(int(scenario != "no_worker"), gpu_count):
    executor.open_session = lambda *_: nullcontext()
    for run in (run_task, run_trial, run_training):
        (log := directory / run.__name__).touch()

        def allocate_memory():
            log.write_text(log.read_text() + "x")
            if scenario == "memory_monitor":
                ballast = b"x" * 3 * 2**30
                time.sleep(120)
            torch.empty(2**60, dtype=torch.uint8)

        try:
            run(allocate_memory)
        except VeilmatchError as error:
            print(f"Result: {len(log.read_text())} attempts. {error}")
"""


def run_scenario(scenario, directory, **variables):
    command = shlex.join([sys.executable, "-c", SCRIPT, scenario])
    output = run_shell(command, directory, **variables).output
    results = [line for line in output.splitlines() if line.startswith("Result: ")]
    assert len(results) == 3, output
    return results


def test_allocation_failure_is_not_retried(tmp_path):
    for result in run_scenario("allocation", tmp_path):
        assert "1 attempts. A worker ran out of memory" in result


def test_worker_killed_by_memory_monitor_is_not_retried(tmp_path):
    from ray._common.utils import get_system_memory
    from ray._private.utils import get_used_memory

    threshold = (get_used_memory() + 4 * 2**30) / get_system_memory()
    if threshold > 0.8:
        pytest.skip("this test needs more free memory")
    for result in run_scenario(
        "memory_monitor", tmp_path, RAY_memory_usage_threshold=f"{threshold}"
    ):
        assert "1 attempts. A worker ran out of memory" in result


def test_wait_for_worker_times_out(tmp_path):
    for result in run_scenario("no_worker", tmp_path):
        assert "0 attempts. Timed out after 2 seconds waiting for" in result


def test_unusable_gpu_of_worker_is_reported(tmp_path):
    for result in run_scenario("unusable_gpu", tmp_path, CUDA_VISIBLE_DEVICES="99"):
        assert "0 attempts. CUDA cannot use GPU 99 of the node" in result


def test_divergence_is_not_retried(images, tmp_path):
    create_small_workspace(tmp_path, str(images), {"train.learning_rate": 1e30, "train.steps": 10})
    result = run_shell("dvc repro train_dgr", tmp_path, check=False)
    assert result.code != 0
    assert "Training diverged" in result.output
    assert result.output.count("Step 1/10") == 1, result.output
