"""`dvc repro` on one machine, interrupted in each way."""

import os
import signal
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest

from jobs import (
    AFTER_CHECKPOINT_PATTERN,
    BackgroundCommand,
    create_small_workspace,
    find_processes,
    parse_resume_step,
)
from workspaces import run_shell

pytestmark = pytest.mark.cluster


def kill_worker(dvc, processes):
    find_processes(processes, "RayTrainWorker")[0].kill()


def kill_driver(dvc, processes):
    find_processes(processes, "stage train_dgr")[-1].kill()


def send_sigint(dvc, processes):
    os.killpg(dvc.pid, signal.SIGINT)


@pytest.mark.parametrize("failure", [kill_worker, kill_driver, send_sigint])
def test_run_resumes_from_checkpoint_and_leaks_no_process(
    failure, images, reference_weights, tmp_path
):
    directory = create_small_workspace(tmp_path / "work", str(images))
    weights = directory / "outputs/networks/dgr.safetensors"
    # A terminal's commands have their own process group, and do not ignore Ctrl-C.
    popen_in_foreground = partial(
        psutil.Popen,
        process_group=0,
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
    )
    command = [Path(sys.executable).with_name("dvc"), "repro", "train_dgr"]
    run = BackgroundCommand(popen_in_foreground, command, directory, tmp_path / "log")
    run.wait_for_output(AFTER_CHECKPOINT_PATTERN)
    processes = run.process.children(recursive=True)
    failure(run.process, processes)
    output = run.wait(succeeds=failure is kill_worker)
    _, remaining = psutil.wait_procs(processes, 20)
    assert [each.cmdline() for each in remaining if each.status() != psutil.STATUS_ZOMBIE] == []
    if failure is not kill_worker:
        assert not weights.exists()
        output = run_shell("dvc repro train_dgr", directory).output
    assert parse_resume_step(output) >= 24
    assert weights.read_bytes() == reference_weights
