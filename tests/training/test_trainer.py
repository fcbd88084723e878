import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import distributed as dist
from torch.testing import assert_close

import factories
from veilmatch import device
from veilmatch.backbones.weights import save_weights
from veilmatch.core.config import LossSettings
from veilmatch.core.crop import CropBatch
from veilmatch.data.shards import CropStore
from veilmatch.errors import DataError, SettingsError
from veilmatch.graph.trunk_cache import TrunkCache
from veilmatch.training.model_specs import build_method
from veilmatch.training.sampler import PKBatchSampler
from veilmatch.training.settings import TrainSettings
from veilmatch.training.teacher import Teacher
from veilmatch.training.trainer import Trainer, TrainingContext
from veilmatch.training.validation import validate

SETTINGS = TrainSettings(steps=60, people_per_batch=6, learning_rate=1e-2, jitter=0)


def create_trainer(store, settings=SETTINGS, seed=0, **context):
    model_specs = {
        "dgr": factories.create_design(),
        "plain": factories.create_design({"enabled": False}),
    }
    return Trainer(
        model_specs,
        TrainingContext(store, factories.CROP_SPEC, settings, seed, **context),
        factories.CPU,
    )


def run_steps(trainer, steps):
    for _ in range(steps):
        metrics = trainer.train_step()
    return metrics


def get_weights(trainer):
    return {name: method.state_dict() for name, method in trainer.methods.items()}


def test_batches_have_p_identities_with_k_images_and_workers_are_disjoint(tmp_path):
    store = factories.create_store(tmp_path, unusable={0, 5, 6, 7})
    assignments = []
    for rank in range(2):
        sampler = PKBatchSampler(store, SETTINGS, 0, rank, 2)
        for batch in (sampler[step] for step in range(20)):
            names = store.identities[batch.rows]
            assert np.unique(names, return_counts=True)[1].tolist() == [2, 2, 2]
            assert len(set(zip(names, batch.labels.tolist(), strict=True))) == 3
            assert len(set(batch.rows.tolist())) == 6
            assignments += [(name, rank) for name in names]
    assert (
        len(set(assignments)) == len({name for name, _ in assignments}) == 11
    )  # p001 has one usable image


def test_too_few_identities_raise_data_error(tmp_path):
    with pytest.raises(DataError, match=r"has 4 identities.*needs 6"):
        create_trainer(factories.create_store(tmp_path, identity_count=4))


def test_training_lowers_eer_on_held_out_identities(tmp_path):
    trainer = create_trainer(factories.create_store(tmp_path / "train", identity_count=60))
    held_out = factories.create_store(tmp_path / "validation", identity_count=30, seed=1)
    before = validate(trainer.methods, held_out, factories.CROP_SPEC, 200, factories.CPU)
    first = run_steps(trainer, 1)
    last = run_steps(trainer, 59)
    after = validate(trainer.methods, held_out, factories.CROP_SPEC, 200, factories.CPU)
    assert last["dgr"]["loss"] < first["dgr"]["loss"]
    assert after["dgr"]["validation_eer"] < before["dgr"]["validation_eer"]


def test_resumed_run_equals_uninterrupted_run_and_depends_on_seed(tmp_path):
    store = factories.create_store(tmp_path / "train")
    uninterrupted, first_half, resumed, other = (
        create_trainer(store, seed=seed) for seed in (0, 0, 0, 1)
    )
    run_steps(uninterrupted, 6)
    run_steps(other, 6)
    run_steps(first_half, 3)
    first_half.save(tmp_path)
    resumed.restore(tmp_path)
    run_steps(resumed, 3)
    assert_close(get_weights(resumed), get_weights(uninterrupted), rtol=0, atol=0)
    assert not torch.equal(
        *(get_weights(t)["dgr"]["encoder.segat.node_bias"] for t in (uninterrupted, other))
    )


def test_distillation_lowers_its_loss_and_leaves_frozen_trunk_unchanged(tmp_path):
    store = factories.create_store(tmp_path / "train")
    pretrained_backbone = build_method(
        factories.create_design(), factories.CROP_SPEC, seed=7
    ).encoder.backbone
    save_weights(pretrained_backbone, tmp_path / "backbone.safetensors")
    features = torch.randn(12, 12, generator=torch.Generator().manual_seed(0))
    loss = LossSettings(triplet_weight=0, cross_entropy_weight=0.01, distillation_weight=1)
    settings = SETTINGS.model_copy(
        update={"freeze": "trunk", "loss": loss, "pretrained_learning_rate": 1e-2}
    )
    teacher = Teacher(features.repeat_interleave(4, 0), torch.tensor(store.usable))
    trainer = create_trainer(
        store,
        settings,
        pretrained=tmp_path / "backbone.safetensors",
        teacher=teacher,
        trunk_cache=TrunkCache(),
    )
    first, last = run_steps(trainer, 1), run_steps(trainer, 59)
    for name, method in trainer.methods.items():
        assert_close(
            method.encoder.backbone.trunk.state_dict(),
            pretrained_backbone.trunk.state_dict(),
            rtol=0,
            atol=0,
        )
        assert last[name]["distillation"] < 0.7 * first[name]["distillation"]


