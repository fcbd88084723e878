"""dvc.yaml lists the code that determines each stage's outputs."""

import ast
from functools import cache
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from veilmatch_pipelines.stages import STAGES, features, preprocess

ROOT = Path(__file__).parents[3]
LIBRARY, APPLICATION = ROOT / "components/veilmatch", ROOT / "pipelines/veilmatch_pipelines"
PACKAGES = {path.name: path for path in (LIBRARY, APPLICATION)}
DVC_STAGES = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"]
# These decide where a stage runs or whether it fails, never what it computes.
EXEMPT_MODULES = (
    "veilmatch.errors",
    "veilmatch_pipelines.execution",
    "veilmatch_pipelines.params",
    "veilmatch_pipelines.storage",
    "veilmatch_pipelines.workspace",
)


def list_code_dependencies(stage):
    return [
        Path(dependency.replace("${lib}", str(LIBRARY)).replace("${app}", str(APPLICATION)))
        for dependency in DVC_STAGES[stage]["deps"]
        if dependency.startswith("$")
    ]


def find_module(module):
    package, *parts = module.split(".")
    if package not in PACKAGES or not parts or module.startswith(EXEMPT_MODULES):
        return None
    path = PACKAGES[package].joinpath(*parts)
    return next(filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py"))), None)


@cache
def list_imports(file):
    modules = []
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return modules


@pytest.mark.parametrize("stage", STAGES[1:])
def test_stage_depends_on_every_package_that_it_imports(stage):
    dependencies = list_code_dependencies(stage)
    assert [path for path in dependencies if not path.exists()] == []
    files = [APPLICATION / "stages" / f"{stage}.py"]
    for file in files:  # grows to the transitive closure
        files += set(filter(None, map(find_module, list_imports(file)))) - set(files)
    missing = [file for file in files if not any(map(file.is_relative_to, dependencies))]
    assert missing == [], f"Add their packages to the deps of {stage} in dvc.yaml."


@pytest.mark.parametrize("stage", ["download", "preprocess", "features"])
def test_data_stages_do_not_depend_on_upper_layers(stage):
    for package in ("cli", "evaluation", "graph", "report", "training"):
        assert not any(map((LIBRARY / package).is_relative_to, list_code_dependencies(stage)))


def test_cache_keys_cover_only_code_that_reruns_their_stage():
    for stage, module in (("preprocess", preprocess), ("features", features)):
        assert set(module.CODE) <= set(list_code_dependencies(stage))


def test_stage_order_matches_dvc_yaml():
    assert tuple(DVC_STAGES) == STAGES


def test_no_test_identity_reaches_tuning_training_or_calibration():
    for stage in ("train_visibility", "tune", "train_dgr", "calibrate"):
        splits = {
            Path(dependency).name
            for dependency in DVC_STAGES[stage]["deps"]
            if dependency.startswith(("outputs/crops", "outputs/features"))
        }
        assert splits
        assert splits <= {"train", "validation", "calibration"}


def test_library_imports_no_pipeline_dependency():
    packages = {
        module.partition(".")[0] for file in LIBRARY.rglob("*.py") for module in list_imports(file)
    }
    assert "torch" in packages
    assert not packages & {"ray", "dvc", "boto3", "optuna", "veilmatch_pipelines"}
