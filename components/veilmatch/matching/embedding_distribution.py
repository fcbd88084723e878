"""A low-rank normal distribution, which a model stores in place of real subjects' templates.

Axes: B samples, D the width, K the rank.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from veilmatch.matching.perceptron import Floats

MAX_RANK = 256


@dataclass(frozen=True, eq=False)
class EmbeddingDistribution:
    mean_D: Floats
    factors_KD: Floats  # principal axes, scaled by their standard deviations
    residual_std_D: Floats

    @classmethod
    def fit(cls, values_BD: Floats) -> Self:
        """The rank is at most a third of the samples, so the axes span none of them."""
        mean_D = values_BD.mean(0)
        centered_BD = (values_BD - mean_D) / np.float32(len(values_BD) ** 0.5)
        rank = max(1, min(MAX_RANK, len(values_BD) // 3))
        _, deviations_K, axes_KD = np.linalg.svd(centered_BD, full_matrices=False)
        factors_KD = deviations_K[:rank, None] * axes_KD[:rank]
        residual_D = np.square(centered_BD).sum(0) - np.square(factors_KD).sum(0)
        return cls(mean_D, factors_KD, np.sqrt(residual_D.clip(min=0)))

    def sample(self, count: int, seed: int = 0) -> Floats:
        rng, (rank, width) = np.random.RandomState(seed), self.factors_KD.shape
        values_BD = rng.randn(count, rank) @ self.factors_KD + self.mean_D
        return (values_BD + rng.randn(count, width) * self.residual_std_D).astype(np.float32)

    def sharpen(self, exponent: float) -> Self:
        """Raise the principal deviations to `exponent`, at a constant total variance."""
        deviations_K = np.linalg.norm(self.factors_KD, axis=1).clip(min=1e-9)
        scales_K = (deviations_K / deviations_K[-1]) ** (exponent - 1)
        residual = np.square(self.residual_std_D).sum()
        before, after = (np.square(deviations_K * s).sum() + residual for s in (1, scales_K))
        scale = np.sqrt(before / after)
        factors_KD = self.factors_KD * scales_K[:, None] * scale
        return replace(self, factors_KD=factors_KD, residual_std_D=self.residual_std_D * scale)
