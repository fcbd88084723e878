"""DVC runs the real stages up to `preprocess`, in this process and without Ray."""

import io
import os
import shutil
from importlib import import_module
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from dvc.repo import Repo
from dvc.rwlock import rwlock

from jobs import create_small_workspace
from veilmatch.errors import VeilmatchError
from veilmatch_pipelines.cli import job
from veilmatch_pipelines.cli.prune import prune_workspace
from veilmatch_pipelines.cli.pull import pull_results
from veilmatch_pipelines.execution.executor import get_executor
from veilmatch_pipelines.params.schema import load_params
from veilmatch_pipelines.stages import download
from veilmatch_pipelines.storage import leases
from veilmatch_pipelines.storage.base import compute_input_checksum
from veilmatch_pipelines.storage.s3 import S3Storage
from veilmatch_pipelines.storage.s3_client import S3Client
from workspaces import edit_params

CHECKPOINT = f"train/train-{'0' * 16}/checkpoint/state.pt"


@pytest.fixture
def images(shared_data, isolated_caches, tmp_path, monkeypatch):
    """The dataset of a new workspace, which is the current directory."""

    def run_stage(stage, **_):
        compute_input_checksum.cache_clear()
        import_module(f"veilmatch_pipelines.stages.{stage.name}").run(load_params())

    images = tmp_path / "images"
    for subject in ("s1", "s2", "s3", "s4"):
        (images / subject).mkdir(parents=True)
        for name in ("1.pgm", "2.pgm"):
            shutil.copyfile(shared_data / "orl" / subject / name, images / subject / name)
    splits = {"splits.test": 1, "splits.validation": 0, "splits.calibration": 0}
    untrained = {"train.enabled": False, "features.enabled": True}
    monkeypatch.chdir(create_small_workspace(tmp_path / "work", str(images), splits | untrained))
    monkeypatch.setattr("dvc.stage.run.cmd_run", run_stage)
    monkeypatch.setattr(
        download, "fetch_weights", lambda _: write_files(["outputs/weights/detector/none"])
    )
    get_executor()  # caches the local executor, so that a job's tasks also run in this process
    return images


def reproduce():
    with Repo() as repository:
        return [stage.name for stage in repository.reproduce("preprocess")]


def read_files(root):
    return {
        str(path): path.read_bytes()
        for parent, _, names in Path(root).walk()
        for path in map(parent.joinpath, names)
        if not path.is_symlink()
    }


def read_objects(url):
    return S3Client().cat(S3Client().find(url))


def read_crops(content, subject):
    if not content.startswith(b"PAR1"):
        return set()
    rows = pq.read_table(io.BytesIO(content)).to_pylist()
    return {
        row["pixels"] for row in rows if row.get("pixels") and subject in (row["identity"], None)
    }


def read_subject_data(images, subject):
    """Return the bytes of the subject's images and of their crops."""
    shards = Path("outputs/crops").rglob("*.parquet")
    crops = {crop for shard in shards for crop in read_crops(shard.read_bytes(), subject)}
    assert len(crops) == 2
    return crops | set(read_files(images / subject).values())


def find_copies(files, data):
    return [name for name, content in files.items() if {content, *read_crops(content, None)} & data]


def write_files(names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)


def test_removed_subject_is_erased_from_workspace(images, capsys):
    reproduce()
    data = read_subject_data(images, "s2")
    user_files = ["models/0123456789ab/model.json", ".cache/uv/tool", ".cache/train/s1/1.jpg"]
    write_files([*user_files, f".cache/{CHECKPOINT}", f".cache/downloads/{'0' * 64}/old.zip"])
    with Repo() as repository:  # a version that only an earlier commit refers to
        for text in ("first version", "second version"):
            Path("notes.txt").write_text(text)
            repository.add("notes.txt")
            repository.scm.add(["notes.txt.dvc"])
            with pytest.MonkeyPatch.context() as patch:
                for name in ("AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"):
                    patch.setenv(f"GIT_{name}", "test")
                repository.scm.commit(text)
    shutil.rmtree(images / "s2")
    [warning] = prune_workspace(dry_run=True)[1]
    assert "out of date from the download stage" in warning

    reproduce()
    before, outputs = read_files(".cache") | read_files(".dvc/cache"), read_files("outputs")
    assert {name.split("/")[0] for name in find_copies(before, data)} == {".cache", ".dvc"}
    expected_summary = prune_workspace(dry_run=True)[0].replace("Would delete", "Deleted")
    assert read_files(".cache") | read_files(".dvc/cache") == before
    assert prune_workspace() == (expected_summary, [])
    assert find_copies(after := read_files("."), data) == []
    assert read_files("outputs") == outputs
    assert all(Path(name).exists() for name in user_files)
    assert b"first version" in after.values()
    assert not Path(".cache", CHECKPOINT).exists()
    assert not any(Path(".cache/downloads").iterdir())

    assert "preprocess" not in reproduce()
    shutil.rmtree(images / "s3")
    capsys.readouterr()
    reproduce()
    assert "0 were new" in capsys.readouterr().out


