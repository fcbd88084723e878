"""Helpers for fitting and applying gallery scorers."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from veilmatch.errors import GalleryError

# Axes: Q probes, N enrolled images, K subjects.

MAX_BLOCK_ELEMENTS = 2**22  # bounds every intermediate array in scoring


def l2_normalize(features: Tensor) -> Tensor:
    """Scale rows to unit length, so that the defaults suit every backbone."""
    return F.normalize(features.detach().float(), dim=-1)


def count_subjects(features: Tensor, labels: Tensor) -> int:
    """Validate `labels` against `features`, and return the number of subjects."""
    if not len(labels):
        raise GalleryError("The gallery is empty. Enroll a subject first.")
    if len(labels) != len(features) or labels.min() < 0 or not labels.bincount().all():
        raise ValueError("labels must have one entry per feature row, and cover 0 to k − 1.")
    return int(labels.max()) + 1


@torch.no_grad()
def score_in_blocks(score: Callable[[Tensor], Tensor], probes: Tensor, width: int) -> Tensor:
    """Apply `score`, which allocates `width` values per probe, to blocks of normalized probes."""
    rows = max(1, MAX_BLOCK_ELEMENTS // max(width, probes.shape[1]))
    return torch.cat([score(l2_normalize(block)) for block in probes.split(rows)])


def max_by_subject(scores_QN: Tensor, labels_N: Tensor) -> Tensor:
    """Return (Q, K): the maximum of `scores_QN` over each subject's images."""
    best_QK = scores_QN.new_full((len(scores_QN), int(labels_N.max()) + 1), -torch.inf)
    labels_QN = labels_N.to(scores_QN.device, torch.int64).expand_as(scores_QN)
    return best_QK.scatter_reduce_(1, labels_QN, scores_QN, "amax")


def sample_batches(row_count: int, size: int, steps: int, generator: torch.Generator) -> Tensor:
    """Return (`steps`, min(`size`, `row_count`)) row indices, from consecutive shuffled epochs."""
    size = min(size, row_count)
    epoch_count = math.ceil(steps * size / row_count)
    epochs = [torch.randperm(row_count, generator=generator) for _ in range(epoch_count)]
    return torch.cat(epochs)[: steps * size].view(steps, size)
