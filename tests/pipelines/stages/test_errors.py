"""Invalid input stops the first stages with an error that names its cause."""

import pytest

from veilmatch_pipelines.workspace.creation import init_workspace
from workspaces import edit_params, link_images


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"graph.nodez": 8}, ["params.yaml", "graph.nodez", "did you mean nodes?"]),
        ({"evaluat": {}}, ["did you mean evaluate?"]),
        ({"train.loss.margen": 1}, ["train.loss.margen", "margin?"]),
        ({"train.steps": "many"}, ["train.steps", "'many'"]),
        ({"graph.nodes": {"choice": [16, 1]}}, ["graph.nodes", "got 1"]),
        ({"graph.nodes": {"uniform": [8, 32]}}, ["graph.nodes", "integer"]),
        ({"graph.radius": {"uniform": [0.6, 0.2]}}, ["graph.radius", "lower number first"]),
        ({"evaluate.max_photos": {"choice": [10, 20]}}, ["cannot be searched"]),
        ({"backbone.name": "facent"}, ["backbone.name", "facenet"]),
        ({"matching.shifts": 2}, ["matching.shifts"]),
        ({"compare.variants": {"few": {"graph": {"node": 8}}}}, ["graph.node", "nodes?"]),
        ({"matching.cohort": 1}, ["matching.cohort", "at least 10"]),
        ({"train.loss.triplet_weight": 0}, ["the graph learns from"]),
        ({"data.source": "not here"}, ["data.source", "not here", "no such"]),
        ({"data.source": ".."}, ["contains this workspace"]),
        ({"resources.workers": 4096}, ["resources.workers", "4096", "or fewer"]),
        ({"resources.gpus": 4096}, ["resources.gpus", "4096", "Lower it"]),
    ],
)
def test_check_rejects_invalid_setting(workspace, run_failing_stages, change, expected):
    edit_params(workspace, change)
    message = run_failing_stages("check")
    assert [text for text in expected if text not in message] == [], message


@pytest.mark.parametrize(
    ("preset", "expected"),
    [("paper-face", "CASIA-WebFace"), ("paper-iris", "CASIA"), ("paper-siamese", "PubFig83")],
)
def test_paper_preset_names_its_dataset(
    preset, expected, tmp_path, run_failing_stages, monkeypatch
):
    assert expected in init_workspace(tmp_path / preset, preset)
    monkeypatch.chdir(tmp_path / preset)
    assert expected in run_failing_stages("check", "download")


def test_download_rejects_invalid_data_and_weights(
    workspace, run_failing_stages, shared_data, facenet_weights
):
    (workspace / "empty").mkdir()
    edit_params(workspace, {"data.source": "empty", "data.layout": "folders"})
    assert "contains no images" in run_failing_stages("download")
    link_images(workspace / "few", sorted((shared_data / "orl").glob("s*"))[:3])
    edit_params(workspace, {"data.source": "few"})
    assert "Too few identities" in run_failing_stages("download")
    edit_params(workspace, {"data.source": str(shared_data / "orl"), "backbone.weights": "gone.pt"})
    assert "backbone.weights: gone.pt" in run_failing_stages("download")
    edit_params(workspace, {"backbone.weights": str(facenet_weights)})
    assert "made for another network" in run_failing_stages("download")


def test_stage_names_missing_extra(run_failing_stages, monkeypatch):
    monkeypatch.setattr("veilmatch_pipelines.stages.find_spec", lambda name: None)
    assert "`pipeline` extra" in run_failing_stages("check")
