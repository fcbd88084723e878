"""Distillation: the target for an occluded image is a pretrained embedding of the clean image.

Axes: R training images, B images of a batch, N nodes, D the teacher's width.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional as F

from veilmatch.core.template import Template
from veilmatch.data.selection import RowIndices
from veilmatch.data.shards import FeatureStore

MAX_FIT_IMAGES = 8192


class Teacher:
    """Targets from the training split's cached features, centered and L2-normalized."""

    def __init__(self, features_RD: FeatureStore | Tensor, usable_R: ArrayLike) -> None:
        self.features_RD = features_RD
        rows = np.flatnonzero(np.asarray(usable_R))
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:MAX_FIT_IMAGES])
        self.mean_D = self._read_unit_vectors(rows).mean(0)
        targets_RD = self.compute_targets(rows).double()
        # A node is narrower than the teacher, so its target is the top principal components.
        self.components_DD = (
            torch.linalg.eigh(targets_RD.T @ targets_RD).eigenvectors.flip(1).float()
        )

    @property
    def width(self) -> int:
        return len(self.mean_D)

    def compute_targets(self, rows: RowIndices) -> Tensor:
        return F.normalize(self._read_unit_vectors(rows) - self.mean_D, dim=-1)

    def _read_unit_vectors(self, rows: RowIndices) -> Tensor:
        return F.normalize(torch.as_tensor(self.features_RD[rows]), dim=-1)

    def compute_class_centers(self, rows_by_label: Sequence[RowIndices]) -> Tensor:
        return F.normalize(
            torch.stack([self.compute_targets(rows).mean(0) for rows in rows_by_label]), dim=-1
        )


def compute_distillation_loss(
    templates: Template, targets_BD: Tensor, components_DD: Tensor
) -> Tensor:
    """Return the cosine distance of the vectors to the targets, plus that of trainable nodes."""
    loss = 1 - (templates.unrotated_vector * targets_BD).sum(-1).mean()
    node_count, node_size = templates.nodes.shape[2:]
    if node_count and templates.nodes.requires_grad:
        projected_BD = F.normalize(targets_BD @ components_DD[:, :node_size], dim=-1)
        loss = loss + 1 - (templates.nodes * projected_BD[:, None, None]).sum(-1).mean()
    return loss
