"""Runs the examples in docs/extending.md."""

import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

import factories
from veilmatch.backbones import BACKBONES
from veilmatch.baselines import BASELINES
from veilmatch.training.model_specs import build_method
from veilmatch.training.trainer import Trainer, TrainingContext
from veilmatch.training.validation import validate
from veilmatch_pipelines.params.schema import parse_params

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")


@pytest.fixture
def params(monkeypatch):
    code_blocks = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    registrations = re.findall(r'Add `(\w+)="(.*?)"` to `(\w+)`', PAGE)
    for code, (name, path, registry) in zip(code_blocks, registrations, strict=True):
        module = ModuleType(path.partition(":")[0])
        exec(code, vars(module))
        monkeypatch.setitem(sys.modules, module.__name__, module)
        monkeypatch.setitem(
            {"BACKBONES": BACKBONES, "BASELINES": BASELINES}[registry].paths, name, path
        )
    return parse_params(
        {
            "backbone": {"name": "small", "pretrained": False},
            "compare": {"baselines": ["pixels"]},
            "train": {"steps": 30, "people_per_batch": 6, "occluded_share": 0},
        }
    )


def test_documented_examples_train_and_score(params, tmp_path):
    store, model_specs = factories.create_store(tmp_path), params.get_model_specs()
    trainer = Trainer(
        {"dgr": model_specs["dgr"]},
        TrainingContext(store, factories.CROP_SPEC, params.train, 0),
        factories.CPU,
    )
    losses = [trainer.train_step()["dgr"]["loss"] for _ in range(30)]
    assert losses[-1] < losses[0]
    methods = trainer.methods | {"pixels": build_method(model_specs["pixels"], factories.CROP_SPEC)}
    metrics = validate(methods, store, factories.CROP_SPEC, 48, factories.CPU)
    assert all(values["validation_eer"] < 0.45 for values in metrics.values())
