"""Access to a workspace's DVC repository. All uses of DVC's Python internals are here."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException
from dvc.lock import LockError
from dvc.repo import Repo, lock_repo
from dvc.rwlock import rwlock

from veilmatch.errors import VeilmatchError
from veilmatch_pipelines.storage.base import DVC_REMOTE_DIRECTORY
from veilmatch_pipelines.storage.s3 import S3Storage
from veilmatch_pipelines.storage.s3_client import MAX_ATTEMPTS
from veilmatch_pipelines.workspace import outputs

LOCK_FILE = Path("dvc.lock")


@contextmanager
def open_repository(remote: S3Storage | None = None, *, in_job: bool = False) -> Iterator[Repo]:
    """Open the current directory's repository, and raise its errors as VeilmatchError."""
    os.environ.setdefault("AWS_RETRY_MODE", "standard")
    os.environ.setdefault("AWS_MAX_ATTEMPTS", str(MAX_ATTEMPTS))
    logging.getLogger("dvc").setLevel(logging.INFO if in_job else logging.WARNING)
    config: dict[str, dict[str, Any]] = {"core": {}}
    if remote:
        config["core"]["remote"] = "job"
        config["remote"] = {"job": {"url": f"{remote.url}/{DVC_REMOTE_DIRECTORY}"}}
    if in_job:
        config["core"]["no_scm"] = True  # Ray does not upload .git
        config["cache"] = {"type": "reflink,hardlink,copy"}
    try:
        with Repo(".", config=config) as repository:
            yield repository
    except DvcException as error:
        raise VeilmatchError(f"DVC: {error}") from error


@contextmanager
def lock_outputs(repository: Repo) -> Iterator[None]:
    """Exclude other DVC commands from the workspace. Raise VeilmatchError if one is running.

    `dvc repro` releases the repository lock while a stage runs, and holds only its path locks.
    """
    paths = [str(outputs.OUTPUTS.absolute())]
    hardlink = repository.config["core"].get("hardlink_lock", False)
    with ExitStack() as stack:
        try:
            stack.enter_context(lock_repo(repository))
            stack.enter_context(
                rwlock(repository.tmp_dir, repository.fs, " ".join(sys.argv), [], paths, hardlink)
            )
        except LockError as error:
            raise VeilmatchError(
                "A DVC command such as `dvc repro` is running in this workspace. Retry after it."
            ) from error
        yield


def list_user_object_ids(repository: Repo) -> set[str]:
    """Return the hashes of what DVC tracks outside `outputs/`, in any commit or experiment."""
    object_ids = set()
    for _ in repository.brancher(all_commits=True, all_experiments=True):
        with suppress(DvcException):  # DVC cannot check out a revision that it cannot parse
            for out in repository.index.outs:
                path = repository.fs.relpath(out.fs_path, repository.root_dir)
                if out.hash_info and not Path(path).is_relative_to(outputs.OUTPUTS):
                    object_ids.add(out.hash_info.value)
    return object_ids


def list_outdated_stages(repository: Repo) -> list[str]:
    """Return the stages whose files or dataset settings differ from those in the lock file."""

    def is_modified(path: str, state: Any) -> bool:
        if isinstance(state, dict):  # the states of a parameter file's keys
            return "modified" in (state.get("data"), state.get("splits"))
        return state == "modified" and Path(path).is_relative_to(outputs.OUTPUTS)

    return [
        stage
        for stage, changes in repository.status().items()
        if any(
            is_modified(path, state)
            for change in changes
            if isinstance(change, dict)
            for states in change.values()
            for path, state in states.items()
        )
    ]
