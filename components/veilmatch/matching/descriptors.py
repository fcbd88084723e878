"""Describes how an image, and a pair of images, differ from clean calibration images.

Axes: B images, P pairs, V views, N nodes, D node width, R regions, H texture halves,
T texture width, F features.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from veilmatch.core.batch import ArrayBatch
from veilmatch.core.template import Template
from veilmatch.matching.perceptron import Floats

GRID_SIZE = 4  # nodes are grouped into this many rows and columns of regions
ORDER_STATISTICS = 0, 0.15, 0.35, 0.65, 0.85, 1  # of a pair's region cosines, as quantiles
MIN_SHRINKAGE = 0.02
EPSILON = 1e-6


@dataclass(frozen=True, eq=False)
class Descriptors(ArrayBatch):
    nodes_BVND: Floats  # centered and weighted by visibility; each region has unit length
    texture_BHT: Floats  # whitened
    features_BF: Floats  # each region's distance from the mean, norms, and texture distances


@dataclass(frozen=True, eq=False)
class CleanStatistics(ArrayBatch):
    """The distribution of clean templates. It does not depend on any list of defects."""

    node_mean_ND: Floats
    membership_NR: Floats
    texture_mean_HT: Floats
    whitening_HTT: Floats

    @classmethod
    def fit(cls, clean: Template) -> Self:
        cells_N2 = (clean.positions[:, clean.view_count // 2].mean(0) * GRID_SIZE).astype(int)
        cells_N = cells_N2.clip(0, GRID_SIZE - 1) @ (1, GRID_SIZE)
        texture_BHT = _get_texture(clean)
        mean_HT = texture_BHT.mean(0)
        centered_HBT = (texture_BHT - mean_HT).transpose(1, 0, 2).astype(float)
        variances_HT, axes_HTT = np.linalg.eigh(centered_HBT.mT @ centered_HBT / len(clean))
        # Few images underestimate the smallest variances.
        shrinkage = max(MIN_SHRINKAGE, 0.2 * mean_HT.shape[1] / len(clean))
        floor_H1 = shrinkage * variances_HT.sum(1, keepdims=True) / max(1, mean_HT.shape[1])
        return cls(
            clean.unrotated_nodes.mean(0),
            (cells_N[:, None] == np.unique(cells_N)).astype(np.float32),
            mean_HT,
            (axes_HTT / np.sqrt(variances_HT + floor_H1 + EPSILON)[:, None]).astype(np.float32),
        )

    def describe_images(self, templates: Template) -> Descriptors:
        membership_NR = self.membership_NR
        nodes_BVND = (templates.nodes - self.node_mean_ND) * templates.visible[..., None]
        # The floor keeps a hidden region from being scaled up to unit length.
        energy_BVR = np.vecdot(nodes_BVND, nodes_BVND) @ membership_NR + 0.01 * membership_NR.sum(0)
        nodes_BVND /= np.sqrt(energy_BVR @ membership_NR.T)[..., None]
        centered_HBT = (_get_texture(templates) - self.texture_mean_HT).transpose(1, 0, 2)
        texture_BHT = (centered_HBT @ self.whitening_HTT).transpose(1, 0, 2)
        magnitudes = (
            energy_BVR[:, templates.view_count // 2],
            np.vecdot(texture_BHT, texture_BHT),
            templates.norms,
            templates.strength,
        )
        columns = [np.log(values + EPSILON) for values in magnitudes if values is not None]
        features_BF = np.column_stack(
            [*columns, templates.unrotated_visible.sum(1), templates.conditions[:, 0]]
        )
        return Descriptors(nodes_BVND, texture_BHT, features_BF)

    def describe_pairs(
        self, scores_P: Floats, first: Descriptors, second: Descriptors
    ) -> NDArray[np.float32]:
        """Return (P, F) features of corresponding rows. They are symmetric in the two sides."""
        cosines_PVR = np.vecdot(first.nodes_BVND, second.nodes_BVND[:, ::-1]) @ self.membership_NR
        cosines_PR = cosines_PVR[np.arange(len(scores_P)), cosines_PVR.sum(2).argmax(1)]
        ranks = np.round(np.multiply(ORDER_STATISTICS, cosines_PR.shape[1] - 1)).astype(int)
        textures = first.texture_BHT, second.texture_BHT
        energies = [np.vecdot(each, each) for each in textures]
        return np.column_stack(
            [
                scores_P,
                cosines_PR,
                np.sort(cosines_PR, axis=1)[:, ranks if cosines_PR.shape[1] else []],
                np.vecdot(*textures) / np.sqrt(energies[0] * energies[1] + EPSILON),
                np.minimum(first.features_BF, second.features_BF),
                np.maximum(first.features_BF, second.features_BF),
            ]
        )


def _get_texture(templates: Template) -> Floats:
    empty = np.zeros((len(templates), 0, 0), np.float32)
    return empty if templates.texture is None else templates.texture
