import json
import shutil
from pathlib import Path

from veilmatch_pipelines.params.schema import load_params
from veilmatch_pipelines.params.yaml_file import read_yaml
from veilmatch_pipelines.workspace.creation import init_workspace
from workspaces import run_shell

MODEL = Path(__file__).parents[2] / "fixtures" / "format1" / "iris" / "model"
# The first stage is as in release 0.1.0. DVC deletes outputs/model before it runs the second.
RELEASED_PIPELINE = """
vars:
- stage: env PATH=".bin:.venv/bin:$PATH" veilmatch stage
- app: pipelines/veilmatch_pipelines
stages:
  check:
    cmd: ${stage} check
    deps:
    - params.yaml
    - ${app}/params.py
    - ${app}/stages/check.py
    outs:
    - outputs/checked: {cache: false, persist: true}
  calibrate: {cmd: exit 1, deps: [outputs/checked], outs: [outputs/model]}
"""
SPARSE_PARAMS = """# comment
backbone: &network {name: timm, variant: resnet18.a1_in1k}
features: *network
data: {source: null, test: null}
graph:
  nodes: {choice: [16, 32]}
"""


def test_released_workspace_archives_model_and_names_upgrade_command(workspace):
    (workspace / "dvc.yaml").write_text(RELEASED_PIPELINE)
    (workspace / ".gitignore").write_text("/components/\n/pipelines/\n/outputs/")
    shutil.copytree(MODEL, workspace / "outputs" / "model")
    result = run_shell("dvc repro", workspace, check=False)
    assert result.code != 0
    assert "veilmatch init ." in result.output
    model_id = json.loads((MODEL / "model.json").read_bytes())["id"]
    for directory in (workspace / "models" / model_id[:12], workspace / "outputs" / "model"):
        for file in MODEL.iterdir():
            assert (directory / file.name).read_bytes() == file.read_bytes()
    assert (workspace / ".gitignore").read_text().split()[-2:] == ["/outputs/", "/models/"]


def test_init_renews_pipeline_and_adds_keys_without_changing_settings(workspace):
    template = (workspace / "dvc.yaml").read_text()
    (workspace / "params.yaml").write_text(SPARSE_PARAMS)
    expected = load_params()
    for number in (1, 2):
        (workspace / "dvc.yaml").write_text(f"# edit {number}")
        assert f"dvc.yaml.{number}.bak" in init_workspace(workspace)
    assert (workspace / "dvc.yaml.1.bak").read_text() == "# edit 1"
    assert (workspace / "dvc.yaml").read_text() == template
    assert load_params() == expected
    assert (workspace / "params.yaml").read_text().startswith("# comment")
    raw = read_yaml(workspace / "params.yaml")
    assert (raw["evaluate"]["resamples"], raw["data"]["test"]["layout"]) == (200, "folders")
