from dataclasses import replace

import pytest
import torch

import factories
from veilmatch.training import device_check
from veilmatch.training.settings import TrainSettings
from veilmatch.training.trainer import Trainer, TrainingContext


@pytest.fixture
def context(tmp_path, monkeypatch):
    monkeypatch.setattr(device_check, "TIMING_SECONDS", 0.01)
    monkeypatch.setattr(device_check, "TEMPLATE_COUNT", 64)
    return TrainingContext(
        factories.create_store(tmp_path), factories.CROP_SPEC, TrainSettings(people_per_batch=6), 0
    )


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_correct_device_matches_cpu(context, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    results = device_check.compare_with_cpu(
        factories.create_design(), context, torch.device(device)
    )
    assert {each.operation: each.is_within_limit for each in results} == dict.fromkeys(
        ("templates", "matching", "training step"), True
    )


def test_faulty_device_fails_every_comparison(context, monkeypatch):
    def create_faulty_trainer(*arguments):
        trainer = Trainer(*arguments)
        network = trainer.methods["dgr"]
        network.encoder.backbone.trunk.register_forward_hook(lambda _, __, maps: maps.flip(1))
        matcher = network.scorer.matcher.with_settings(global_weight=0.4)
        network.scorer = replace(network.scorer, matcher=matcher)
        return trainer

    monkeypatch.setattr(device_check, "Trainer", create_faulty_trainer)
    results = device_check.compare_with_cpu(factories.create_design(), context, factories.CPU)
    assert [each.is_within_limit for each in results] == [False, False, False]
