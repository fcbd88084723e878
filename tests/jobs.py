"""Small workspaces, and jobs that submit them to a test cluster."""

import os
import re
import shutil
import subprocess
import sys
import time

import pytest

from veilmatch_pipelines.workspace.creation import init_workspace
from workspaces import SHORT_TRAINING, edit_params

TIMEOUT_SECONDS = 1200
TRAINING_ONLY = {
    "features.enabled": False,
    "backbone.name": "iris_texture",
    "backbone.variant": None,
    "backbone.pretrained": False,
    "graph.nodes": 8,
    "graph.radius": 0.4,
    "matching.cohort": 10,
    "train.freeze": "nothing",
    "train.steps": 120,
    "train.validate_every": 12,
    "train.people_per_batch": 4,
    "train.validation_photos": 12,
    "tune.enabled": False,
}
FULL_PIPELINE = SHORT_TRAINING | {
    "features.enabled": True,
    "features.name": "facenet",
    "features.variant": "casia-webface",
    "graph.nodes": {"choice": [4, 8]},
    "siamese.z": 2,
    "tune.enabled": True,
    "open_set.gallery_sizes": [3],
    "evaluate.occlusions": [0.3],
    "evaluate.gallery_sizes": [3],
    "evaluate.galleries": 3,
}
# Ray Train registers a checkpoint when it next polls, and at the latest before it accepts another.
AFTER_CHECKPOINT_PATTERN = r"Step (4[2-9]|[5-9]\d)/120"


def require_seaweedfs():
    if not shutil.which("weed"):
        assert not os.environ.get("CI"), "CI must install SeaweedFS"
        pytest.skip("SeaweedFS's `weed` is not on PATH; `make seaweedfs` installs it")


def create_small_workspace(directory, source, overrides=None):
    init_workspace(directory, "quickstart")
    data = {"data.source": source, "data.sha256": None, "data.layout": "folders"}
    edit_params(directory, data | TRAINING_ONLY | (overrides or {}))
    return directory


def upload_path(cluster, path, key):
    code = "import sys, s3fs; s3fs.S3FileSystem().put(*sys.argv[1:], recursive=True)"
    source = f"{path}/" if path.is_dir() else str(path)
    cluster.run([sys.executable, "-c", code, source, f"{cluster.bucket}/{key}"], check=True)


class BackgroundCommand:
    """A command whose output can be read while it runs."""

    def __init__(self, popen, command, directory, log_file):
        self.log_file = log_file
        with log_file.open("wb") as stream:
            self.process = popen(
                command, cwd=directory, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream
            )

    @property
    def output(self):
        return self.log_file.read_text(errors="replace")

    def wait_for_output(self, pattern):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (match := re.search(pattern, self.output)):
            assert self.process.poll() is None, self.output
            assert time.monotonic() < deadline, self.output
            time.sleep(0.1)
        return match

    def wait(self, *, succeeds=True):
        try:
            exit_code = self.process.wait(TIMEOUT_SECONDS)
        finally:
            if self.process.poll() is None:
                self.process.kill()
        assert succeeds is None or (exit_code == 0) == succeeds, self.output
        return self.output


class ClusterWorkspace:
    """A workspace on the workstation, whose images and storage are in the cluster's S3."""

    def __init__(self, cluster, parent, overrides=None):
        self.cluster, self.parent, self.command_count = cluster, parent, 0
        bucket = f"s3://{cluster.bucket}"
        overrides = {"resources.storage": f"{bucket}/{parent.name}"} | (overrides or {})
        self.directory = create_small_workspace(parent / "work", f"{bucket}/images", overrides)

    def start_command(self, command):
        self.command_count += 1
        log_file = self.parent / f"{self.command_count}.log"
        return BackgroundCommand(self.cluster.popen, command.split(), self.directory, log_file)

    def submit_job(self, last_stage=""):
        return self.start_command(f"ray job submit --working-dir . -- veilmatch job {last_stage}")

    def pull_weights(self):
        self.start_command("veilmatch pull train_dgr --all").wait()
        return (self.directory / "outputs/networks/dgr.safetensors").read_bytes()


def parse_resume_step(output):
    return int(re.search(r"Resuming at step (\d+)", output)[1])


def find_processes(processes, command_text):
    return [process for process in processes if command_text in " ".join(process.cmdline())]
