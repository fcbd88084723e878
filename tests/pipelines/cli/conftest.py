import os
import uuid
from contextlib import closing

import pytest

from infra.local.machine import Machine
from infra.local.network import Host
from infra.local.s3 import BUCKET, S3Server
from infra.local.scratch import ScratchDirectory
from jobs import require_seaweedfs
from veilmatch_pipelines.cli.job import run_job
from veilmatch_pipelines.storage.base import JOB_ENVIRONMENT_VARIABLE
from veilmatch_pipelines.storage.s3_client import S3Client


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """SeaweedFS on loopback."""
    require_seaweedfs()
    with closing(ScratchDirectory(tmp_path_factory.mktemp("s3"))) as scratch:
        server = S3Server(Machine("s3", scratch, Host()))
        try:
            server.start()
            server.wait_until_ready()
            yield server
        finally:
            server.machine.destroy()


@pytest.fixture
def isolated_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "dvc-site"))
    for name in ("AWS_RETRY_MODE", "AWS_MAX_ATTEMPTS"):  # restores what the commands set
        monkeypatch.setenv(name, "")
        monkeypatch.delenv(name)


@pytest.fixture
def s3_url(s3_server, isolated_caches, monkeypatch):
    """An empty prefix, which this process can access."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in (s3_server.variables | {"NO_PROXY": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    yield f"s3://{BUCKET}/{uuid.uuid4().hex}"
    S3Client.clear_instance_cache()


@pytest.fixture
def submit_job():
    """Runs a job in this process, as `ray job submit` would on the head node."""

    def submit_job(last_stage):
        with pytest.MonkeyPatch.context() as patch:
            for name in (
                "RAY_JOB_CONFIG_JSON_ENV_VAR",
                JOB_ENVIRONMENT_VARIABLE,
                "PYTHONUNBUFFERED",
                "OMP_NUM_THREADS",
            ):
                patch.setenv(name, "1")
            run_job(last_stage)

    return submit_job
