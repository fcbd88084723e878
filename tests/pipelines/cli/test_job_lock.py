"""Jobs with separate cache directories, as on the heads of two clusters, share one prefix."""

import time
from pathlib import Path

import pytest

from veilmatch.errors import VeilmatchError
from veilmatch_pipelines.cli import job
from veilmatch_pipelines.params.schema import load_params
from veilmatch_pipelines.storage import leases
from veilmatch_pipelines.storage.s3 import S3Storage
from workspaces import edit_params


@pytest.fixture
def storage(workspace, s3_url):
    edit_params(workspace, {"resources.storage": s3_url})
    set_stage_command("true")
    return S3Storage.from_params(load_params())


def set_stage_command(command):
    Path("dvc.yaml").write_text(f"stages: {{check: {{cmd: '{command}'}}}}")


def test_job_waits_for_lease_of_other_cluster_but_not_of_its_killed_predecessor(
    storage, submit_job, monkeypatch
):
    other_lease, progress_at_waits = leases.Lease(storage, "job"), []

    def release_lease(_):
        progress_at_waits.append(storage.read_json("progress.json"))
        assert list(storage.list_files("leases")) == [other_lease.name]
        storage.delete_files([other_lease.name])

    monkeypatch.setattr(job, "sleep", release_lease)
    with other_lease.hold():
        submit_job("check")
    assert progress_at_waits == [None]
    assert storage.read_json("progress.json")

    name_file = job.get_job_workspace(storage)[0].with_suffix(".lease")
    storage.write_json(name_file.read_text(), "job")  # a killed job leaves its lease
    submit_job("check")
    assert progress_at_waits == [None]
    assert storage.list_files("leases") == {}


def test_expired_lease_stops_running_stage(storage, submit_job, monkeypatch):
    set_stage_command("sleep 60")
    monkeypatch.setattr(leases, "VALIDITY_SECONDS", 1)  # shorter than the renewal interval
    start_time = time.monotonic()
    with pytest.raises(VeilmatchError, match="was not renewed for 1 seconds"):
        submit_job("check")
    assert time.monotonic() - start_time < 50
    assert storage.read_json("progress.json") is None


def test_renewal_extends_lease(storage, monkeypatch):
    monkeypatch.setattr(leases, "RENEWAL_INTERVAL_SECONDS", 0.05)
    with (lease := leases.Lease(storage, "job")).hold():
        first_deadline, timeout = lease._deadline, time.monotonic() + 30
        while lease._deadline == first_deadline:
            assert time.monotonic() < timeout
            time.sleep(0.01)
        assert lease._deadline > first_deadline
