"""The Siamese paper's two strategies for sampling training pairs from a gallery."""

from dataclasses import dataclass

import torch
from torch import Tensor

from veilmatch.core.batch import ArrayBatch
from veilmatch.errors import GalleryError
from veilmatch.openset.settings import Pairing

# Axes: K subjects, A anchors, each of which gives one positive and one negative pair.


@dataclass(frozen=True, eq=False)
class Pairs(ArrayBatch):
    photos: Tensor  # (pairs, 2), row indices of the gallery
    different: Tensor  # (pairs,), True for an impostor pair


def sample_pairs(labels: Tensor, pairing: Pairing, z: int, generator: torch.Generator) -> Pairs:
    """Sample 2n(k − 1)z pairs (P1) or 2nz (P2) from n images of k subjects; half are positive.

    An image is never its own positive, so a subject with one image supplies only negatives.
    Raises GalleryError unless at least two subjects have two images each.
    """
    count_K = labels.bincount()
    if (pairable_count := int((count_K >= 2).sum())) < 2:
        raise GalleryError(
            "A Siamese gallery needs two subjects with two images each; this one has "
            f"{pairable_count}. Enroll more images, or choose another scorer."
        )
    # Work on positions in `order`, where each subject's images are contiguous.
    sorted_labels, order = labels.sort(stable=True)
    start_K = count_K.cumsum(0) - count_K
    other_count = len(count_K) - 1
    anchors = torch.arange(len(labels))[count_K[sorted_labels] >= 2]
    anchor_A = anchors.repeat_interleave(z * other_count if pairing == "P1" else z)
    label_A = sorted_labels[anchor_A]
    start_A, count_A = start_K[label_A], count_K[label_A]

    def sample_below(limit_A: Tensor) -> Tensor:
        return torch.randint(2**62, limit_A.shape, generator=generator) % limit_A

    positive_A = start_A + (anchor_A - start_A + 1 + sample_below(count_A - 1)) % count_A
    if pairing == "P1":
        other_A = (label_A + 1 + torch.arange(len(anchor_A)) % other_count) % len(count_K)
        negative_A = start_K[other_A] + sample_below(count_K[other_A])
    else:
        negative_A = (start_A + count_A + sample_below(len(labels) - count_A)) % len(labels)

    positions = torch.stack([anchor_A.repeat(2), torch.cat([positive_A, negative_A])], dim=1)
    return Pairs(order[positions], torch.arange(len(positions)) >= len(anchor_A))
