"""The README's walk-through, run as written, and what DVC then does with its workspace.

Only the length of training differs, and the default model is imported in place of its download.
"""

import itertools
import json
import re
import shutil
from types import SimpleNamespace

import psutil
import pytest
from PIL import Image

from veilmatch.data.shards import CropStore
from workspaces import (
    SHORT_TRAINING,
    edit_params,
    link_images,
    list_mfr2_images,
    read_readme_commands,
    run_shell,
)

STAFF = ("CarrieLam", "AdrianDunbar", "ArifAlvi", "BrianKemp", "EmmanuelMacron")


def create_input_files(home, data):
    lfw = data / "lfw" / "lfw-deepfunneled"
    first_folds = (data / "lfw" / "pairs.txt").read_text().splitlines()[1:3001]
    subjects = sorted({lfw / line.split()[0] for line in first_folds})
    link_images(home / "photos", [p for p in subjects if len(list(p.iterdir())) >= 4][:60], 4)
    (home / "photos" / "Zoë <b>").mkdir()
    (home / "photos" / "Zoë <b>" / "broken.jpg").write_text("no photo")
    images = list_mfr2_images(data)
    for subject, name in zip(STAFF, ("Ada", "Ben", "Chen", "Dara", "Emeka"), strict=True):
        (home / "staff" / name).mkdir(parents=True)
        shutil.copyfile(images[subject, False][0], home / "staff" / name / "1.jpg")
    shutil.copyfile(images[STAFF[0], False][1], home / "ada-today.jpg")
    shutil.copyfile(images[STAFF[0], True][0], home / "ada-masked.jpg")
    shutil.copyfile(images["DougDucey", False][0], home / "visitor.jpg")


@pytest.fixture(scope="module")
def walkthrough(shared_data, insightface_pack, tmp_path_factory):
    home = tmp_path_factory.mktemp("a home")
    create_input_files(home, shared_data)
    cache = {"XDG_CACHE_HOME": str(home / "cache")}
    run_shell(f"veilmatch import-model '{insightface_pack}'", home, **cache)
    commands = read_readme_commands("### On your own images")
    runs = []
    for command in commands:
        runs.append(run_shell(command, home, **cache))
        if command.startswith("veilmatch init"):
            overrides = {
                "matching.cohort": 12,
                "visibility.steps": 150,
                "matching.global_weight": {"uniform": [0.7, 0.9]},
                "open_set.gallery_sizes": [2, 20],
                "siamese.z": {"choice": [1, 2]},
            }
            edit_params(home / "work", SHORT_TRAINING | overrides | {"resources.workers": 2})

    def find_run(word):
        [run] = [run for command, run in zip(commands, runs, strict=True) if word in command]
        return run

    return SimpleNamespace(home=home, workspace=home / "work", find_run=find_run)