@pytest.mark.parametrize(("is_host", "expected_step"), [(True, 1), (False, 3)])
def test_divergence_raises_no_later_than_the_next_checkpoint(
    tmp_path, monkeypatch, is_host, expected_step
):
    monkeypatch.setattr("veilmatch.training.trainer.is_host", lambda _: is_host)
    settings = SETTINGS.model_copy(update={"validate_every": 3})
    trainer = create_trainer(factories.create_store(tmp_path), settings)
    trainer.methods["plain"].encoder.backbone.head[1].bias.data.fill_(torch.nan)
    with pytest.raises(SettingsError, match="Training diverged"):
        run_steps(trainer, 5)
    assert trainer.step == expected_step


def test_checkpoint_mode_follows_umask(tmp_path):
    trainer = create_trainer(factories.create_store(tmp_path / "train"))
    previous_umask = os.umask(0o027)
    try:
        trainer.save(tmp_path)
    finally:
        os.umask(previous_umask)
    assert [file.stat().st_mode & 0o777 for file in tmp_path.glob("*.safetensors")] == [0o640] * 2


@pytest.fixture
def backbone_file(tmp_path):
    network = build_method(factories.create_design(), factories.CROP_SPEC, seed=7)
    save_weights(network.encoder.backbone, tmp_path / "backbone.safetensors")
    return tmp_path / "backbone.safetensors"


@pytest.mark.parametrize("freeze", ["nothing", "trunk"])
def test_trunk_cache_serves_only_frozen_trunks_and_changes_no_weight(
    tmp_path, backbone_file, freeze
):
    store, settings = (
        factories.create_store(tmp_path),
        SETTINGS.model_copy(update={"freeze": freeze}),
    )
    cache = TrunkCache(10**6)
    cached, uncached = (
        create_trainer(store, settings, pretrained=backbone_file, trunk_cache=each)
        for each in (cache, None)
    )
    run_steps(cached, 3)
    run_steps(uncached, 3)
    assert bool(cache.entries) == (freeze == "trunk")
    assert_close(get_weights(cached), get_weights(uncached), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("update", "expected_count"),
    [({"freeze": "trunk"}, 1), ({"freeze": "trunk", "exact": True}, 0), ({}, 0)],
)
def test_frozen_trunk_is_quantized_once_and_only_for_training(
    tmp_path, backbone_file, update, expected_count
):
    replacement = Mock(side_effect=lambda pixels: torch.rand(len(pixels), 8, 4, 6))
    quantize_trunk = Mock(return_value=replacement)
    store, settings = factories.create_store(tmp_path), SETTINGS.model_copy(update=update)
    trainer = create_trainer(
        store, settings, pretrained=backbone_file, quantize_trunk=quantize_trunk
    )
    trainer.train_step()
    validate(trainer.methods, store, factories.CROP_SPEC, 16, factories.CPU)
    assert quantize_trunk.call_count == expected_count
    assert replacement.call_count == expected_count * len(trainer.methods)


def compute_gradients(state, batches):
    crops = CropBatch.join([batch.crops for batch in batches])
    labels = torch.cat([batch.labels for batch in batches])
    state.backward(replace(batches[0], crops=crops, labels=labels))
    return {
        name: parameter.grad.contiguous().clone()
        for name, parameter in state.trainable_parameters.items()
    }


@pytest.mark.parametrize("global_weight", [0, 0.5])
def test_one_sided_gradient_of_symmetric_scores_equals_full_gradient(
    tmp_path, monkeypatch, global_weight
):
    monkeypatch.setattr("veilmatch.device.supports_bfloat16", lambda _: False)
    design = factories.create_design(shifts=1, shifts_in_training=True, global_weight=global_weight)
    context = TrainingContext(
        factories.create_store(tmp_path), replace(factories.CROP_SPEC, wraps=True), SETTINGS, 0
    )
    trainer = Trainer({"dgr": design}, context, factories.CPU)
    state, batches = trainer.train_states["dgr"], [trainer.sampler[0]]
    actual = compute_gradients(state, batches)
    state.method.is_symmetric = False
    assert_close(actual, compute_gradients(state, batches))


def run_ddp_worker(rank, directory):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{directory}/rendezvous", rank=rank, world_size=2)
    trainer = create_trainer(CropStore.open(directory / "train"))
    for name, state in trainer.train_states.items():
        save_file(
            compute_gradients(state, [trainer.sampler[0]]), directory / f"gradient-{name}-{rank}"
        )
    run_steps(trainer, 4)
    for name, method in trainer.methods.items():
        save_weights(method, directory / f"weights-{name}-{rank}")
    dist.destroy_process_group()


def test_two_workers_stay_synchronized_and_match_single_worker_gradient(tmp_path, monkeypatch):
    monkeypatch.setattr("veilmatch.device.supports_bfloat16", lambda _: False)
    store = factories.create_store(tmp_path / "train")
    workers = [
        subprocess.Popen(
            [sys.executable, __file__, str(rank), tmp_path],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        for rank in range(2)
    ]
    try:
        assert [worker.wait(120) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    batches = [PKBatchSampler(store, SETTINGS, 0, rank, 2)[0] for rank in range(2)]
    for name, state in create_trainer(store).train_states.items():
        for rank in range(2):
            assert_close(
                load_file(tmp_path / f"gradient-{name}-{rank}"), compute_gradients(state, batches)
            )
        first, second = (load_file(tmp_path / f"weights-{name}-{rank}") for rank in range(2))
        assert_close(first, second, rtol=0, atol=0)
        assert not torch.equal(
            first["encoder.backbone.head.1.bias"], state.method.encoder.backbone.head[1].bias
        )


if __name__ == "__main__":
    device.supports_bfloat16 = lambda _: False
    run_ddp_worker(int(sys.argv[1]), Path(sys.argv[2]))
