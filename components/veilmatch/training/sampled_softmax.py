"""A classifier head for many identities, of which each step trains a sample.

The sample has the classes of the global batch, and seeded negatives. Computation and communication
per step are therefore independent of the identity count.

Axes: I identities, S sampled identities, B images of a batch, D a center's width.
"""

import numpy as np
import torch
from torch import Tensor, nn

from veilmatch.device import copy_to_device

ADAM_MOMENTS = ("exp_avg", "exp_avg_sq")


class SampledSoftmaxHead:
    """Stores each class's center and Adam moments. Only `centers_SD` is a parameter."""

    def __init__(self, centers_ID: Tensor, sample_size: int) -> None:
        self.table_3ID = torch.stack(
            [centers_ID, *[torch.zeros_like(centers_ID)] * len(ADAM_MOMENTS)]
        )
        self.centers_SD = nn.Parameter(centers_ID[:sample_size].clone())
        self.classes_S = torch.arange(sample_size)

    @torch.no_grad()
    def gather_centers(
        self, labels_B: Tensor, global_labels_B: Tensor, seed: int, optimizer: torch.optim.Optimizer
    ) -> Tensor:
        """Load this step's classes into `centers_SD`. Returns `labels_B` as indices into it.

        `seed` must be the same on all workers.
        """
        sample_size, class_count = len(self.classes_S), self.table_3ID.shape[1]
        negatives = np.random.default_rng(seed).choice(class_count, sample_size, replace=False)
        negatives_S = copy_to_device(torch.from_numpy(negatives), labels_B.device)
        # The batch's classes rank first, and displace the last negatives.
        ranks_I = labels_B.new_full((class_count,), sample_size)
        ranks_I.index_copy_(0, negatives_S, torch.arange(sample_size, device=labels_B.device))
        ranks_I.index_fill_(0, global_labels_B, -1)
        self.classes_S = (
            ranks_I.topk(sample_size, largest=False, sorted=False).indices.sort().values
        )
        for values_SD, table_ID in self._pair_with_table(optimizer):
            values_SD.copy_(table_ID[self.classes_S])
        return torch.searchsorted(self.classes_S, labels_B)

    @torch.no_grad()
    def scatter_centers(self, optimizer: torch.optim.Optimizer) -> None:
        """Write the updated centers and moments back to the table."""
        for values_SD, table_ID in self._pair_with_table(optimizer):
            table_ID[self.classes_S] = values_SD

    def _pair_with_table(self, optimizer: torch.optim.Optimizer) -> list[tuple[Tensor, Tensor]]:
        state = optimizer.state.get(self.centers_SD)  # none before the first step
        tensors = [self.centers_SD, *(state[name] for name in ADAM_MOMENTS if state)]
        return list(zip(tensors, self.table_3ID, strict=False))
