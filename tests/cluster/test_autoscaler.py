"""Jobs on Ray's autoscaler, from a head with no CPUs and no workers."""

import json
import time

import pytest

from infra.local_cluster import LocalCluster
from jobs import FULL_PIPELINE, ClusterWorkspace, require_seaweedfs, upload_path
from veilmatch import Recognizer
from workspaces import SHORT_TRAINING, edit_params

pytestmark = pytest.mark.cluster


def describe_shape(max_nodes):
    shape = {"max_nodes": max_nodes, "cpus_per_node": 1, "gpus_per_node": 0}
    return {f"resources.{key}": value for key, value in shape.items()}


@pytest.fixture(scope="module")
def autoscaling_cluster(images, tmp_path_factory):
    require_seaweedfs()
    directory = tmp_path_factory.mktemp("autoscaling")
    options = {"max_workers": 2, "idle_timeout_seconds": 2, "loopback": True}
    with LocalCluster(directory, workers=0, **options) as cluster:
        upload_path(cluster, images, "images")
        yield cluster


@pytest.fixture
def cluster(autoscaling_cluster):
    wait_for_scale_down(autoscaling_cluster)
    autoscaling_cluster.cloud.worker_counts.clear()
    return autoscaling_cluster


def wait_for_scale_down(cluster):
    deadline = time.monotonic() + 120
    while cluster.cloud.workers:
        assert time.monotonic() < deadline, "The workers did not idle out."
        time.sleep(0.2)


def test_full_job_starts_workers_on_demand(cluster, images, facenet_weights, tmp_path):
    upload_path(cluster, facenet_weights, "facenet.pt")
    overrides = {"features.weights": f"s3://{cluster.bucket}/facenet.pt"} | describe_shape(2)
    workspace = ClusterWorkspace(cluster, tmp_path, FULL_PIPELINE | overrides)
    job = workspace.submit_job()
    job.wait_for_output("Running stage 'download'")
    assert cluster.cloud.worker_counts == []
    assert "2 DDP workers" in job.wait()
    wait_for_scale_down(cluster)
    assert max(cluster.cloud.worker_counts) == 2
    assert cluster.cloud.worker_counts.count(0) >= 3  # at the end, and at least twice before
    raw_files = list(cluster.head.folder.rglob("outputs/raw/**/*.pgm"))
    assert [file.stat().st_size for file in raw_files] == [0] * 160

    workspace.start_command("veilmatch pull").wait()
    outputs, image = workspace.directory / "outputs", images / "s1/1.pgm"
    assert Recognizer.load(outputs / "model").verify(image, image, far=0.1).same
    assert len(json.loads((outputs / "tune/trials.json").read_text())["dgr"]) == 2


def test_job_infers_shape_and_times_out_beyond_autoscaler_limit(cluster, tmp_path):
    workspace = ClusterWorkspace(cluster, tmp_path, SHORT_TRAINING | {"resources.workers": 2})
    assert "2 DDP workers" in workspace.submit_job("train_dgr").wait()

    edit_params(workspace.directory, {"resources.workers": 4} | describe_shape(2))
    assert "but 2 CPU cores are available" in workspace.submit_job().wait(succeeds=False)

    edit_params(workspace.directory, {"resources.worker_timeout_seconds": 10} | describe_shape(4))
    output = workspace.submit_job("train_dgr").wait(succeeds=False)
    assert "Timed out after 10 seconds waiting for 4 training workers with 1 CPU each" in output
