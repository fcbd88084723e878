"""After each failure, a job produces the weights of an uninterrupted local run."""

import time

import pytest

from jobs import AFTER_CHECKPOINT_PATTERN, find_processes, parse_resume_step
from workspaces import edit_params

pytestmark = pytest.mark.cluster


@pytest.fixture
def training(workspace):
    job = workspace.submit_job("train_dgr")
    job.wait_for_output(AFTER_CHECKPOINT_PATTERN)
    return job


def test_job_resumes_after_worker_is_killed(cluster, workspace, training, reference_weights):
    find_processes(cluster.workers[1].processes(), "RayTrainWorker")[0].kill()
    assert parse_resume_step(training.wait()) >= 24
    assert workspace.pull_weights() == reference_weights


def test_job_resumes_after_node_is_lost(cluster, workspace, training, reference_weights):
    cluster.lose(cluster.workers[0])
    cluster.add_worker()
    assert parse_resume_step(training.wait()) >= 24
    assert workspace.pull_weights() == reference_weights


def test_job_survives_s3_outage(cluster, workspace, training, reference_weights):
    cluster.stop_s3()
    time.sleep(30)
    assert "Step 120/" not in training.output
    cluster.start_s3()
    training.wait()
    assert workspace.pull_weights() == reference_weights


def test_next_job_resumes_after_driver_is_killed(cluster, workspace, training, reference_weights):
    for process in find_processes(cluster.head.processes(), "veilmatch job"):
        process.kill()
    training.wait(succeeds=False)
    assert "no finished job" in workspace.start_command("veilmatch pull train_dgr").wait(
        succeeds=False
    )
    assert parse_resume_step(workspace.submit_job("train_dgr").wait()) >= 24
    assert workspace.pull_weights() == reference_weights


def test_stopped_job_resumes_only_with_same_settings(workspace, training, reference_weights):
    name = training.wait_for_output(r"raysubmit_\w+")[0]
    workspace.start_command(f"ray job stop {name}").wait()
    training.wait(succeeds=None)
    edit_params(workspace.directory, {"train.learning_rate": 1e-3})
    assert "Resuming" not in workspace.submit_job("train_dgr").wait()
    assert workspace.pull_weights() != reference_weights
    edit_params(workspace.directory, {"train.learning_rate": 2e-3})
    assert parse_resume_step(workspace.submit_job("train_dgr").wait()) >= 24
    assert workspace.pull_weights() == reference_weights
