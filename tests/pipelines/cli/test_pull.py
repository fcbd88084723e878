"""Jobs of a one-stage pipeline, which copies a model, through SeaweedFS."""

import json
from pathlib import Path

import pytest

from jobs import create_small_workspace
from veilmatch.errors import VeilmatchError
from veilmatch_pipelines.cli import job_records
from veilmatch_pipelines.cli.pull import pull_results
from veilmatch_pipelines.storage.s3_client import S3Client
from workspaces import edit_params

PIPELINE = """
stages:
  check:
    cmd: mkdir -p outputs/model && cp model.json outputs/model
    deps: [model.json]
    outs: [outputs/model]
"""


@pytest.fixture
def train_model(s3_url, submit_job, tmp_path, monkeypatch):
    S3Client().pipe_file(f"{s3_url}/images/a/1.jpg", b"image")
    overrides = {"resources.storage": f"{s3_url}/job", "backbone.weights": "weights.pt"}
    overrides["backbone.pretrained"] = True
    monkeypatch.chdir(create_small_workspace(tmp_path / "work", f"{s3_url}/images", overrides))
    Path("dvc.yaml").write_text(PIPELINE)
    Path("weights.pt").write_bytes(b"weights")

    def train_model(digit):
        Path("model.json").write_text(json.dumps({"id": digit * 12}))
        submit_job("check")

    return train_model


def read_model_id():
    return json.loads(Path("outputs/model/model.json").read_text())["id"]


def test_pull_keeps_every_lock_file_and_model(train_model):
    locks = []
    for digit in "123":
        train_model(digit)
        pull_results("check")
        assert read_model_id() == digit * 12
        locks.append(Path("dvc.lock").read_bytes())
    assert "saved as" not in pull_results("check")
    assert sorted(file.read_bytes() for file in Path().glob("dvc.lock.*.bak")) == sorted(locks[:2])
    assert sorted(path.name for path in Path("models").iterdir()) == [d * 12 for d in "123"]


def test_pull_rejects_stale_result_with_cause(train_model, s3_url, monkeypatch):
    def assert_rejected(cause):
        with pytest.raises(VeilmatchError, match=cause):
            pull_results("check")
        assert not Path("dvc.lock").exists()

    train_model("1")
    Path("weights.pt").write_bytes(b"other weights")
    assert_rejected("the content of backbone.weights changed")
    Path("weights.pt").unlink()
    assert_rejected("cannot be verified on this machine.*weights.pt")
    Path("weights.pt").write_bytes(b"weights")
    S3Client().pipe_file(f"{s3_url}/images/b/1.jpg", b"image")
    assert_rejected("the content of data.source changed")
    edit_params(Path(), {"seed": 1})
    assert_rejected("no finished job with the settings")
    train_model("2")
    monkeypatch.setattr(job_records, "compute_run_name", lambda *_: "code-of-another-version")
    assert_rejected("different version of veilmatch's code")
    pull_results("check", allow_stale=True)
    assert read_model_id() == "2" * 12


def test_failed_pull_keeps_lock_file_and_model(train_model, s3_url):
    train_model("1")
    pull_results("check")
    lock = Path("dvc.lock").read_bytes()
    train_model("2")
    S3Client().rm(f"{s3_url}/job/dvc", recursive=True)
    with pytest.raises(VeilmatchError, match="DVC"):
        pull_results("check")
    assert Path("dvc.lock").read_bytes() == lock
    assert Path("models", "1" * 12, "model.json").exists()
