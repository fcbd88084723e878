from pathlib import Path

import pytest
import torch

from veilmatch.backbones.base import build_backbone
from veilmatch.backbones.iresnet import IResNet
from veilmatch.backbones.weights import load_weights
from veilmatch.data.settings import Source
from veilmatch.errors import SettingsError, WeightsError
from veilmatch.preprocess.crop import ARCFACE
from veilmatch_pipelines.params.schema import load_params
from veilmatch_pipelines.params.yaml_file import read_yaml
from veilmatch_pipelines.stages.download import fetch_weights
from veilmatch_pipelines.workspace import creation, outputs
from veilmatch_pipelines.workspace.creation import add_missing_keys, init_workspace, load_preset
from veilmatch_pipelines.workspace.presets import PIPELINE_TEMPLATE, PRESETS
from workspaces import edit_params

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize("preset", PRESETS)
def test_preset_is_valid_and_lists_every_key(preset, tmp_path):
    init_workspace(tmp_path, preset)
    params = load_params(tmp_path / "params.yaml")
    assert (params.train.occluded_share == 0) == (preset in ("paper-face", "paper-iris"))
    assert (params.data.test is not None) == (preset == "paper-face")
    assert add_missing_keys(load_preset(preset)) == 0


def test_clone_matches_new_workspace(workspace):
    for name in [*creation.TEMPLATE_FILES, *creation.DVC_CONFIG_FILES]:
        assert (ROOT / name).read_text() == (workspace / name).read_text()
    assert PIPELINE_TEMPLATE.samefile(ROOT / "dvc.yaml")
    assert not (workspace / "dvc.yaml").is_symlink()
    assert add_missing_keys(read_yaml(ROOT / "params.yaml", keep_comments=True)) == 0


def test_test_data_inherits_layout(tmp_path):
    init_workspace(tmp_path / "workspace", "iris", str(tmp_path), test_data=str(tmp_path))
    test = load_params(tmp_path / "workspace" / "params.yaml").data.test
    assert (test.source, test.layout) == (str(tmp_path), "iris")


@pytest.mark.parametrize(
    ("preset", "names", "test_name", "expected"),
    [
        ("large-faces", ["lfw.bin", "cfp_fp.bin"], None, ""),
        ("large-faces", ["lfw.bin", "cfp_fp.bin"], "cfp_fp.bin", "cfp_fp.bin"),
        ("large-faces", [], None, None),
        ("paper-face", ["lfw.bin"], "lfw.bin", "lfw.bin"),
    ],
)
def test_bin_file_becomes_the_test_set(tmp_path, preset, names, test_name, expected):
    (data := tmp_path / "data").mkdir()
    for name in names:
        (data / name).touch()
    test_data = test_name and str(data / test_name)
    init_workspace(tmp_path / "work", preset, str(data), test_data=test_data)
    test = load_params(tmp_path / "work" / "params.yaml").data.test
    if expected is None:
        assert test is None
    else:
        assert test == Source(source=str(data / expected), layout="insightface-bin")


def test_init_overwrites_nothing(workspace, tmp_path):
    (tmp_path / "notes.txt").write_text("notes")
    with pytest.raises(SettingsError, match="not an empty directory"):
        init_workspace(tmp_path)
    with pytest.raises(SettingsError, match="already a workspace"):
        init_workspace(workspace, "lfw")
    edit_params(workspace, {"seed": 7})
    (workspace / "components" / "veilmatch").unlink()
    init_workspace(workspace)
    assert (workspace / "components" / "veilmatch" / "errors.py").exists()
    assert load_params().seed == 7
    assert not list(workspace.glob("*.bak"))


def get_network_settings(workspace):
    params = load_params(workspace / "params.yaml")
    assert params.features.architecture == params.backbone.architecture
    return params.backbone.name, params.preprocess.detector, params.crop_spec.width


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("pack", ("onnx", "scrfd", 112)),
        ("recognizer", ("onnx", "mtcnn", 112)),
        ("iresnet", ("iresnet", "mtcnn", 112)),
        ("facenet", ("facenet", "mtcnn", 160)),
    ],
)
def test_weights_select_network(
    tmp_path, insightface_pack, facenet_weights, monkeypatch, kind, expected
):
    files = {"pack": insightface_pack, "recognizer": insightface_pack / "w600k_mbf.onnx"}
    files |= {"iresnet": tmp_path / "backbone.pth", "facenet": facenet_weights}
    if kind == "iresnet":
        state = IResNet(ARCFACE, "r18").state_dict()
        torch.save({name.partition(".")[2]: state[name] for name in state}, files[kind])
    init_workspace(tmp_path / "work", "faces", weights=str(files[kind]))
    assert get_network_settings(tmp_path / "work") == expected
    monkeypatch.chdir(tmp_path / "work")
    fetch_weights(load_params())
    params = load_params().with_topologies()
    network = build_backbone(params.backbone.architecture, params.crop_spec)
    load_weights(network, outputs.BACKBONE_WEIGHTS)
    assert outputs.DETECTOR_WEIGHTS.exists() == (kind == "pack")


def test_catalog_backbone_is_not_downloaded_without_consent(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("requests.get", lambda *_, **__: pytest.fail("a download started"))
    assert "backbone.accept_license" in init_workspace(tmp_path / "declined", "faces")
    init_workspace(tmp_path / "accepted", "faces", accept_license=lambda _: True)
    assert load_params(tmp_path / "accepted" / "params.yaml").backbone.accept_license
    monkeypatch.chdir(tmp_path / "declined")
    with pytest.raises(WeightsError, match=r"non-commercial.*backbone\.accept_license"):
        fetch_weights(load_params())
