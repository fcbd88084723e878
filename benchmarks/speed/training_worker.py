"""python training_worker.py WORKSPACE ours|plain [RENDEZVOUS_FILE RANK WORLD_SIZE]

Trains a workspace's DGR. Each line of input is JSON: a number of steps to run, or "graph".
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import count, islice
from statistics import median
from timeit import repeat
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch import distributed as dist
from torch.utils.data import DataLoader

from veilmatch.export.training_trunk import quantize_trunk
from veilmatch.graph.trunk_cache import TrunkCache
from veilmatch.training import trainer as trainer_module
from veilmatch.training.augment import augment
from veilmatch.training.schedule import get_learning_rate_factor
from veilmatch.training.trainer import MAX_GRADIENT_NORM, Trainer
from veilmatch_pipelines.params.schema import load_params
from veilmatch_pipelines.stages.training_inputs import TrainingInputs
from veilmatch_pipelines.storage.base import get_storage

LDA_IMAGE_COUNT = 400  # fitting is not timed, so a small sample suffices


def iter_trainer_steps(trainer: Trainer) -> Iterator[dict[str, float]]:
    wait_seconds, get_next_batch = [], trainer._next_batch

    def time_next_batch() -> Any:
        start = time.perf_counter()
        batch = get_next_batch()
        wait_seconds.append(time.perf_counter() - start)
        return batch

    with patch.object(trainer, "_next_batch", time_next_batch):
        while True:
            loss = trainer.train_step()["dgr"]["loss"].item()
            yield {"loss": loss, "wait_seconds": wait_seconds.pop()}


def iter_plain_steps(trainer: Trainer) -> Iterator[dict[str, float]]:
    """Use `trainer`'s weights and batches with PyTorch's default layout, optimizer and loader."""
    state, context = trainer.train_states["dgr"], trainer.context
    objective, settings = state.objective, context.settings
    objective.to(memory_format=torch.contiguous_format).train()
    state.method.encoder.backbone.trunk.register_forward_pre_hook(lambda _, x: x[0].contiguous())
    if state.pretrained_backbone:
        state.pretrained_backbone.eval()
    optimizer = torch.optim.AdamW(
        [{"params": group["params"]} for group in state.optimizer.param_groups],
        weight_decay=settings.weight_decay,
    )
    rates = settings.learning_rate, settings.pretrained_learning_rate
    for step, batch in enumerate(DataLoader(trainer.sampler, None, sampler=count(), num_workers=1)):
        crops = augment(batch.crops, context.crop_spec, settings, batch.seed)
        optimizer.zero_grad()
        loss, _ = objective(crops, batch.labels, batch.targets)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(objective.parameters(), MAX_GRADIENT_NORM)
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * get_learning_rate_factor(step, settings.steps)
        optimizer.step()
        yield {"loss": loss.item()}


def time_graph_and_loss(trainer: Trainer) -> float:
    """Return the seconds of a forward and backward pass with precomputed backbone outputs."""
    state, batch = trainer.train_states["dgr"], trainer.sampler[0]
    with ExitStack() as stack:
        for name in ("_run_trunk", "_run_head"):
            stub = _cache_first_output(getattr(state.method.encoder, name))
            stack.enter_context(patch.object(state.method.encoder, name, stub))
        _warmup, *seconds = repeat(lambda: state.backward(batch), number=1, repeat=10)
    return median(seconds)


def _cache_first_output(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a stub that always returns `function`'s first output, as leaf tensors."""
    outputs = []

    def detach_output(output: Any) -> Any:
        if isinstance(output, Tensor):
            return output.detach().requires_grad_(output.requires_grad)
        return tuple(map(detach_output, output))

    def get_output(*arguments: Tensor) -> Any:
        if not outputs:
            outputs.append(function(*arguments))
        return detach_output(outputs[0])

    return get_output


def main(workspace: str, implementation: str, *process_group: str) -> None:
    os.chdir(workspace)
    params = load_params()
    context = TrainingInputs.from_params(params, get_storage(params)).create_context(params)
    with ExitStack() as stack:
        stack.enter_context(patch.object(trainer_module, "MAX_LDA_IMAGES", LDA_IMAGE_COUNT))
        if implementation == "plain":
            context = replace(context, trunk_cache=None, quantize_trunk=None)
            stack.enter_context(patch("veilmatch.device.supports_bfloat16", return_value=False))
        else:
            context = replace(context, trunk_cache=TrunkCache(), quantize_trunk=quantize_trunk)
        if process_group:
            file, rank, world_size = process_group
            dist.init_process_group("gloo", f"file://{file}", None, int(world_size), int(rank))
            stack.callback(dist.destroy_process_group)
        trainer = Trainer({"dgr": params.design}, context, torch.device("cpu"))
        steps = {"ours": iter_trainer_steps, "plain": iter_plain_steps}[implementation](trainer)
        for request in map(json.loads, sys.stdin):
            if request == "graph":
                print(time_graph_and_loss(trainer))
            else:
                print(json.dumps(list(islice(steps, request))))


if __name__ == "__main__":
    main(*sys.argv[1:])
