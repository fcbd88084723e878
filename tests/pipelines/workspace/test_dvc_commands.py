"""DVC's own commands in a workspace, on the stages that need no network weights."""

import re
import time
from pathlib import Path

import pytest

from veilmatch_pipelines.workspace import outputs
from workspaces import edit_params, run_shell, write_noise_images

DOWNLOAD_ONLY = {
    "data.source": "images",  # relative, and not tracked by Git
    "data.sha256": None,
    "data.layout": "folders",
    "features.enabled": False,
    "backbone.pretrained": False,
    "train.freeze": "nothing",
    "train.people_per_batch": 2,
}


@pytest.fixture
def workspace(workspace):
    write_noise_images(workspace / "images", 40, 2)
    edit_params(workspace, DOWNLOAD_ONLY)
    return workspace


def list_executed_stages(command):
    return re.findall(r"Running stage '(\w+)'", run_shell(command, Path.cwd()).output)


def test_repro_detects_change_under_symlinked_directory(workspace, tmp_path):
    (workspace / "images/s0").symlink_to((workspace / "images/s0").rename(tmp_path / "s0"))
    assert list_executed_stages("dvc repro download") == ["check", "download"]
    assert list_executed_stages("dvc repro download") == ["check"]
    (tmp_path / "s0/1.png").unlink()
    assert "Images: " in (output := run_shell("dvc repro download", workspace).output)
    assert sum(map(int, re.findall(r"(\d+) (?:train|test|validation)", output))) == 79


def test_temporary_experiment_overrides_any_key(workspace):
    command = "dvc exp run --temp -S evaluate.resamples=20 -S data.test.variant=null download"
    assert list_executed_stages(command) == ["check", "download"]
    assert not (workspace / "outputs").exists()


def test_forced_dry_run_lists_every_stage(workspace):
    assert list_executed_stages("dvc exp run --dry --force")[-1] == "report"


@pytest.mark.presets
def test_queued_experiment_succeeds(workspace):
    run_shell("dvc exp run --queue -S splits.seed=5 download && dvc exp run --run-all", workspace)
    deadline = time.monotonic() + 120
    while "Worker status: 0 active, 0 idle" not in (
        status := run_shell("dvc queue status", workspace).output
    ):
        assert time.monotonic() < deadline, status
    assert "Success" in status


@pytest.mark.parametrize("has_curves", [True, False])
def test_plots_show_ignores_placeholder_files(workspace, has_curves):
    row = {"method": "plotted_method", "fpr": 0.1, "tpr": 0.9, "step": 1, "loss": 1}
    outputs.create_directory(outputs.VERIFICATION_CURVES)
    outputs.create_directory(outputs.OPEN_SET_CURVES)
    outputs.write_csv(outputs.OPEN_SET_CURVES / "5.csv", list(row), [row])
    outputs.write_csv(outputs.HISTORY, list(row), [row] if has_curves else [])
    if has_curves:
        outputs.write_csv(outputs.VERIFICATION_CURVES / "clean.csv", list(row), [row])
    output = run_shell("dvc plots show", workspace).output
    assert output.split() == [(workspace / "dvc_plots/index.html").as_uri()]
    assert "plotted_method" in (workspace / "dvc_plots/index.html").read_text()
