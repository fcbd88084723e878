"""Deletes the cached copies of images, crops and features that no current output needs."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from dvc.repo import Repo
from filelock import Timeout

from veilmatch.errors import VeilmatchError
from veilmatch.io.files import get_cache_directory
from veilmatch_pipelines.cli import job_records
from veilmatch_pipelines.cli.job import PERSISTENT_NAMES, get_job_workspace, is_submitted
from veilmatch_pipelines.params.schema import Params, load_params
from veilmatch_pipelines.stages import STAGES
from veilmatch_pipelines.storage import dvc_repository, garbage, leases
from veilmatch_pipelines.storage.base import DVC_REMOTE_DIRECTORY, FILES_DIRECTORY, Storage
from veilmatch_pipelines.storage.dvc_repository import LOCK_FILE
from veilmatch_pipelines.storage.fetch import get_local_path, is_s3_url, open_s3_location
from veilmatch_pipelines.storage.garbage import Garbage
from veilmatch_pipelines.storage.s3 import S3Storage
from veilmatch_pipelines.workspace import outputs


@dataclass
class PrunePlan:
    garbage: list[Garbage] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # where removed images may remain


def prune_workspace(*, dry_run: bool = False) -> tuple[str, list[str]]:
    """Prune the current workspace and its `resources.storage`. Return a summary and warnings.

    Raise VeilmatchError, before deleting anything, if a job or a DVC command is running.
    """
    params, plan = load_params(), PrunePlan()
    download_keys = set(_list_download_keys(params))
    user_ids: set[str] = set()
    lease = None
    with ExitStack() as locks:
        if not is_submitted():  # a submission's working directory has no caches
            repository = locks.enter_context(dvc_repository.open_repository())
            locks.enter_context(dvc_repository.lock_outputs(repository))
            user_ids = dvc_repository.list_user_object_ids(repository)
            _plan_workspace(plan, params, repository, user_ids, download_keys)
        if params.resources.storage:
            storage = S3Storage.from_params(params)
            storage.require_access()
            locks.enter_context(storage.translate_errors())
            lease = _exclude_jobs(storage, locks, dry_run)
            _plan_storage(plan, params, storage, user_ids, download_keys)
        selected = [each for each in _exclude_inputs(plan.garbage, params) if each.sizes]
        for each in () if dry_run else selected:
            if lease:
                lease.require_valid()
            each.storage.delete_files(each.sizes)
    return _format_summary(selected, params, dry_run), plan.warnings


def _plan_workspace(
    plan: PrunePlan, params: Params, repository: Repo, user_ids: set[str], download_keys: set[str]
) -> None:
    # `dvc exp run --temp` and `--queue` write to the same DVC cache, but under other locks.
    experiments = Path(repository.tmp_dir, "exps")
    for directory in (*experiments.glob("tmp*/"), *experiments.glob("standalone/*/")):
        raise VeilmatchError(
            f"An experiment is running in {directory}. Retry after it or, if it was killed, "
            "delete that directory."
        )
    dvc_store = Storage(repository.cache.local_cache_dir)
    stage_ids = garbage.parse_lock(LOCK_FILE.read_bytes() if LOCK_FILE.exists() else None)
    needed_ids = garbage.expand_object_ids(dvc_store, user_ids.union(*stage_ids.values()))
    if Path(dvc_store.root).resolve().is_relative_to(Path.cwd()):
        plan.garbage += garbage.find_dvc_garbage(dvc_store, needed_ids)
    else:
        plan.warnings.append(
            f"The DVC cache {dvc_store.root} was not pruned, because other projects may share it. "
            "Prune it with `dvc gc --workspace --projects`."
        )
    plan.garbage += _find_cache_garbage(Path.cwd(), needed_ids, download_keys)
    stages = [each for each in dvc_repository.list_outdated_stages(repository) if each in stage_ids]
    if outputs.RAW.exists() and (
        not outputs.FINGERPRINTS.exists()
        or json.loads(outputs.FINGERPRINTS.read_bytes())
        != job_records.fingerprint_inputs(params, portable=False)
    ):
        stages.insert(0, "download")
    if stages:
        plan.warnings.append(
            f"{outputs.OUTPUTS}/ is out of date from the {stages[0]} stage on, so it and the "
            "caches may still hold removed images. Run `dvc repro`, then `veilmatch prune` again."
        )


def _find_cache_garbage(
    workspace: Path, needed_ids: set[str], download_keys: set[str]
) -> Iterator[Garbage]:
    cache = Storage(str(workspace / outputs.CACHE))
    yield from garbage.find_storage_garbage(cache, garbage.find_needed_shards(cache, needed_ids))
    downloads = garbage.select_downloads(cache, outputs.DOWNLOADS.name, download_keys)
    yield Garbage("downloads", cache, downloads)


def _exclude_jobs(storage: S3Storage, locks: ExitStack, dry_run: bool) -> leases.Lease | None:
    message = (
        f"A job is running in {storage.url}. Retry after it; a killed job's lease expires in "
        f"{leases.EXPIRY_SECONDS // 60} minutes."
    )
    try:
        locks.enter_context(get_job_workspace(storage)[1].acquire(blocking=False))
    except Timeout:
        raise VeilmatchError(message) from None
    if dry_run:
        return None
    lease = leases.Lease(storage, "prune")
    locks.enter_context(lease.hold())
    if lease.has_competitor("job"):
        raise VeilmatchError(message)
    return lease


def _plan_storage(
    plan: PrunePlan, params: Params, storage: S3Storage, user_ids: set[str], download_keys: set[str]
) -> None:
    """Keep the latest job's outputs, and finished results for the current settings and inputs."""
    provenance = job_records.Provenance.compute(params)
    progress = storage.read_json(job_records.PROGRESS_NAME)
    stage_ids = garbage.parse_lock(progress)
    datasets = storage.read_json(job_records.DATASETS_NAME) or {}
    if stages := [stage for stage in stage_ids if datasets.get(stage) != provenance.dataset]:
        plan.warnings.append(
            f"The outputs of {', '.join(stages)} in {storage.url} are from another version of the "
            "dataset, so they may still hold removed images. Run a job, then prune again."
        )
    root_ids = user_ids.union(*stage_ids.values())
    current_names = {job_records.get_result_name(params, stage) for stage in STAGES}
    pattern = f"[0-9a-f]{{32}}-(?:{'|'.join(STAGES)})\\.json"
    results = garbage.select_files(storage, job_records.RESULTS_DIRECTORY, pattern)
    result_ids = {}
    for name in results:
        result = job_records.parse_result(storage.read_json(name))
        lock = garbage.parse_lock(result["lock"])
        finished_stages = job_records.get_stages_until(Path(name).stem.partition("-")[2])
        result_ids[name] = {each for stage in finished_stages for each in lock.get(stage, ())}
        if name in current_names and not provenance.list_changed_inputs(result):
            root_ids |= result_ids[name]
    unusable = {name: size for name, size in results.items() if not result_ids[name] <= root_ids}
    plan.garbage.append(Garbage("job results", storage, unusable))

    remote = S3Storage(f"{storage.root}/{DVC_REMOTE_DIRECTORY}")
    needed_ids = garbage.expand_object_ids(remote, root_ids)
    needed_shards = garbage.find_needed_shards(storage, needed_ids)
    plan.garbage += garbage.find_dvc_garbage(remote, needed_ids)
    plan.garbage += garbage.find_storage_garbage(storage, needed_shards)

    # This machine's copies. Version 0.1 kept the files of every prefix in one directory.
    machine_cache = Storage(str(get_cache_directory()))
    own_directory = storage.local_files_directory.relative_to(machine_cache.root).as_posix()
    copies = garbage.select_stored_files(machine_cache, own_directory, set(needed_shards.values()))
    copies |= garbage.select_stored_files(machine_cache, FILES_DIRECTORY, ())
    plan.garbage.append(Garbage("stored files", machine_cache, copies))
    workspace = get_job_workspace(storage)[0]
    plan.garbage += garbage.find_dvc_garbage(Storage(str(workspace / ".dvc/cache")), needed_ids)
    plan.garbage += _find_cache_garbage(workspace, needed_ids, download_keys)
    job_files = Storage(str(workspace))
    if job_files.read_bytes(LOCK_FILE.name) != (progress or "").encode():  # a failed or older job
        kept_names = PERSISTENT_NAMES - {outputs.OUTPUTS.name}
        files = job_files.list_files(".").items()
        sizes = {name: size for name, size in files if name.partition("/")[0] not in kept_names}
        plan.garbage.append(Garbage("copies of a superseded job", job_files, sizes))


