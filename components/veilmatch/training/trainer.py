"""Training steps for several networks on the same batches, on one worker or under DDP.

A step only queues work on a GPU: it never reads a value from it, except before a checkpoint.
"""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch import distributed as dist
from torch.nn.parallel import DistributedDataParallel

from veilmatch.backbones.base import Backbone
from veilmatch.backbones.weights import load_weights
from veilmatch.core.crop import CropSpec
from veilmatch.data.selection import RowIndices, sample_images
from veilmatch.data.shards import CropStore
from veilmatch.device import (
    copy_to_device,
    get_batch_size,
    is_host,
    mixed_precision,
    move_to_device,
    pin_for_device,
    to_tensors,
)
from veilmatch.errors import SettingsError
from veilmatch.graph.dgr import Dgr
from veilmatch.graph.encoder import DgrEncoder
from veilmatch.graph.trunk_cache import TrunkCache
from veilmatch.method import Method
from veilmatch.training.augment import augment
from veilmatch.training.model_specs import (
    ModelSpec,
    build_method,
    get_frozen_part,
    select_dgr_networks,
)
from veilmatch.training.objective import Objective, gather_rows
from veilmatch.training.sampled_softmax import SampledSoftmaxHead
from veilmatch.training.sampler import PKBatchSampler, TrainingBatch
from veilmatch.training.schedule import get_learning_rate_factor
from veilmatch.training.settings import TrainSettings
from veilmatch.training.teacher import Teacher

MAX_CENTERING_IMAGES = 256
MAX_LDA_IMAGES = 4000
MAX_GRADIENT_NORM = 5.0
GPU_PREFETCH_THREADS = 4  # each prefetches one batch
# Synchronized batch norm blocks the host in every layer, so larger local batches do without it.
MIN_LOCAL_BATCH_NORM_SIZE = 32
CLASS_TABLE_KEY = "all_classes"


@dataclass(frozen=True, eq=False)
class TrainingContext:
    """The data, settings and initial weights that all networks of an experiment share."""

    store: CropStore
    crop_spec: CropSpec
    settings: TrainSettings
    seed: int
    pretrained: Path | None = None  # initial weights of the backbone of DGR and its variants
    teacher: Teacher | None = None
    visibility: Path | None = None  # weights of the occlusion segmenter, which is frozen
    trunk_cache: TrunkCache | None = None  # shared by the networks whose trunk is frozen
    # Returns a faster replacement for a frozen trunk on a CPU, or None
    quantize_trunk: Callable[[Backbone], Callable[[Tensor], Tensor] | None] | None = None


