"""The graph triplet loss (Eq. 13), mined from one matrix of scores, and the margin softmax.

No shape depends on a value, because that would synchronize a GPU with the host.
Axes: B images of a batch, S classes, N nodes.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from veilmatch.core.config import LossSettings
from veilmatch.matching.geometry import compute_squared_distances

MAX_COSINE = 1 - 1e-6  # the gradient of acos is infinite at 1


def compute_triplet_loss(scores_BB: Tensor, labels_B: Tensor, settings: LossSettings) -> Tensor:
    """Every image is an anchor, so each needs one positive and one negative in the batch."""
    negative_BB = labels_B[:, None] != labels_B
    positive_BB = (~negative_BB).fill_diagonal_(False)
    if settings.mining == "hardest":
        min_positive_B = scores_BB.masked_fill(~positive_BB, torch.inf).amin(1)
        max_negative_B = scores_BB.masked_fill(~negative_BB, -torch.inf).amax(1)
        return (settings.margin + max_negative_B - min_positive_B).relu().mean()
    # A positive's loss is the excess of the negatives above its limit. In descending order they are
    # a prefix of the anchor's row, so prefix sums replace the B × B × B triplets.
    limits_BB = scores_BB - settings.margin
    keys_BB, order_BB = (-scores_BB.detach()).masked_fill(~negative_BB, torch.inf).sort(1)
    counts_BB = torch.searchsorted(keys_BB, -limits_BB.detach().contiguous())
    prefix_sums = F.pad(scores_BB.gather(1, order_BB).cumsum(1), (1, 0))
    losses_BB = prefix_sums.gather(1, counts_BB) - counts_BB * limits_BB
    return (losses_BB * positive_BB).sum() / (positive_BB.sum(1) * negative_BB.sum(1)).sum()


def compute_impostor_std(scores_BB: Tensor, labels_B: Tensor) -> Tensor:
    """Return the standard deviation of impostor scores, which sets thresholds at a low FMR."""
    negative_BB = labels_B[:, None] != labels_B
    count = negative_BB.sum()
    deviations_BB = (scores_BB - (scores_BB * negative_BB).sum() / count) * negative_BB
    return torch.linalg.vector_norm(deviations_BB) / (count - 1).sqrt()


def compute_margin_softmax_loss(
    cosines_BS: Tensor, labels_B: Tensor, scale: float, settings: LossSettings
) -> Tensor:
    """Return the cross-entropy with ArcFace's and CosFace's margins on each image's own class."""
    if settings.angular_margin or settings.cosine_margin:
        targets_B1 = cosines_BS.gather(1, labels_B[:, None])
        if margin := settings.angular_margin:
            angles_B1 = targets_B1.clamp(-MAX_COSINE, MAX_COSINE).acos() + margin
            # Beyond π, the cosine would rise again and reward a larger angle.
            extended_B1 = targets_B1 + math.cos(margin) - 1
            targets_B1 = torch.where(angles_B1 < math.pi, angles_B1.cos(), extended_B1)
        cosines_BS = cosines_BS.scatter(1, labels_B[:, None], targets_B1 - settings.cosine_margin)
    return F.cross_entropy(scale * cosines_BS, labels_B)


def compute_node_spacing(positions_N2: Tensor, wraps: bool) -> Tensor:
    """Return the mean distance to a node's nearest neighbor. Near 0, the nodes have collapsed."""
    two_nearest = compute_squared_distances(positions_N2, wraps).topk(2, largest=False).values
    return two_nearest[..., 1].sqrt().mean()
