"""Downloads a job's outputs into the workspace."""

import hashlib
from pathlib import Path
from typing import Any

from veilmatch.artifacts.archive import archive_model
from veilmatch.errors import VeilmatchError
from veilmatch.io.files import write_atomically
from veilmatch_pipelines.cli.job_records import (
    Provenance,
    format_command,
    get_result_name,
    get_stages_until,
    parse_result,
)
from veilmatch_pipelines.params.schema import Params, load_params
from veilmatch_pipelines.storage.dvc_repository import LOCK_FILE, lock_outputs, open_repository
from veilmatch_pipelines.storage.s3 import S3Storage
from veilmatch_pipelines.workspace import outputs

INTERMEDIATE_OUTPUTS = (
    outputs.MANIFEST,
    outputs.BACKBONE_WEIGHTS.parents[1],
    outputs.CROPS,
    outputs.FEATURES,
    outputs.VISIBILITY.parent,
    outputs.NETWORKS,
    outputs.SIAMESE_SCORES,
)


def pull_results(last_stage: str, *, include_all: bool = False, allow_stale: bool = False) -> str:
    """Pull the result of the job with this workspace's settings, and return a summary.

    Raise VeilmatchError if there is none or, unless `allow_stale`, if its inputs or code differ.
    """
    params = load_params()
    storage = S3Storage.from_params(params)
    storage.require_access()
    submit_command = f"ray job submit --working-dir . -- {format_command('job', last_stage)}"
    with storage.translate_errors():
        record = storage.read_json(get_result_name(params, last_stage))
    if not record:
        raise VeilmatchError(
            f"{storage.url} has no finished job with the settings in this params.yaml. "
            f"Run `{submit_command}`, and wait until it finishes."
        )
    result = parse_result(record)
    if not allow_stale and (cause := _find_stale_cause(result, params)):
        raise VeilmatchError(
            f"The job's result in {storage.url} is stale: {cause}. Run `{submit_command}` again, "
            "or pass --allow-stale to pull it anyway."
        )
    with open_repository(storage) as repository, lock_outputs(repository):
        archive_model(outputs.MODEL, outputs.MODEL_ARCHIVE)
        backup = _back_up_lock_file(result["lock"].encode())
        previous_lock = LOCK_FILE.read_bytes() if LOCK_FILE.exists() else None
        _write_file(LOCK_FILE, result["lock"].encode())
        try:
            paths = [
                out.def_path
                for stage in repository.index.stages
                if getattr(stage, "name", None) in get_stages_until(last_stage)
                for out in stage.outs
                if out.use_cache and (include_all or Path(out.def_path) not in INTERMEDIATE_OUTPUTS)
            ]
            if paths:  # with no targets, DVC would pull everything
                repository.pull(paths)
        except BaseException:
            LOCK_FILE.unlink() if previous_lock is None else _write_file(LOCK_FILE, previous_lock)
            raise
        archive_model(outputs.MODEL, outputs.MODEL_ARCHIVE)
    summary = f"Pulled {', '.join(paths or [str(LOCK_FILE)])}."
    return summary + (f"\nThe previous {LOCK_FILE} is saved as {backup}." if backup else "")


def _find_stale_cause(result: dict[str, Any], params: Params) -> str | None:
    try:
        provenance = Provenance.compute(params)
    except VeilmatchError as error:
        return f"its inputs cannot be verified on this machine ({error})"
    if result["code"] != provenance.code:
        return "the job ran a different version of veilmatch's code than this machine has"
    if changed_inputs := provenance.list_changed_inputs(result):
        return f"the content of {' and '.join(changed_inputs)} changed after the job started"
    return None


def _back_up_lock_file(new_content: bytes) -> Path | None:
    """Copy the lock file, if it would change. The name is by content, so no backup is replaced."""
    if not LOCK_FILE.exists() or (content := LOCK_FILE.read_bytes()) == new_content:
        return None
    backup = Path(f"{LOCK_FILE}.{hashlib.sha256(content).hexdigest()[:12]}.bak")
    if not backup.exists():
        _write_file(backup, content)
    return backup


def _write_file(file: Path, content: bytes) -> None:
    with write_atomically(file) as temporary_path:
        temporary_path.write_bytes(content)
