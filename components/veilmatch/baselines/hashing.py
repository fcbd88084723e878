"""HPLS and HFCN (Vareto, Silva, Costa and Schwartz, 2017): votes of random binary classifiers.

Each hash function separates a random half of the gallery's subjects from the rest, and adds its
response to the votes of that half. A mated probe gives one subject far more votes than the others.
"""

import math
from abc import ABC, abstractmethod
from typing import Self

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from veilmatch.errors import GalleryError
from veilmatch.openset.fitting import count_subjects, l2_normalize, sample_batches, score_in_blocks

# Axes: N enrolled images, Q probes, K subjects, D feature width, H hash functions, U hidden units.

HASH_COUNT = 100
PLS_COMPONENTS = 10
HIDDEN_UNITS = 64
DROPOUT = 0.2
BATCH_SIZE = 40
MIN_STEPS = 50
MIN_EPOCHS = 10
LEARNING_RATE = 1e-2


class HashingScorer(ABC):
    """A subject's score is their votes divided by the absolute mean of the votes ranked 2 and 3."""

    def __init__(self, hash_count: int = HASH_COUNT) -> None:
        self.hash_count = hash_count

    @abstractmethod
    def fit_hashes(self, features_ND: Tensor, positive_NH: Tensor, generator: Generator) -> None:
        """Fit every hash function to its 0 or 1 targets in `positive_NH`."""

    @abstractmethod
    def compute_responses(self, probes_QD: Tensor) -> Tensor:
        """Return (Q, H) responses, higher where a probe resembles the positive half."""

    @torch.inference_mode(False)
    def fit(self, features: Tensor, labels: Tensor, seed: int = 0) -> Self:
        subject_count = count_subjects(features, labels)
        if subject_count < 2:
            raise GalleryError(f"Hashing needs at least 2 enrolled subjects; got {subject_count}.")
        generator = Generator().manual_seed(seed)
        rank_KH = torch.rand(subject_count, self.hash_count, generator=generator).argsort(dim=0)
        self.positive_KH = (rank_KH >= subject_count // 2).float().to(features.device)
        self.fit_hashes(l2_normalize(features), self.positive_KH[labels.long()], generator)
        return self

    def score(self, probes: Tensor) -> Tensor:
        def score_block(probes_QD: Tensor) -> Tensor:
            votes_QK = self.compute_responses(probes_QD) @ self.positive_KH.T
            runners_up = votes_QK.topk(min(3, votes_QK.shape[1])).values[:, 1:]
            return votes_QK / runners_up.mean(1, keepdim=True).abs().clamp(min=1e-6)

        width = max(self.hash_count * HIDDEN_UNITS, len(self.positive_KH))
        return score_in_blocks(score_block, probes, width)


class Hpls(HashingScorer):
    """Each hash function is a partial least squares regression onto +1 and −1."""

    def fit_hashes(self, features_ND: Tensor, positive_NH: Tensor, generator: Generator) -> None:
        targets_NH = 2 * positive_NH - 1
        weight_DH, bias_H = fit_partial_least_squares(features_ND, targets_NH, PLS_COMPONENTS)
        self.weight_DH, self.bias_H = weight_DH.float(), bias_H.float()

    def compute_responses(self, probes_QD: Tensor) -> Tensor:
        return probes_QD @ self.weight_DH + self.bias_H


def fit_partial_least_squares(
    features_ND: Tensor, targets_NH: Tensor, components: int
) -> tuple[Tensor, Tensor]:
    """Return (D, H) weights and (H,) biases: one PLS regression for each target column.

    With one target, each PLS component is one step of conjugate gradients on the normal equations,
    so all the regressions are solved in one batch.
    """
    features_ND, targets_NH = features_ND.double(), targets_NH.double()
    std_D, mean_D = torch.std_mean(features_ND, dim=0)
    std_D = std_D.where(std_D > 0, 1)
    standardized_ND = (features_ND - mean_D) / std_D
    residual_NH = targets_NH - targets_NH.mean(0)
    direction_DH = standardized_ND.T @ residual_NH
    weight_DH = torch.zeros_like(direction_DH)
    norm_H = direction_DH.square().sum(0)
    tolerance_H = norm_H * 1e-18  # small galleries converge before the last component
    for _ in range(components):
        active_H = norm_H > tolerance_H
        change_NH = standardized_ND @ direction_DH
        step_H = (norm_H / change_NH.square().sum(0)).where(active_H, 0)
        weight_DH += step_H * direction_DH
        residual_NH -= step_H * change_NH
        gradient_DH = standardized_ND.T @ residual_NH
        previous_H, norm_H = norm_H, gradient_DH.square().sum(0)
        direction_DH = gradient_DH + (norm_H / previous_H).where(active_H, 0) * direction_DH
    weight_DH /= std_D[:, None]
    return weight_DH, targets_NH.mean(0) - mean_D @ weight_DH


class Hfcn(HashingScorer):
    """Each hash function is a network with one hidden layer. All are trained as one batch."""

    def fit_hashes(self, features_ND: Tensor, positive_NH: Tensor, generator: Generator) -> None:
        image_count, width = features_ND.shape
        device = features_ND.device
        shape = (self.hash_count, HIDDEN_UNITS)
        initial = [
            torch.randn(math.prod(shape), width, generator=generator) / width**0.5,
            torch.zeros(math.prod(shape)),
            torch.randn(shape, generator=generator) / HIDDEN_UNITS**0.5,
            torch.zeros(self.hash_count),
        ]
        self.weights = [weight.to(device).requires_grad_() for weight in initial]
        optimizer = torch.optim.Adam(self.weights, LEARNING_RATE, fused=True)
        steps = max(MIN_STEPS, math.ceil(MIN_EPOCHS * image_count / BATCH_SIZE))
        for rows in sample_batches(image_count, BATCH_SIZE, steps, generator):
            keep_NHU = torch.rand(len(rows), *shape, generator=generator).to(device) >= DROPOUT
            logits_NH = self._compute_logits(features_ND[rows], keep_NHU / (1 - DROPOUT))
            loss = F.binary_cross_entropy_with_logits(logits_NH, positive_NH[rows])
            (loss * self.hash_count).backward()
            optimizer.step()
            optimizer.zero_grad()

    def compute_responses(self, probes_QD: Tensor) -> Tensor:
        return self._compute_logits(probes_QD).sigmoid()

    def _compute_logits(self, features_ND: Tensor, dropout_NHU: Tensor | float = 1.0) -> Tensor:
        hidden_weight, hidden_bias, output_HU, output_H = self.weights
        hidden_NHU = F.linear(features_ND, hidden_weight, hidden_bias).unflatten(1, output_HU.shape)
        return (hidden_NHU.relu() * dropout_NHU * output_HU).sum(2) + output_H
