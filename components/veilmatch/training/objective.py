"""The training objective of DGR and of every trainable baseline."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.nn import functional as F

from veilmatch.core.batch import ArrayBatch
from veilmatch.core.config import LossSettings
from veilmatch.core.crop import CropBatch
from veilmatch.core.template import Template
from veilmatch.device import mixed_precision
from veilmatch.method import Method
from veilmatch.training.losses import (
    compute_impostor_std,
    compute_margin_softmax_loss,
    compute_node_spacing,
    compute_triplet_loss,
)
from veilmatch.training.teacher import Teacher, compute_distillation_loss


class Objective(nn.Module):
    """A method with the layers that only training needs."""

    def __init__(
        self,
        method: Method[Any],
        settings: LossSettings,
        class_count: int,
        teacher: Teacher | None,
        wraps: bool,
        device: torch.device,
    ) -> None:
        super().__init__()
        self.method = method
        self.settings = method.published_loss or settings
        self.teacher = teacher if self.settings.distillation_weight else None
        self.wraps = wraps
        if self.teacher:  # not a buffer, which DDP would broadcast at every step
            self.components_DD = self.teacher.components_DD.to(device)
        if self.settings.cross_entropy_weight:
            self.centers = nn.Parameter(
                F.normalize(torch.randn(class_count, method.class_feature_size))
            )
            # Cosines are bounded, so the logit scale must grow with the class count.
            default_scale = max(8.0, 2 * math.log(min(class_count, settings.sampled_classes)))
            self.scale = self.settings.logit_scale or default_scale

    def forward(
        self, crops: CropBatch, labels_B: Tensor, targets_BD: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss, and the scalar metrics to log. `targets_BD` are the teacher's."""
        with mixed_precision(labels_B.device):
            templates = self.method.encode(crops)
        loss = labels_B.new_zeros((), dtype=torch.float32)
        terms: dict[str, Tensor] = {}
        if weight := self.settings.triplet_weight:
            scores_BB = self._score_all_pairs(templates)
            global_labels_B = gather_rows(labels_B)
            terms["triplet"] = compute_triplet_loss(scores_BB, global_labels_B, self.settings)
            loss = loss + weight * terms["triplet"]
            if weight := self.settings.stranger_spread_weight:
                loss = loss + weight * compute_impostor_std(scores_BB, global_labels_B)
        if weight := self.settings.cross_entropy_weight:
            cosines = self.method.class_features(templates) @ F.normalize(self.centers).T
            terms["cross_entropy"] = compute_margin_softmax_loss(
                cosines, labels_B, self.scale, self.settings
            )
            loss = loss + weight * terms["cross_entropy"]
        if self.teacher:
            terms["distillation"] = compute_distillation_loss(
                templates, targets_BD, self.components_DD
            )
            loss = loss + self.settings.distillation_weight * terms["distillation"]
        if isinstance(templates, Template) and templates.positions.numel():
            terms["node_spread"] = compute_node_spacing(
                templates.positions[:4, 0].detach(), self.wraps
            )
        return loss, {name: value.detach() for name, value in ({"loss": loss} | terms).items()}

    def _score_all_pairs(self, local: ArrayBatch) -> Tensor:
        if not self.method.is_symmetric:
            gathered = local.map(gather_rows)
            return self.method.training_score(gathered, gathered)
        # Each worker scores its local rows. The transpose supplies the references' gradient.
        gathered = _gather_batch(local.map(Tensor.detach))
        scores_BB = gather_rows(self.method.training_score(local, gathered))
        return scores_BB + (scores_BB - scores_BB.detach()).T


def _gather_batch[R: ArrayBatch](local: R) -> R:
    """Apply `gather_rows` to all float32 fields in one collective: each takes milliseconds."""
    if not dist.is_initialized():
        return local
    fields = local.get_arrays()
    widths = [math.prod(value.shape[1:]) for value in fields.values()]
    flat = [value.reshape(len(local), n) for value, n in zip(fields.values(), widths, strict=True)]
    parts = gather_rows(torch.cat(flat, 1)).split(widths, 1)
    return replace(
        local,
        **{
            name: part.reshape(len(part), *value.shape[1:])
            for (name, value), part in zip(fields.items(), parts, strict=True)
        },
    )


def gather_rows(local: Tensor) -> Tensor:
    """Concatenate all workers' rows, so that triplets are mined in the global batch.

    All workers then compute the same loss, each with the gradient of its local rows. DDP averages
    gradients that should be summed, so the local gradient is multiplied by the world size.
    """
    if not dist.is_initialized() or (world_size := dist.get_world_size()) == 1:
        return local
    detached = local.detach().contiguous()
    parts = [torch.empty_like(detached) for _ in range(world_size)]
    if detached.numel():
        dist.all_gather(parts, detached)
    parts[dist.get_rank()] = (
        detached + world_size * (local - detached) if local.requires_grad else local
    )
    return torch.cat(parts)