@pytest.fixture
def workspace(walkthrough, monkeypatch):
    """The finished workspace, whose settings a test may change."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(walkthrough.home / "cache"))
    settings = (walkthrough.workspace / "params.yaml").read_bytes()
    yield walkthrough.workspace
    (walkthrough.workspace / "params.yaml").write_bytes(settings)


def list_stale_stages(workspace):
    status = json.loads(run_shell("dvc status --json 2>/dev/null", workspace).output)
    return set(status) - {"check", "report"}


def list_executed_stages(command, workspace):
    return re.findall(r"Running stage '(\w+)'", run_shell(command, workspace).output)


def test_identify_accepts_subject_rejects_impostor_and_explain_renders(walkthrough):
    output = walkthrough.find_run("identify").output
    assert re.search(r"^known +ada-today.jpg: Ada", output, re.MULTILINE), output
    assert re.search(r"^unknown +visitor.jpg", output, re.MULTILINE), output
    assert "Same person" in walkthrough.find_run("explain").output
    with Image.open(walkthrough.home / "why.png") as figure:
        assert min(figure.size) > 500


def test_run_writes_metrics_baselines_and_report(walkthrough, workspace):
    assert "2 DDP workers" in walkthrough.find_run("dvc repro").output
    metrics = json.loads((workspace / "outputs" / "metrics.json").read_text())
    assert list(metrics["verification"]) == ["clean", "occluded_30", "occluded_50"]
    for method in ("dgr", "backbone", "backbone_trained"):
        clean, occluded = (
            metrics["verification"][c][method]["eer"] for c in ("clean", "occluded_50")
        )
        assert clean <= min(0.1, occluded)
    assert {"dgr", "siamese", "nearest_neighbour"} <= metrics["open_set"]["2"].keys()
    assert metrics["open_set_occluded"]["occluded_30"]["2"].keys() == {"dgr", "backbone"}
    assert list(metrics["stated_rates"]) == ["clean", "masked_strangers", "same_mask"]
    assert metrics["open_set"]["20"] is None
    assert "20" in metrics["reasons"]["open_set"]
    runs = (workspace / ".cache" / "tensorboard").glob("*/*/events.out.tfevents.*")
    assert {run.parts[-3].partition("-")[0] for run in runs} == {"dgr", "siamese", "train"}
    assert "Zoë <b>/broken.jpg" in (workspace / "outputs" / "rejected.csv").read_text(
        encoding="utf-8"
    )
    assert "Zoë &lt;b&gt;" in (workspace / "outputs" / "report.html").read_text(encoding="utf-8")


def test_no_identity_is_in_two_splits(workspace):
    splits = [
        set(CropStore.open(directory).identities)
        for directory in (workspace / "outputs" / "crops").iterdir()
    ]
    assert len(splits) == 4
    assert all(splits)
    assert not any(a & b for a, b in itertools.combinations(splits, 2))


def test_run_uses_only_loopback_and_leaves_no_process(walkthrough):
    run = walkthrough.find_run("dvc repro")
    assert len(run.processes) > 10
    assert not run.contacted
    assert not run.listening
    assert [p for p in run.processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []


def test_second_run_is_idle_and_dvc_shows_results(workspace):
    assert list_executed_stages("dvc repro", workspace) == ["check"]
    header = re.search("^Path .*", run_shell("dvc metrics show", workspace).output, re.M)[0].split()
    assert "clean.eer" in header
    assert len(header) < 20
    assert "WARNING" not in run_shell("dvc plots show", workspace).output
    assert "backbone_trained" in (workspace / "dvc_plots" / "index.html").read_text()


@pytest.mark.parametrize(
    ("change", "stages"),
    [
        ({"evaluate.occlusions": [0.4]}, {"evaluate"}),
        ({"graph.nodes": 8}, {"tune", "train_dgr", "calibrate", "evaluate"}),
    ],
)
def test_setting_invalidates_only_dependent_stages(workspace, change, stages):
    edit_params(workspace, change)
    assert list_stale_stages(workspace) == stages


def test_new_image_invalidates_download(walkthrough, workspace):
    (extra := walkthrough.home / "photos" / "Zoë <b>" / "new.jpg").write_text("new")
    try:
        run_shell("dvc repro check", workspace)
        assert list_stale_stages(workspace) == {"download"}
    finally:
        extra.unlink()
        run_shell("dvc repro check", workspace)


def test_outputs_are_restored_from_cache(workspace):
    for directory in ("crops", "features", "networks", "model"):
        shutil.rmtree(workspace / "outputs" / directory)
    assert list_executed_stages("dvc repro", workspace) == ["check"]
    assert (workspace / "outputs" / "model" / "model.json").exists()


@pytest.mark.presets
def test_same_seed_reproduces_metrics(workspace):
    before = (workspace / "outputs" / "metrics.json").read_text()
    shutil.rmtree(workspace / ".cache" / "tune")
    stages = "train_visibility tune train_dgr train_siamese calibrate evaluate"
    assert (
        "Best of 2 trials"
        in run_shell(f"dvc repro --force --single-item {stages}", workspace).output
    )
    assert (workspace / "outputs" / "metrics.json").read_text() == before


def test_experiment_overrides_setting(workspace):
    command = "dvc exp run -S 'evaluate.occlusions=[0.4]' evaluate"
    assert list_executed_stages(command, workspace) == ["check", "evaluate"]
    assert "occluded_40" in (workspace / "outputs" / "metrics.json").read_text()
