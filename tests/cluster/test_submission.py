"""The full pipeline, through the Jobs API, on two nodes that share no directory."""

import json
import re
import shutil
from types import SimpleNamespace

import pytest

from jobs import FULL_PIPELINE, ClusterWorkspace, create_small_workspace, upload_path
from veilmatch import Recognizer
from workspaces import edit_params, run_shell


@pytest.fixture(scope="module")
def job(cluster, facenet_weights, tmp_path_factory):
    upload_path(cluster, facenet_weights, "facenet.pt")
    overrides = FULL_PIPELINE | {"features.weights": f"s3://{cluster.bucket}/facenet.pt"}
    workspace = ClusterWorkspace(cluster, tmp_path_factory.mktemp("full"), overrides)
    output = workspace.submit_job().wait()
    workspace.start_command("veilmatch pull").wait()
    return SimpleNamespace(
        workspace=workspace, output=output, outputs=workspace.directory / "outputs"
    )


def parse_executed_stages(output):
    return re.findall(r"Running stage '(\w+)'", output)


def test_pull_returns_model_and_report(job, cluster, images):
    assert "2 DDP workers" in job.output
    assert all(any(node.folder.rglob("veilmatch/files/*")) for node in cluster.workers)
    image = images / "s1" / "1.pgm"
    assert Recognizer.load(job.outputs / "model").verify(image, image, far=0.1).same
    assert len(json.loads((job.outputs / "tune/trials.json").read_text())["dgr"]) == 2
    assert "siamese" in json.loads((job.outputs / "metrics.json").read_text())["open_set"]["3"]
    assert "</html>" in (job.outputs / "report.html").read_text()
    assert not (job.outputs / "crops").exists()


def test_credentials_are_absent_from_logs_results_and_job_metadata(job, cluster):
    metadata = job.workspace.start_command("ray job list").wait()
    assert "veilmatch job" in metadata
    logs = [
        file for node in (cluster.head, *cluster.workers) for file in node.folder.rglob("logs/*")
    ]
    assert logs
    files = [file for file in (*logs, *job.workspace.directory.rglob("*")) if file.is_file()]
    for content in (job.output.encode(), metadata.encode(), *(f.read_bytes() for f in files)):
        assert not any(secret.encode() in content for secret in cluster.secrets)


@pytest.mark.cluster
def test_second_job_skips_finished_stages_on_new_head(job, cluster):
    [cache] = cluster.head.folder.rglob("veilmatch/jobs")
    shutil.rmtree(cache.parent)
    assert parse_executed_stages(job.workspace.submit_job().wait()) == ["check"]


@pytest.mark.cluster
def test_local_run_gives_same_model_and_metrics(job, images, facenet_weights, tmp_path):
    overrides = FULL_PIPELINE | {"features.weights": str(facenet_weights), "resources.workers": 2}
    run_shell("dvc repro", create_small_workspace(tmp_path, str(images), overrides))
    for name in ("model/model.json", "metrics.json"):
        assert (tmp_path / "outputs" / name).read_text() == (job.outputs / name).read_text()


@pytest.mark.cluster
def test_sweep_runs_alone_and_new_image_is_processed_once(job, cluster, shared_data):
    edit_params(job.workspace.directory, {"tune.steps": 6})
    error_output = job.workspace.start_command("veilmatch pull tune").wait(succeeds=False)
    assert "no finished job with the settings" in error_output
    upload_path(cluster, shared_data / "orl/s1/9.pgm", "images/s1/9.pgm")
    [cache] = cluster.head.folder.rglob("veilmatch/jobs")
    shutil.rmtree(cache.parent)
    output = job.workspace.submit_job("tune").wait()
    assert parse_executed_stages(output)[-1] == "tune"
    assert "1 were new" in output
    assert "features of 1 new" in output
    job.workspace.start_command("veilmatch pull tune").wait()
    trials = json.loads((job.outputs / "tune/trials.json").read_text())["dgr"]
    assert max(trial["history"][-1]["step"] for trial in trials) == 6