def test_removed_subject_is_erased_from_s3(images, s3_url, submit_job, tmp_path, capsys):
    # The dataset is in the sweep's directory, and another prefix is nested in this one.
    S3Client().put(f"{images}/", f"{s3_url}/tune", recursive=True)
    foreign_names = [f"{s3_url}-2/{CHECKPOINT}", f"{s3_url}/files/files/{'0' * 64}"]
    S3Client().pipe(dict.fromkeys([*foreign_names, f"{s3_url}/{CHECKPOINT}"], b"x"))
    edit_params(Path(), {"data.source": f"{s3_url}/tune", "resources.storage": s3_url})
    submit_job("preprocess")
    pull_results("preprocess", include_all=True)
    data = read_subject_data(images, "s2")
    shutil.rmtree(images / "s2")
    S3Client().rm(f"{s3_url}/tune/s2", recursive=True)
    [warning] = prune_workspace(dry_run=True)[1]
    assert "another version of the dataset" in warning

    submit_job("preprocess")
    pull_results("preprocess", include_all=True)
    assert len(find_copies(read_objects(s3_url), data)) == 2
    assert find_copies(read_files(tmp_path / "cache"), data)
    assert prune_workspace()[1] == []
    assert find_copies(read_objects(s3_url) | read_files(tmp_path), data) == []
    assert all(map(S3Client().exists, foreign_names))
    assert len(S3Client().find(f"{s3_url}/tune")) == 6
    assert not S3Client().exists(f"{s3_url}/{CHECKPOINT}")

    outputs = read_files("outputs")
    for directory in ("outputs", ".dvc/cache", tmp_path / "cache"):
        shutil.rmtree(directory)
    pull_results("preprocess", include_all=True)
    assert read_files("outputs") == outputs
    S3Client().rm(f"{s3_url}/tune/s3", recursive=True)
    capsys.readouterr()
    submit_job("preprocess")
    assert "0 were new" in capsys.readouterr().out


def test_superseded_job_workspace_is_deleted_except_models(images, s3_url):
    edit_params(Path(), {"resources.storage": s3_url})
    workspace, _ = job.get_job_workspace(S3Storage.from_params(load_params()))
    model = workspace / "models/0123456789ab/model.json"
    write_files(map(str, [model, workspace / "outputs/crops/0", workspace / "images/s1/1.pgm"]))
    prune_workspace()
    assert list(read_files(workspace)) == [str(model)]


def test_prune_is_rejected_while_stage_or_experiment_runs(images):
    write_files([f".cache/{CHECKPOINT}"])
    paths = [os.fspath(Path("outputs/crops").absolute())]
    with (
        Repo() as repository,
        rwlock(repository.tmp_dir, repository.fs, "dvc repro", [], paths, False),
        pytest.raises(VeilmatchError, match="is running in this workspace"),
    ):
        prune_workspace()
    Path(".dvc/tmp/exps/standalone/tmp1").mkdir(parents=True)
    with pytest.raises(VeilmatchError, match="An experiment is running"):
        prune_workspace()
    assert Path(".cache", CHECKPOINT).exists()


def test_shared_dvc_cache_is_not_pruned(images, tmp_path):
    write_files([name := f"{tmp_path}/shared/files/md5/00/{'0' * 30}"])
    Path(".dvc/config.local").write_text(f"[cache]\n    dir = {tmp_path}/shared\n")
    [warning] = prune_workspace()[1]
    assert "other projects may share it" in warning
    assert Path(name).exists()


def test_prune_and_job_exclude_each_other(images, s3_url, submit_job, monkeypatch):
    edit_params(Path(), {"resources.storage": s3_url})
    storage = S3Storage.from_params(load_params())
    storage.write_bytes(CHECKPOINT, b"state")
    with leases.Lease(storage, "job").hold():
        with pytest.raises(VeilmatchError, match="A job is running"):
            prune_workspace()
        assert storage.read_bytes(CHECKPOINT) == b"state"
        with monkeypatch.context() as patch:
            patch.setattr(leases, "EXPIRY_SECONDS", 0)
            prune_workspace()
        assert storage.read_bytes(CHECKPOINT) is None

    waits = []
    with (lease := leases.Lease(storage, "prune")).hold():

        def release_lease(_):
            waits.append(storage.read_bytes("progress.json"))
            storage.delete_files([lease.name])

        monkeypatch.setattr(job, "sleep", release_lease)
        submit_job("check")
    assert waits == [None]
    assert storage.read_json("progress.json")
