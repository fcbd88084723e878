"""A training step must not make the host wait for the device.

Without a GPU, the device is `meta`. Its tensors have no values, so reading one or deriving a shape
from one raises an error. A dispatch mode rejects the other cause: a blocking copy to the device.
"""

from contextlib import contextmanager, nullcontext
from dataclasses import replace
from importlib import import_module

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import factories
from veilmatch.core.config import LossSettings
from veilmatch.graph.trunk_cache import TrunkCache
from veilmatch.training import segmenter
from veilmatch.training.settings import TrainSettings, VisibilitySettings
from veilmatch.training.teacher import Teacher
from veilmatch.training.trainer import Trainer, TrainingContext

FACE_SPEC = replace(factories.CROP_SPEC, subject="face", mirrors=True)
IRIS_SPEC = replace(factories.CROP_SPEC, subject="iris", wraps=True)
# The crop, the graph's and the matcher's settings, and the loss.
RECIPES = {
    "margin": (FACE_SPEC, {}, {}, {"angular_margin": 0.3, "sampled_classes": 8, "mining": "all"}),
    "distillation": (
        FACE_SPEC,
        {"attention": False, "visibility": True},
        {},
        {"distillation_weight": 1},
    ),
    "rotations": (
        IRIS_SPEC,
        {"attention": False, "max_offset": 0},
        {"shifts": 1, "shifts_in_training": True},
        {"stranger_spread_weight": 1},
    ),
}


class RejectBlockingCopies(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        options = options or {}
        result = function(*arguments, **options)
        inputs, outputs = (
            [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]
            for tree in ((arguments, options), result)
        )
        is_copy = function.overloadpacket in (torch.ops.aten._to_copy, torch.ops.aten.copy_)
        # Other kernels take a host scalar by value.
        reads_host = any(each.is_cpu and (each.ndim or is_copy) for each in inputs)
        reads_host |= function.overloadpacket is torch.ops.aten.lift_fresh  # torch.tensor
        if reads_host and any(each.is_meta for each in outputs) and not options.get("non_blocking"):
            raise RuntimeError(f"{function} makes a blocking copy")
        return result


@contextmanager
def reject_synchronization(device):
    if device.type == "meta":
        with RejectBlockingCopies():
            yield
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.fixture(params=["meta", "cuda"])
def device(request, monkeypatch):
    if request.param == "meta":  # which supports neither autocast nor fused optimizers
        monkeypatch.setattr("torch.autocast", lambda *_, **__: nullcontext())
        adam = import_module("torch.optim.adam")
        monkeypatch.setattr(adam, "_device_dtype_check_for_fused", lambda _: None)
    elif not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return torch.device(request.param)


@pytest.mark.parametrize(
    "synchronize",
    [
        lambda values: values.sum().item(),
        lambda values: values.tolist(),
        lambda values: values.nonzero(),
        lambda values: values[values > 0],
        lambda values: values[torch.arange(2)],
        lambda values: torch.ones(3).to(values.device),
        lambda values: torch.tensor([1, 2], device=values.device),
    ],
)
def test_detector_rejects_each_kind_of_synchronization(device, synchronize):
    values = torch.ones(3, device=device)
    with pytest.raises(RuntimeError), reject_synchronization(device):
        synchronize(values)


@pytest.mark.parametrize("recipe", RECIPES)
def test_training_step_does_not_synchronize(device, recipe, tmp_path, monkeypatch):
    crop_spec, graph, matching, loss = RECIPES[recipe]
    design, store = factories.create_design(graph, **matching), factories.create_store(tmp_path)
    settings = TrainSettings(people_per_batch=4, loss=LossSettings(**loss))
    context = TrainingContext(store, crop_spec, settings, 0)
    if recipe == "distillation":
        context = replace(
            context,
            settings=settings.model_copy(update={"freeze": "trunk"}),
            pretrained=tmp_path / "backbone",
            teacher=Teacher(torch.randn(len(store), 12), store.usable),
            trunk_cache=TrunkCache(10**6),
        )
        monkeypatch.setattr("veilmatch.training.trainer.load_weights", lambda *_: None)
    trainer = Trainer({"dgr": design}, context, device)
    trainer.train_step()  # creates the optimizer's state
    with reject_synchronization(device):
        metrics = trainer.train_step()
    assert {value.device.type for value in metrics["dgr"].values()} == {device.type}


@pytest.mark.parametrize("crop_spec", [FACE_SPEC, IRIS_SPEC], ids=["face", "iris"])
def test_segmenter_step_does_not_synchronize(device, crop_spec, tmp_path, monkeypatch):
    checked_steps = []

    def iterate_steps(steps, _):
        with reject_synchronization(device):
            yield from steps
        checked_steps.extend(steps)

    monkeypatch.setattr(segmenter, "track_progress", iterate_steps)
    monkeypatch.setattr(segmenter, "generate_textures", lambda images, *_: images)
    store = factories.create_store(tmp_path)
    segmenter.train_segmenter(store, crop_spec, VisibilitySettings(steps=1), 0, device)
    assert checked_steps == [0]