class TrainState:
    """One network with its objective and its optimizer."""

    def __init__(
        self,
        model_spec: ModelSpec,
        context: TrainingContext,
        sampler: PKBatchSampler,
        device: torch.device,
    ) -> None:
        settings, class_count = context.settings, len(sampler.rows_by_label)
        method = move_to_device(build_method(model_spec, context.crop_spec, context.seed), device)
        self.method, self.device = method, device
        self.pretrained_backbone: nn.Module | None = None
        if isinstance(method, Dgr):
            self.pretrained_backbone = _initialize_encoder(method.encoder, context, device)
        local_batch_size = sampler.identities_per_batch * sampler.images_per_identity
        is_small_batch = dist.is_initialized() and local_batch_size < MIN_LOCAL_BATCH_NORM_SIZE
        if not self.pretrained_backbone and device.type == "cuda" and is_small_batch:
            _convert_to_sync_batch_norm(method)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(context.seed)
            self.objective = Objective(
                method, settings.loss, class_count, context.teacher, context.crop_spec.wraps, device
            )
        has_classifier = self.objective.settings.cross_entropy_weight > 0
        if teacher := self.objective.teacher:
            if teacher.width != method.class_feature_size:
                raise SettingsError(
                    f"Distillation needs equal widths, but the cached features have {teacher.width}"
                    f" values and the backbone has {method.class_feature_size}. Use the same "
                    "network for both, or set train.loss.distillation_weight to 0."
                )
            if has_classifier:  # random centers would first degrade the pretrained features
                self.objective.centers.data = teacher.compute_class_centers(sampler.rows_by_label)
        self.objective.to(device)
        self.sampled_head: SampledSoftmaxHead | None = None
        if has_classifier and class_count > (sample_size := settings.loss.sampled_classes):
            self.sampled_head = SampledSoftmaxHead(self.objective.centers.detach(), sample_size)
            self.objective.centers = self.sampled_head.centers_SD
        if not any(p.requires_grad for p in method.parameters()):
            self.objective.requires_grad_(False)
        self.trainable_parameters = {
            n: p for n, p in self.objective.named_parameters() if p.requires_grad
        }
        pretrained = set(self.pretrained_backbone.parameters() if self.pretrained_backbone else ())
        self.learning_rates = (settings.learning_rate, settings.pretrained_learning_rate)
        groups = [
            {
                "params": [
                    p
                    for p in self.trainable_parameters.values()
                    if (p in pretrained) == is_pretrained
                ]
            }
            for is_pretrained in (False, True)
        ]
        self.optimizer = torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)
        self.has_finite_gradients = torch.ones((), dtype=torch.bool, device=device)
        self.forward: nn.Module = self.objective
        if dist.is_initialized() and self.trainable_parameters:
            self.forward = DistributedDataParallel(self.objective, gradient_as_bucket_view=True)

    def backward(self, batch: TrainingBatch) -> dict[str, Tensor]:
        """Compute the gradients of a batch from `prepare_batch`, and return its metrics."""
        self.objective.train()
        if self.pretrained_backbone:
            self.pretrained_backbone.eval()  # keeps the pretrained batch norm statistics
        self.optimizer.zero_grad()
        labels = batch.labels
        if self.sampled_head:
            labels = self.sampled_head.gather_centers(
                labels, gather_rows(labels), batch.shared_seed, self.optimizer
            )
        loss, metrics = self.forward(batch.crops, labels, batch.targets)
        if loss.requires_grad:
            loss.backward()
        return metrics

    def update(self, learning_rate_factor: float) -> None:
        """Take an optimizer step, and record in `has_finite_gradients` whether it diverged."""
        norm = nn.utils.clip_grad_norm_(self.trainable_parameters.values(), MAX_GRADIENT_NORM)
        self.has_finite_gradients &= norm.isfinite()
        for group, rate in zip(self.optimizer.param_groups, self.learning_rates, strict=True):
            group["lr"] = rate * learning_rate_factor
        self.optimizer.step()
        if self.sampled_head:
            self.sampled_head.scatter_centers(self.optimizer)

    def check_divergence(self) -> None:
        """Raise SettingsError if any gradient so far was not finite. This waits for the device."""
        if not self.has_finite_gradients:
            raise SettingsError(
                "Training diverged: a gradient is not finite. Lower the learning rate."
            )

    def state_dict(self) -> dict[str, Tensor]:
        """Return the trained weights, buffers and optimizer state, without frozen weights."""
        frozen = {
            name for name, _ in self.objective.named_parameters()
        } - self.trainable_parameters.keys()
        state = {k: v for k, v in self.objective.state_dict().items() if k not in frozen}
        for name, parameter in self.trainable_parameters.items():
            state |= {f"{name}:{k}": v for k, v in self.optimizer.state.get(parameter, {}).items()}
        if self.sampled_head:
            state[CLASS_TABLE_KEY] = self.sampled_head.table_3ID
        return {name: value.detach().cpu().contiguous() for name, value in state.items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.objective.load_state_dict(
            {k: v for k, v in state.items() if ":" not in k}, strict=False
        )
        if self.sampled_head:
            self.sampled_head.table_3ID.copy_(state[CLASS_TABLE_KEY])
        for key, value in state.items():
            name, _, moment = key.partition(":")
            if moment:
                parameter = self.trainable_parameters[name]
                # The fused optimizer needs moments in their parameter's memory format.
                restored = torch.empty_like(parameter).copy_(value) if moment != "step" else value
                self.optimizer.state[parameter][moment] = restored.to(parameter.device)


def _convert_to_sync_batch_norm(network: nn.Module) -> None:
    """Make batch norms use the statistics of the global batch."""
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            # A subclass, such as timm's, may do more than the replacement would.
            if type(layer) in (nn.BatchNorm1d, nn.BatchNorm2d):
                parent.register_module(name, nn.SyncBatchNorm.convert_sync_batchnorm(layer))


def _initialize_encoder(
    encoder: DgrEncoder, context: TrainingContext, device: torch.device
) -> Backbone | None:
    """Load the context's weights, freeze and center the backbone, and return it if pretrained."""
    if encoder.segmenter and context.visibility:
        load_weights(encoder.segmenter, context.visibility)
    if not context.pretrained:
        return None
    load_weights(backbone := encoder.backbone, context.pretrained)
    if (part := get_frozen_part(encoder.design, context.settings)) != "nothing":
        encoder.trunk_cache = context.trunk_cache
        (backbone.trunk if part == "trunk" else backbone).requires_grad_(False)
    store, usable = context.store, np.flatnonzero(context.store.usable)
    rows = sample_images(store.identities, usable, total=MAX_CENTERING_IMAGES, per_identity=4)
    with mixed_precision(device):
        encoder.eval().fit_feature_statistics(_read_pixels(store, rows, 32, device))
    return backbone


def _quantize_frozen_trunks(encoders: list[DgrEncoder], context: TrainingContext) -> None:
    """Frozen trunks all have the pretrained weights, so they share one quantized copy."""
    frozen = [e for e in encoders if get_frozen_part(e.design, context.settings) != "nothing"]
    if frozen and context.pretrained and context.quantize_trunk and not context.settings.exact:
        trunk = context.quantize_trunk(frozen[0].backbone)
        for encoder in frozen:
            encoder.training_trunk = trunk


@torch.no_grad()
def _fit_node_lda(encoders: list[DgrEncoder], store: CropStore, device: torch.device) -> None:
    projections = {encoder.eval(): encoder.node_lda for encoder in encoders if encoder.node_lda}
    if not projections:
        return
    usable = np.flatnonzero(store.usable)
    rows = sample_images(store.identities, usable, total=MAX_LDA_IMAGES, per_identity=20)
    with mixed_precision(device):
        inputs = [
            [encoder.extract_node_inputs(pixels) for encoder in projections]
            for pixels in _read_pixels(store, rows, get_batch_size(device), device)
        ]
    labels = torch.from_numpy(np.unique(store.identities[rows], return_inverse=True)[1])
    for node_lda, parts in zip(projections.values(), zip(*inputs, strict=True), strict=True):
        node_lda.fit(torch.cat(parts), labels.to(device))


def _read_pixels(
    store: CropStore, rows: RowIndices, batch_size: int, device: torch.device
) -> Iterator[Tensor]:
    return (to_tensors(crops, device).pixels for _, crops in store.iter_batches(rows, batch_size))


def prepare_batch(
    batch: TrainingBatch, context: TrainingContext, device: torch.device
) -> TrainingBatch:
    """Return `batch` on `device`, with its crops augmented."""
    batch = batch.map_inputs(lambda values: copy_to_device(values, device))
    crops = augment(batch.crops, context.crop_spec, context.settings, batch.seed)
    return replace(batch, crops=crops)


class Trainer:
    """Trains several networks on the same batches and augmentations."""

    def __init__(
        self, model_specs: Mapping[str, ModelSpec], context: TrainingContext, device: torch.device
    ) -> None:
        rank, world_size = (
            (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        )
        self.context = context
        self.device = device
        self.sampler = PKBatchSampler(
            context.store, context.settings, context.seed, rank, world_size, context.teacher
        )
        self.train_states = {
            name: TrainState(spec, context, self.sampler, device)
            for name, spec in model_specs.items()
        }
        encoders = [network.encoder for network in select_dgr_networks(self.methods.values())]
        _fit_node_lda(encoders, context.store, device)
        if device.type == "cpu":
            _quantize_frozen_trunks(encoders, context)
        self.step = 0
        self._prefetch_count = GPU_PREFETCH_THREADS if device.type == "cuda" else 1
        self._pool = ThreadPoolExecutor(self._prefetch_count)
        self._prefetched: dict[int, Future[TrainingBatch]] = {}

    @property
    def methods(self) -> dict[str, Method[Any]]:
        return {name: train_state.method for name, train_state in self.train_states.items()}

    def train_step(self) -> dict[str, dict[str, Tensor]]:
        """Take one step. Returns the scalar metrics of each network that has trainable parameters.

        They stay on the device, so convert them only to log them. Raises SettingsError if training
        has diverged: on a GPU, only at every `validate_every` steps and at the last.
        """
        settings = self.context.settings
        batch = prepare_batch(self._next_batch(), self.context, self.device)
        metrics = {}
        for name, train_state in self.train_states.items():
            if train_state.trainable_parameters:
                metrics[name] = train_state.backward(batch)
                train_state.update(get_learning_rate_factor(self.step, settings.steps))
        self.step += 1
        is_checkpoint_step = self.step % settings.validate_every == 0 or self.step == settings.steps
        if is_checkpoint_step or is_host(self.device):
            for train_state in self.train_states.values():
                train_state.check_divergence()
        return metrics

    def save(self, directory: Path) -> None:
        """Write a checkpoint for `restore`: one file per network."""
        for name, train_state in self.train_states.items():
            state = train_state.state_dict() | {"step": torch.tensor(self.step)}
            # `save_file` ignores the umask: its mode is 0600.
            (directory / f"{name}.safetensors").write_bytes(save(state))

    def restore(self, directory: Path) -> None:
        for name, train_state in self.train_states.items():
            state = load_file(directory / f"{name}.safetensors")
            self.step = int(state.pop("step"))
            train_state.load_state_dict(state)

    def _next_batch(self) -> TrainingBatch:
        """Return this step's batch, and prefetch the next ones."""
        self._prefetched = {
            step: self._prefetched.get(step) or self._pool.submit(self._read_batch, step)
            for step in range(self.step, self.step + self._prefetch_count + 1)
        }
        return self._prefetched[self.step].result()

    def _read_batch(self, step: int) -> TrainingBatch:
        return self.sampler[step].map_inputs(lambda values: pin_for_device(values, self.device))
