"""Compares encoding, matching and a training step on a device with the same on the CPU."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from veilmatch.core.config import DgrConfig
from veilmatch.device import to_tensors
from veilmatch.method import TorchBackend
from veilmatch.training.trainer import Trainer, TrainingContext, TrainState, prepare_batch

CPU = torch.device("cpu")
IMAGE_COUNT = 256
TEMPLATE_COUNT = 1024  # on each side of the score matrix
MAX_BATCH_SIZE = 64  # the CPU repeats the training step, in host memory
TIMING_SECONDS = 1.5  # for each throughput measurement


@dataclass(frozen=True)
class Comparison:
    operation: str
    unit: str
    cpu_rate: float
    device_rate: float
    difference: float
    limit: float

    @property
    def is_within_limit(self) -> bool:
        return self.difference <= self.limit


def compare_with_cpu(
    design: DgrConfig, context: TrainingContext, device: torch.device
) -> list[Comparison]:
    """Measure throughput and numeric differences, with the same weights and images on both."""
    max_identities = max(2, MAX_BATCH_SIZE // context.settings.photos_per_person)
    identity_count = min(context.settings.people_per_batch, max_identities)
    settings = context.settings.model_copy(update={"people_per_batch": identity_count})
    context = replace(context, settings=settings, trunk_cache=None, quantize_trunk=None)
    trainer = Trainer({"dgr": design}, context, device)
    tested = trainer.train_states["dgr"]
    reference = TrainState(design, context, trainer.sampler, CPU)
    reference.objective.load_state_dict(tested.objective.state_dict())
    states = reference, tested
    rows, batch = np.flatnonzero(context.store.usable)[:IMAGE_COUNT], trainer.sampler[0]
    crops = context.store.read(rows)

    def encode_crops(state: TrainState) -> Tensor:
        backend = TorchBackend(state.method, state.device)
        size = backend.batch_size
        parts = [backend.encode(crops[start : start + size]) for start in range(0, len(rows), size)]
        return torch.cat([torch.cat([p.global_vector, p.nodes.flatten(2)], 2) for p in parts])

    def score_templates(state: TrainState) -> Tensor:
        repeated = to_tensors(templates, state.device)[torch.arange(TEMPLATE_COUNT) % len(rows)]
        return (
            TorchBackend(state.method, state.device)
            .score(repeated, repeated)
            .nan_to_num(neginf=-1e3)
        )

    def compute_gradient(state: TrainState) -> Tensor:
        state.backward(prepare_batch(batch, context, state.device))
        state.update(0)  # a learning rate of 0 makes the step repeatable
        return torch.cat(
            [p.grad.flatten() for p in state.trainable_parameters.values() if p.grad is not None]
        )

    def measure(
        function: Callable[[TrainState], Tensor],
        item_count: int,
        compute_distance: Callable[[Tensor, Tensor], Tensor] = _compute_max_difference,
    ) -> tuple[float, float, float]:
        expected, actual = (function(state).cpu() for state in states)
        cpu_rate, rate = (item_count / _measure_seconds(partial(function, s)) for s in states)
        return cpu_rate, rate, compute_distance(expected, actual).item()

    with torch.no_grad():
        templates = reference.method.eval().encode(to_tensors(crops))
        results = [
            Comparison("templates", "images/s", *measure(encode_crops, len(rows)), 1e-3),
            Comparison("matching", "pairs/s", *measure(score_templates, TEMPLATE_COUNT**2), 1e-3),
        ]
    if tested.trainable_parameters:
        # Training is in bfloat16, and a near tie can change which triplet is mined.
        measurements = measure(compute_gradient, len(batch.labels), _compute_cosine_distance)
        results.append(Comparison("training step", "images/s", *measurements, 0.1))
    return results


def _compute_max_difference(expected: Tensor, actual: Tensor) -> Tensor:
    # A node near the mean gate's threshold may fall on either side, so 0.1% of values are ignored.
    differences = (expected - actual).abs().flatten()
    return differences.kthvalue(max(1, round(0.999 * len(differences)))).values


def _compute_cosine_distance(expected: Tensor, actual: Tensor) -> Tensor:
    return 1 - F.cosine_similarity(expected, actual, dim=0)


def _measure_seconds(function: Callable[[], Tensor]) -> float:
    run_count, start_time = 0, time.perf_counter()
    while time.perf_counter() - start_time < TIMING_SECONDS:
        function().flatten()[0].item()  # synchronizes with the device
        run_count += 1
    return (time.perf_counter() - start_time) / run_count