def _list_inputs(params: Params) -> list[tuple[str, str | None]]:
    """Return the location and SHA-256 of each input that is set."""
    inputs = [(each.weights, each.weights_sha256) for each in (params.backbone, params.features)]
    for source in filter(None, (params.data, params.data.test)):
        inputs += [(source.source, source.sha256), (source.pairs, source.pairs_sha256)]
    return [(location, sha256) for location, sha256 in inputs if location]


def _list_download_keys(params: Params) -> Iterator[str]:
    for location, sha256 in _list_inputs(params):
        if sha256:
            yield sha256.strip().lower()
        if is_s3_url(location):
            yield from open_s3_location(location).list_cache_keys()


def _exclude_inputs(candidates: Iterable[Garbage], params: Params) -> Iterator[Garbage]:
    """Drop the files that the settings name as an input, even if they are inside a cache."""
    prefixes: tuple[str, ...] = ()
    for location, _ in _list_inputs(params):
        if is_s3_url(location):
            prefixes += (f"{location[len('s3://') :].rstrip('/')}/",)
        elif path := get_local_path(location):
            prefixes += (f"{path.resolve()}/",)
    for each in candidates:
        is_remote = isinstance(each.storage, S3Storage)
        root = each.storage.root if is_remote else Path(each.storage.root).resolve()
        sizes = {n: s for n, s in each.sizes.items() if not f"{root}/{n}/".startswith(prefixes)}
        yield replace(each, sizes=sizes)


def _format_summary(selected: list[Garbage], params: Params, dry_run: bool) -> str:
    def format_sizes(sizes: list[int]) -> str:
        return (
            f"{len(sizes):,} {'file' if len(sizes) == 1 else 'files'}, {sum(sizes) / 1e6:,.1f} MB"
        )

    total = format_sizes([size for each in selected for size in each.sizes.values()])
    lines = [f"{'Would delete' if dry_run else 'Deleted'} {total}."]
    for each in selected:
        location = getattr(each.storage, "url", each.storage.root)
        lines.append(f"  {each.description} in {location}: {format_sizes([*each.sizes.values()])}")
    lines.append(
        f"Models in {outputs.MODEL_ARCHIVE}/ are kept. A model holds templates of its training "
        "subjects, so delete those that were trained on a removed subject."
    )
    if params.resources.storage:
        lines.append("Other cluster nodes keep their own copies, under ~/.cache/veilmatch.")
    return "\n".join(lines)
