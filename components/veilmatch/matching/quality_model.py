"""Estimates each image's quality, and the part of a pair's score that a shared defect explains.

Axes: B images, Q probes, G references, P pairs, F features, O outputs.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np

from veilmatch.core.batch import Array, to_numpy
from veilmatch.core.template import Template
from veilmatch.matching.descriptors import CleanStatistics, Descriptors
from veilmatch.matching.perceptron import Floats, Perceptron

# Pairs below this standardized score match at no practical rate, so they are left unchanged.
MIN_CORRECTED_SCORE = 1.6
MAX_CERTAIN_PENALTY = 3.0  # a penalty's excess over this is uncertain, so it is counted twice
MATCH_SCORE = 3.3  # about the threshold for an FMR of 0.1%
CLEAR_MATCH_SCORE, MIN_MATERIAL_PENALTY = 4.0, 0.3
IMAGE_BATCH_SIZE, PAIR_BATCH_SIZE = 2048, 256


class Assessment(NamedTuple):
    quality_B: Floats
    """The estimated similarity of an image's template to that of the image without defects."""
    visible_fraction_B: Floats


@dataclass(frozen=True, eq=False)
class ImageEncoder:
    """Adds linear estimates of the quality, the occlusion and the score offset to descriptors."""

    statistics: CleanStatistics
    regression_FO: Floats

    def describe_images(self, templates: Template) -> Descriptors:
        descriptors = self.statistics.describe_images(templates)
        estimates_BO = get_regression_inputs(descriptors) @ self.regression_FO
        return replace(descriptors, features_BF=np.hstack([descriptors.features_BF, estimates_BO]))


def get_regression_inputs(descriptors: Descriptors) -> Floats:
    texture_BF = descriptors.texture_BHT.reshape(len(descriptors), -1)
    return np.hstack([texture_BF, descriptors.features_BF, np.ones((len(descriptors), 1), "f4")])


@dataclass(frozen=True, eq=False)
class QualityModel:
    """Scores are standardized by the mean and standard deviation of clean impostor scores."""

    encoder: ImageEncoder
    image_network: Perceptron
    pair_network: Perceptron
    impostor_mean: float
    impostor_std: float
    min_quality: float
    exempt_quality: float  # a pair has no penalty if one of its images reaches this

    def assess(self, templates: Template) -> Assessment:
        blocks = (
            templates.get_fields(slice(start, start + IMAGE_BATCH_SIZE)).map(to_numpy)
            for start in range(0, len(templates), IMAGE_BATCH_SIZE)
        )
        features_BF = np.concatenate([self.encoder.describe_images(b).features_BF for b in blocks])
        return Assessment(*self.image_network(features_BF).clip(0, 1).T)

    def standardize(self, scores: Floats) -> Floats:
        return (scores - self.impostor_mean) / self.impostor_std

    def estimate_penalties(
        self, scores_QG: Floats, probes: Template, references: Template
    ) -> Floats:
        """Return what to subtract from each score, so that clean pairs' thresholds hold for it."""
        standard_QG, penalties_QG = self.standardize(scores_QG), np.zeros_like(scores_QG)
        is_candidate_QG = standard_QG > MIN_CORRECTED_SCORE
        if self.exempt_quality <= 1 and is_candidate_QG.any():
            is_candidate_QG[self.assess(probes).quality_B >= self.exempt_quality] = False
            if len(columns := np.flatnonzero(is_candidate_QG.any(0))):
                quality_G = self.assess(references.get_fields(columns)).quality_B
                is_candidate_QG[:, columns[quality_G >= self.exempt_quality]] = False
        rows, columns = (np.flatnonzero(is_candidate_QG.any(axis)) for axis in (1, 0))
        if not len(rows):
            return penalties_QG
        first = self.encoder.describe_images(probes.get_fields(rows).map(to_numpy))
        for start in range(0, len(columns), IMAGE_BATCH_SIZE):
            block = columns[start : start + IMAGE_BATCH_SIZE]
            second = self.encoder.describe_images(references.get_fields(block).map(to_numpy))
            pairs = np.argwhere(is_candidate_QG[np.ix_(rows, block)])
            for batch in np.split(pairs, range(PAIR_BATCH_SIZE, len(pairs), PAIR_BATCH_SIZE)):
                i, j = batch.T
                standard_P = standard_QG[rows[i], block[j]]
                features_PF = self.encoder.statistics.describe_pairs(
                    standard_P, first[i], second[j]
                )
                outputs_P = self.pair_network(features_PF)[:, 0]
                outputs_P += (outputs_P - MAX_CERTAIN_PENALTY).clip(min=0)
                penalties_QG[rows[i], block[j]] = outputs_P.clip(0, standard_P)
        return penalties_QG * self.impostor_std

    def is_undecided(self, scores_QG: Floats, penalties_QG: Floats) -> Array:
        """Return (Q, G) booleans: whether only the uncertain part of a penalty prevents a match."""
        margins_QG = (penalties_QG / self.impostor_std - MAX_CERTAIN_PENALTY) / 2
        shortfalls_QG = MATCH_SCORE - self.standardize(scores_QG - penalties_QG)
        return (shortfalls_QG > 0) & (shortfalls_QG <= margins_QG)

    def is_explained(self, scores_QG: Floats, penalties_QG: Floats) -> Array:
        """Return (Q, G) booleans: whether a pair has a penalty, and is no clear match after it."""
        is_unclear_QG = self.standardize(scores_QG - penalties_QG) < CLEAR_MATCH_SCORE
        return is_unclear_QG & (penalties_QG > MIN_MATERIAL_PENALTY * self.impostor_std)

    def get_arrays(self) -> dict[str, Floats]:
        arrays = self.encoder.statistics.get_arrays() | {
            "regression_FO": self.encoder.regression_FO,
            "scalars": np.float32(
                [self.impostor_mean, self.impostor_std, self.min_quality, self.exempt_quality]
            ),
        }
        arrays |= self.image_network.get_arrays("image") | self.pair_network.get_arrays("pair")
        return {name: np.ascontiguousarray(values) for name, values in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Floats]) -> Self:
        statistics = CleanStatistics(*(arrays[field.name] for field in fields(CleanStatistics)))
        return cls(
            ImageEncoder(statistics, arrays["regression_FO"]),
            Perceptron.from_arrays(arrays, "image"),
            Perceptron.from_arrays(arrays, "pair"),
            *arrays["scalars"].tolist(),
        )
