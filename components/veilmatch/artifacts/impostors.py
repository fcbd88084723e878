"""The impostor embeddings from which the Siamese scorer of a gallery gets its thresholds.

A model stores a normal mixture for each condition, from which synthetic impostors are drawn.
Axes: C conditions (clean, striped and masked), S images, D a vector's width, M clusters.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from veilmatch.matching.embedding_distribution import EmbeddingDistribution
from veilmatch.matching.perceptron import Floats

MAX_CLUSTERS = 48
MIN_CLUSTER_IDENTITIES = 10  # so that no center is one subject's template
TAIL_QUANTILE, MAX_TAIL_IMAGES = 0.9995, 1500
SHARPENING_EXPONENTS = 1, 1.25, 1.5, 1.75, 2, 2.5, 3, 4


@dataclass(frozen=True, eq=False)
class ImpostorSet:
    vectors: Floats  # (C, S, D)
    people: NDArray[np.int64]  # (S,) identity labels

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """Draw from the result of `fit_statistics`, or read the vectors that a model stores."""
        if "vectors" in arrays:
            return cls(**arrays)
        clusters_S = arrays["clusters_S"]
        parts = [arrays[field.name].astype(np.float32) for field in fields(EmbeddingDistribution)]
        distributions = map(EmbeddingDistribution, *parts, strict=True)
        vectors = [
            _sample_mixture(centers_MD[clusters_S], each)
            for centers_MD, each in zip(arrays["centers_MD"], distributions, strict=True)
        ]
        return cls(np.stack(vectors), np.arange(len(clusters_S)))

    def fit_statistics(self) -> dict[str, NDArray[Any]]:
        """Return the arrays of the mixtures. They hold no subject's embedding."""
        clusters_S = _cluster_identities(self.vectors[0], self.people)
        conditions = []
        for vectors_SD in self.vectors:
            centers_MD, distribution = _fit_mixture(vectors_SD, clusters_S)
            distribution = distribution.sharpen(_select_exponent(vectors_SD, self.people))
            conditions.append(vars(distribution) | {"centers_MD": centers_MD})
        arrays = {n: np.stack([each[n] for each in conditions], dtype="f2") for n in conditions[0]}
        return arrays | {"clusters_S": np.sort(clusters_S).astype(np.uint8)}


def _cluster_identities(vectors_SD: Floats, labels_S: NDArray[np.int64]) -> NDArray[np.intp]:
    """Return each image's cluster. Small clusters are merged into the largest."""
    _, first_rows, indices_S = np.unique(labels_S, return_index=True, return_inverse=True)
    if (count := min(len(first_rows) // (2 * MIN_CLUSTER_IDENTITIES), MAX_CLUSTERS)) < 2:
        return np.zeros_like(indices_S)
    initial = np.arange(len(first_rows), dtype=np.int32)[:, None] % count
    criteria, flags = (cv2.TERM_CRITERIA_MAX_ITER, 20, 0), cv2.KMEANS_USE_INITIAL_LABELS
    result = cv2.kmeans(vectors_SD[first_rows], count, initial, criteria, 1, flags)
    clusters = np.asarray(result[1], np.intp).ravel()
    sizes = np.bincount(clusters)
    clusters[sizes[clusters] < MIN_CLUSTER_IDENTITIES] = sizes.argmax()
    return np.unique(clusters, return_inverse=True)[1][indices_S]


def _fit_mixture(
    vectors_SD: Floats, clusters_S: NDArray[np.intp]
) -> tuple[Floats, EmbeddingDistribution]:
    centers_MD = np.stack([vectors_SD[clusters_S == m].mean(0) for m in np.unique(clusters_S)])
    return centers_MD, EmbeddingDistribution.fit(vectors_SD - centers_MD[clusters_S])


def _select_exponent(vectors_SD: Floats, labels_S: NDArray[np.int64]) -> float:
    """Return the sharpening at which unseen subjects match the mixture as often as real images.

    A fitted distribution is too diffuse, so its thresholds would be too low.
    """
    is_fitted_S = np.unique(labels_S, return_inverse=True)[1] % 3 > 0
    fitted_SD, unseen_SD = vectors_SD[is_fitted_S], vectors_SD[~is_fitted_S][:MAX_TAIL_IMAGES]
    clusters_S = _cluster_identities(fitted_SD, labels_S[is_fitted_S])
    centers_MD, distribution = _fit_mixture(fitted_SD, clusters_S)
    centers_SD = centers_MD[np.resize(clusters_S, MAX_TAIL_IMAGES)]
    expected = np.quantile(fitted_SD @ unseen_SD.T, TAIL_QUANTILE)

    def measure_tail(exponent: float) -> float:
        cosines = _sample_mixture(centers_SD, distribution.sharpen(exponent)) @ unseen_SD.T
        return min(float(expected), float(np.quantile(cosines, TAIL_QUANTILE)))

    return max(SHARPENING_EXPONENTS, key=measure_tail)  # the first that reaches it


def _sample_mixture(centers_SD: Floats, distribution: EmbeddingDistribution) -> Floats:
    values_SD = centers_SD + distribution.sample(len(centers_SD))
    return values_SD / np.linalg.norm(values_SD, axis=1, keepdims=True)
