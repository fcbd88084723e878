import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from veilmatch_pipelines.execution.resources import Resources
from veilmatch_pipelines.params.schema import Params
from veilmatch_pipelines.stages import check, download
from veilmatch_pipelines.workspace import outputs
from workspaces import write_noise_images

TEST_ONLY = {
    "splits.test": 1,
    "splits.validation": 0,
    "splits.calibration": 0,
    "train.enabled": False,
}


def compute_fingerprints(values):
    check.run(Params().with_values(values))
    return json.loads(outputs.FINGERPRINTS.read_bytes())


@pytest.fixture(params=["symlinks", "csv", "csv_in_directory"])
def source(request, workspace, tmp_path):
    """Settings of a dataset whose images, in tmp_path/images, are outside `data.source`."""
    images = write_noise_images(tmp_path / "images", 3, 2)
    (root := tmp_path / "dataset").mkdir()
    if request.param == "symlinks":
        for subject in images.iterdir():
            (root / subject.name).symlink_to(subject)
        return {"data.source": str(root)}
    rows = [f"{file},{file.parent.name}" for file in sorted(images.glob("*/*"))]
    (file := root / "manifest.csv").write_text("\n".join(["path,identity", *rows]))
    return {"data.source": str(file if request.param == "csv" else root), "data.layout": "manifest"}


def test_fingerprint_covers_images_outside_source(source, tmp_path):
    fingerprints = [compute_fingerprints(source)["data.source"]]
    assert compute_fingerprints(source)["data.source"] == fingerprints[0]
    image = tmp_path / "images/s1/0.png"
    stat = image.stat()
    image.with_suffix(".new").write_bytes(image.read_bytes()[::-1])
    image.with_suffix(".new").replace(image)
    os.utime(image, ns=(stat.st_atime_ns, stat.st_mtime_ns))  # the same size and mtime
    fingerprints.append(compute_fingerprints(source)["data.source"])
    image.unlink()
    fingerprints.append(compute_fingerprints(source)["data.source"])
    assert len(set(fingerprints)) == 3


def test_touching_images_leaves_manifest_unchanged(source, tmp_path):
    manifests = []
    for timestamp in (1, 2):
        os.utime(tmp_path / "images/s1/0.png", (timestamp, timestamp))
        download.fetch_data(Params().with_values(source | TEST_ONLY))
        manifests.append([file.read_bytes() for file in sorted(outputs.MANIFEST.iterdir())])
    assert manifests[0] == manifests[1]


def test_explicit_resources_are_validated_once(workspace, monkeypatch):
    calls = []
    monkeypatch.setattr(Resources, "from_params", calls.append)
    for workers in (None, 1, 1, 2):
        compute_fingerprints({"resources.workers": workers})
    assert [params.resources.workers for params in calls] == [1, 2]


def test_check_disables_spin_waiting_and_imports_neither_torch_nor_ray(workspace):
    script = (
        "import os, sys; from veilmatch_pipelines.stages import run_stage; run_stage('check');"
        "print(os.environ['OMP_WAIT_POLICY'], *{'torch', 'ray'} & set(sys.modules))"
    )
    environment = {key: value for key, value in os.environ.items() if key != "OMP_WAIT_POLICY"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.split() == ["PASSIVE"]


def test_s3_inputs_are_fingerprinted_on_every_run(workspace, monkeypatch):
    versions = iter("abcd")
    location = SimpleNamespace(compute_fingerprint=lambda: next(versions))
    monkeypatch.setattr("veilmatch_pipelines.storage.s3_source.Location", lambda url: location)
    values = {"data.source": "s3://bucket/images/", "backbone.weights": "s3://bucket/weights.pt"}
    assert compute_fingerprints(values) == {"data.source": "a", "backbone.weights": "b"}
    assert compute_fingerprints(values) == {"data.source": "c", "backbone.weights": "d"}
