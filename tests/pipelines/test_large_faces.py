"""The `large-faces` preset learns from LFW packed in InsightFace's formats: `make test-presets`."""

import csv
import json

import pytest

from insightface_files import pack_lfw
from veilmatch.data.shards import CropStore
from veilmatch_pipelines.workspace.creation import init_workspace
from workspaces import edit_params, run_shell

pytestmark = pytest.mark.presets
SMALL_RECIPE = {
    "splits.validation": 0.2,
    "splits.calibration": 0.05,
    "backbone.variant": "tiny",
    "graph.nodes": 16,
    "graph.radius": 0.4,
    "matching.cohort": 0,
    "train.steps": 300,
    "train.people_per_batch": 16,
    "train.learning_rate": 3e-3,
    "train.validate_every": 50,
    "train.validation_photos": 300,
    "train.loss.logit_scale": 16,
    "train.loss.cosine_margin": 0.2,
    "train.loss.sampled_classes": 128,
    "calibrate.max_photos": 100,
    "evaluate.occlusions": [],
    "evaluate.max_photos": 200,
    "evaluate.galleries": 2,
    "evaluate.resamples": 20,
    "resources.workers": 1,
}


def test_small_network_learns_from_recordio_and_is_tested_on_bin(shared_data, tmp_path):
    data = pack_lfw(shared_data / "lfw", tmp_path / "data", max_images=20, pairs_per_fold=120)
    init_workspace(workspace := tmp_path / "work", "large-faces", str(data))
    edit_params(workspace, SMALL_RECIPE)
    run_shell("dvc repro", workspace)
    outputs = workspace / "outputs"
    for split in ("train", "test"):
        store = CropStore.open(outputs / "crops" / split)
        assert store.read(range(len(store))).valid.all()  # no crop is rejected or padded
    history = csv.DictReader((outputs / "history.csv").read_text().splitlines())
    validated = [row for row in history if row["method"] == "dgr" and row["validation_eer"]]
    assert float(validated[-1]["validation_eer"]) < float(validated[0]["validation_eer"]) - 0.03
    metrics = json.loads((outputs / "metrics.json").read_text())
    assert metrics["verification"]["clean"]["dgr"]["accuracy"] > 0.7
    assert "names no identities" in (outputs / "report.html").read_text(encoding="utf-8")
