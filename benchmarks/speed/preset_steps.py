"""Training steps of the presets that start from scratch, against their backbone's bare loop."""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

import torch
from torch import Tensor

from benchmarks.speed.harness import BenchmarkContext, Ratio
from benchmarks.speed.synthetic_store import create_synthetic_store
from veilmatch.backbones.base import build_backbone
from veilmatch.device import is_host, mixed_precision, move_to_device, resolve_device
from veilmatch.training.trainer import Trainer, TrainingContext
from veilmatch_pipelines.params.schema import Params, parse_params
from veilmatch_pipelines.workspace.creation import load_preset

PRESETS = "paper-face", "paper-iris", "large-faces"
CPU_BATCH_SIZE, GPU_BATCH_SIZE = 16, 512
CPU_STEPS_PER_ROUND, GPU_STEPS_PER_ROUND = 1, 20
GPU_IDENTITY_COUNT = 40_000  # more than `large-faces` samples


def run(context: BenchmarkContext) -> Iterator[Ratio]:
    return (_measure_preset(context, preset) for preset in PRESETS)


def _measure_preset(context: BenchmarkContext, preset: str) -> Ratio:
    device, params = resolve_device(context.device), parse_params(load_preset(preset))
    batch_size, step_count, identity_count = (
        (CPU_BATCH_SIZE, CPU_STEPS_PER_ROUND, CPU_BATCH_SIZE)
        if is_host(device)
        else (GPU_BATCH_SIZE, GPU_STEPS_PER_ROUND, GPU_IDENTITY_COUNT)
    )
    identities_per_batch = batch_size // params.train.photos_per_person
    values = {"people_per_batch": identities_per_batch, "min_photos": 1}
    settings = params.train.model_copy(update=values)
    directory = context.temporary_directory / preset
    store = create_synthetic_store(directory, params.crop_spec, identity_count, 1)
    training_context = TrainingContext(store, params.crop_spec, settings, params.seed)
    trainer = Trainer({"dgr": params.design}, training_context, device)

    def run_steps(take_step: Callable[[], Tensor], _: int) -> int:
        losses = [take_step() for _ in range(context.scale_count(step_count))]
        losses[-1].item()  # waits for the device
        return len(losses) * batch_size

    ours, theirs = context.time_workloads(
        partial(run_steps, lambda: trainer.train_step()["dgr"]["loss"]),
        partial(run_steps, _create_bare_step(params, batch_size, device)),
    )
    return Ratio(
        work=f"`{preset}` step, batch {batch_size}",
        ours=ours,
        peer="bare backbone",
        theirs=theirs,
        checks=f"{1 / median(ours):,.1f} images/s; baseline {1 / median(theirs):,.1f}",
    )


def _create_bare_step(
    params: Params, batch_size: int, device: torch.device
) -> Callable[[], Tensor]:
    """Return a step with no loading, augmentation, graph, classifier or gradient clipping."""
    spec = params.crop_spec
    backbone = move_to_device(build_backbone(params.design.backbone, spec), device)
    optimizer = torch.optim.AdamW(backbone.parameters(), params.train.learning_rate, fused=True)
    pixels = 255 * torch.rand(batch_size, spec.height, spec.width, spec.channels, device=device)

    def take_step() -> Tensor:
        optimizer.zero_grad()
        with mixed_precision(device):
            loss = (backbone(pixels.permute(0, 3, 1, 2)).float().std(0) - 1).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return take_step
