"""Gallery scorers that use cosine similarity and need no training."""

from typing import Self

from torch import Tensor

from veilmatch.openset.fitting import count_subjects, l2_normalize, max_by_subject, score_in_blocks

# Axes: N enrolled images, K subjects, Q probes, D feature width.


class NearestNeighbour:
    """A subject's score is the maximum cosine similarity over their enrolled images."""

    def fit(self, features: Tensor, labels: Tensor, seed: int = 0) -> Self:
        count_subjects(features, labels)
        self.enrolled_ND = l2_normalize(features)
        self.labels_N = labels
        return self

    def score(self, probes: Tensor) -> Tensor:
        return score_in_blocks(
            lambda probes_QD: max_by_subject(probes_QD @ self.enrolled_ND.T, self.labels_N),
            probes,
            len(self.labels_N),
        )


class Centroid:
    """A subject's score is the cosine similarity with the mean of their normalized features."""

    def fit(self, features: Tensor, labels: Tensor, seed: int = 0) -> Self:
        enrolled_ND = l2_normalize(features)
        sum_KD = enrolled_ND.new_zeros(count_subjects(features, labels), features.shape[1])
        self.centroid_KD = l2_normalize(
            sum_KD.index_add_(0, labels.to(features.device), enrolled_ND)
        )
        return self

    def score(self, probes: Tensor) -> Tensor:
        return score_in_blocks(
            lambda probes_QD: probes_QD @ self.centroid_KD.T, probes, len(self.centroid_KD)
        )
