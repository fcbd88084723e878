"""Batches of P identities with K images each."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from veilmatch.core.crop import CropBatch
from veilmatch.data.selection import group_rows_by_identity
from veilmatch.data.shards import CropStore
from veilmatch.device import to_tensors
from veilmatch.errors import DataError
from veilmatch.training.settings import TrainSettings
from veilmatch.training.teacher import Teacher


@dataclass(frozen=True, eq=False)
class TrainingBatch:
    crops: CropBatch
    labels: Tensor  # the class of each image
    targets: Tensor  # (images, width): the teacher's; the width is 0 without one
    rows: Tensor  # the index of each image in the store
    seed: int  # of the augmentation
    shared_seed: int  # of the sampled classes, which are the same on all workers

    def map_inputs(self, function: Callable[[Tensor], Tensor]) -> TrainingBatch:
        """Return a copy with `function` applied to the tensors that a network's device needs."""
        labels, targets = function(self.labels), function(self.targets)
        return replace(self, crops=self.crops.map(function), labels=labels, targets=targets)


class PKBatchSampler:
    """Maps a step to one worker's part of its batch. Raises DataError for too few identities.

    Each worker has a contiguous range of identities, and so reads only its own shards. A batch
    depends only on the seed and the step, so a resumed run gets the same data.
    """

    def __init__(
        self,
        store: CropStore,
        settings: TrainSettings,
        seed: int,
        rank: int = 0,
        world_size: int = 1,
        teacher: Teacher | None = None,
    ) -> None:
        self.store = store
        self.teacher = teacher
        self.seed, self.rank = seed, rank
        self.images_per_identity = settings.photos_per_person
        self.identities_per_batch = settings.people_per_batch // world_size
        groups = group_rows_by_identity(store.identities, np.flatnonzero(store.usable))
        self.rows_by_label = [rows for rows in groups if len(rows) >= settings.min_photos]
        if len(self.rows_by_label) < settings.people_per_batch:
            raise DataError(
                f"The training split has {len(self.rows_by_label)} identities with "
                f"{settings.min_photos} or more usable images, and a batch needs "
                f"{settings.people_per_batch}. Add identities, or lower train.people_per_batch."
            )
        self.local_labels = np.array_split(np.arange(len(self.rows_by_label)), world_size)[rank]
        # The root samples identities with many images more often, without letting them dominate.
        weights = np.sqrt([len(self.rows_by_label[label]) for label in self.local_labels])
        self.probabilities = weights / weights.sum()

    def __getitem__(self, step: int) -> TrainingBatch:
        rng = np.random.default_rng([self.seed, self.rank, step])
        labels = rng.choice(
            self.local_labels, self.identities_per_batch, replace=False, p=self.probabilities
        )
        # An identity with fewer than K images repeats them, with different augmentations.
        rows = np.concatenate(
            [
                np.resize(rng.permutation(self.rows_by_label[label]), self.images_per_identity)
                for label in labels
            ]
        )
        return TrainingBatch(
            to_tensors(self.store.read(rows)),
            torch.from_numpy(labels.repeat(self.images_per_identity)),
            self.teacher.compute_targets(rows) if self.teacher else torch.empty(len(rows), 0),
            torch.from_numpy(rows),
            int(rng.integers(2**62)),
            self.seed << 32 | step,
        )
