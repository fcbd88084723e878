"""The pipeline as a Ray job: DVC runs on the head node, with its remote and lock file in S3."""

import os
import random
import shutil
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from itertools import count
from pathlib import Path
from time import sleep

import psutil
from filelock import FileLock, Timeout

from veilmatch.errors import VeilmatchError
from veilmatch.io.files import get_cache_directory, write_atomically
from veilmatch_pipelines.cli.job_records import (
    DATASETS_NAME,
    PROGRESS_NAME,
    Provenance,
    format_command,
    get_result_name,
    get_stages_until,
)
from veilmatch_pipelines.execution.cleanup_watchdog import list_descendants
from veilmatch_pipelines.params.schema import load_params
from veilmatch_pipelines.storage.base import JOB_ENVIRONMENT_VARIABLE, hash_values
from veilmatch_pipelines.storage.dvc_repository import LOCK_FILE, open_repository
from veilmatch_pipelines.storage.leases import Lease
from veilmatch_pipelines.storage.s3 import S3Storage
from veilmatch_pipelines.workspace import outputs
from veilmatch_pipelines.workspace.creation import DVC_CONFIG_FILES, link_code

POLL_INTERVAL_SECONDS = 10
ATTEMPTS_PER_MESSAGE = 30
# The head keeps these between jobs, and never copies them from a submission.
PERSISTENT_NAMES = {".dvc", ".bin", ".git", "components", "pipelines"} | {
    path.name for path in (outputs.CACHE, outputs.OUTPUTS, outputs.MODEL_ARCHIVE, LOCK_FILE)
}


def is_submitted() -> bool:
    """Return whether `ray job submit` started this process."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def get_job_workspace(storage: S3Storage) -> tuple[Path, FileLock]:
    """Return the directory in which this machine runs the jobs of `storage`, and its lock."""
    directory = get_cache_directory() / "jobs" / hash_values(storage.root)
    return directory, FileLock(directory.with_suffix(".lock"))


def run_job(last_stage: str) -> None:
    """Run the stages up to `last_stage`, and record the result in `resources.storage`."""
    params = load_params()
    if not is_submitted():
        raise VeilmatchError(
            "This command runs on a cluster: `ray job submit --working-dir . -- veilmatch job`. "
            "On one machine, run `dvc repro`."
        )
    storage = S3Storage.from_params(params)
    storage.require_access()
    os.environ.update({JOB_ENVIRONMENT_VARIABLE: "1", "PYTHONUNBUFFERED": "1"})
    if os.environ.get("OMP_NUM_THREADS") == "1":  # Ray's default, which suits only workers
        del os.environ["OMP_NUM_THREADS"]
    with (
        _enter_job_workspace(storage),
        _lock_prefix(storage) as lease,
        open_repository(storage, in_job=True) as repository,
    ):
        # Computed first, so that an input that changes during the job makes the result stale.
        provenance = Provenance.compute(params)
        datasets = storage.read_json(DATASETS_NAME) or {}
        LOCK_FILE.unlink(missing_ok=True)
        if lock_text := storage.read_json(PROGRESS_NAME):
            LOCK_FILE.write_text(lock_text, encoding="utf-8")
        for stage in get_stages_until(last_stage):
            # Only `check` can detect a change to the inputs in S3.
            repository.reproduce(stage, single_item=True, force=stage == "check", pull=True)
            repository.push(stage, run_cache=True)
            lease.require_valid()
            storage.write_json(PROGRESS_NAME, lock_text := LOCK_FILE.read_text(encoding="utf-8"))
            datasets[stage] = provenance.dataset
            storage.write_json(DATASETS_NAME, datasets)
        storage.write_json(get_result_name(params, last_stage), provenance.to_result(lock_text))
    print(f"Done. In the workspace, run `{format_command('pull', last_stage)}`.", flush=True)


@contextmanager
def _lock_prefix(storage: S3Storage) -> Iterator[Lease]:
    """Wait until no job or `prune` on any machine uses `storage`. Call in the job workspace."""
    lease, existing_processes = Lease(storage, "job"), set(list_descendants())
    # A killed job leaves its lease. The workspace's lock proves that this machine's has exited.
    name_file = get_job_workspace(storage)[0].with_suffix(".lease")
    if name_file.exists():
        storage.delete_files([name_file.read_text(encoding="utf-8")])
    with write_atomically(name_file) as temporary_path:
        temporary_path.write_text(lease.name, encoding="utf-8")

    def kill_stage() -> None:
        for process in set(list_descendants()) - existing_processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    for attempt in count():
        with lease.hold(on_expiry=kill_stage):
            competitor = next(filter(lease.has_competitor, ("job", "prune")), None)
            if competitor is None:
                yield lease
                return
        if attempt % ATTEMPTS_PER_MESSAGE == 0:
            print(f"Waiting for another `veilmatch {competitor}` in {storage.url}.", flush=True)
        # Two jobs that start together both withdraw, so each retries after a random delay.
        sleep(random.uniform(0.5, 1.5) * POLL_INTERVAL_SECONDS)


@contextmanager
def _enter_job_workspace(storage: S3Storage) -> Iterator[None]:
    """Copy the submission, because Ray shares its working directory among jobs and deletes it."""
    directory, lock = get_job_workspace(storage)
    try:
        held_lock = lock.acquire(blocking=False)
    except Timeout:
        print(f"Waiting for the other job that uses {storage.url}.", flush=True)
        held_lock = lock.acquire(poll_interval=1)
    with held_lock:
        (directory / ".dvc").mkdir(parents=True, exist_ok=True)
        for path in directory.iterdir():
            if path.name not in PERSISTENT_NAMES:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        for path in Path.cwd().iterdir():
            if path.name not in PERSISTENT_NAMES:
                path.copy_into(directory)
        for name, text in DVC_CONFIG_FILES.items():
            (directory / name).write_text(text, encoding="utf-8")
        link_code(directory)
        with chdir(directory):
            yield
