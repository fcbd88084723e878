"""An approximate nearest-neighbor index with exact reranking, for large galleries.

Each template is projected to a short sketch whose dot products approximate raw scores. Sketches
rank the gallery, and every reference that could still be the best is then compared exactly.

Axes: B images, Q probes, G references, N nodes, F concatenated features, S a sketch's width.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from veilmatch.core.batch import Array
from veilmatch.core.template import Template
from veilmatch.matching.comparison import Comparison, TemplateScorer
from veilmatch.matching.node_scores import weight_nodes
from veilmatch.matching.normalization import normalize_scores

type Indices = NDArray[np.intp]

SKETCH_SIZE = 96
SAMPLE_SIZE = 2048  # references from which the projection and its error are estimated
ROW_BATCH_SIZE = 1024
INITIAL_CANDIDATE_COUNT = 16
MARGIN_FACTOR = 8  # times the RMS error on impostor pairs, which underestimates it on mates
MAX_CANDIDATE_FRACTION = 0.25  # above this, an exhaustive search is as fast


class CandidateIndex:
    """Compares only the references whose score before any penalty could still be the best."""

    margin = 0.0  # by which `estimate_scores` may be too low

    def __init__(self, references: Template, scorer: TemplateScorer) -> None:
        self.references, self.scorer = references, scorer

    def estimate_scores(self, probes: Template) -> Array:
        return self.scorer.compute_normalized_scores(probes, self.references)

    def compare_candidates(self, probes: Template) -> Iterator[tuple[Comparison, Indices]]:
        """Yield each probe's exact comparison with its candidates, and their gallery rows."""
        count = min(INITIAL_CANDIDATE_COUNT, len(self.references))
        for row, estimates_G in enumerate(self.estimate_scores(probes)):
            cutoff = np.partition(estimates_G, -count)[-count]
            comparison, indices = self._compare(probes[row], estimates_G >= cutoff)
            lower_bound = comparison.mask_failures().max() - self.margin
            if lower_bound <= cutoff:
                comparison, indices = self._compare(probes[row], estimates_G >= lower_bound)
            yield comparison, indices

    def _compare(self, probe: Template, is_candidate_G: Array) -> tuple[Comparison, Indices]:
        indices = np.flatnonzero(is_candidate_G)
        if len(indices) > MAX_CANDIDATE_FRACTION * len(self.references):
            return self.scorer.compare(probe, self.references), np.arange(len(self.references))
        batches = np.split(indices, range(ROW_BATCH_SIZE, len(indices), ROW_BATCH_SIZE))
        parts = [self.scorer.compare(probe, self.references.get_fields(batch)) for batch in batches]
        return Comparison(*map(np.hstack, zip(*parts, strict=True))), indices


class ApproximateIndex(CandidateIndex):
    """Where sketches are inaccurate, the candidate set grows, up to the whole gallery."""

    def __init__(self, references: Template, scorer: TemplateScorer) -> None:
        super().__init__(references, scorer)
        sample = references[:: max(1, len(references) // SAMPLE_SIZE)]
        self._projection_FS = _compute_principal_axes(self._concatenate_features(sample[::2]))
        starts = range(0, len(references), ROW_BATCH_SIZE)
        sketches = [self._project(references[start : start + ROW_BATCH_SIZE]) for start in starts]
        # With the references along the contiguous axis, one probe's products stream through memory.
        self._sketches_SG = np.ascontiguousarray(np.concatenate(sketches).T)
        self._statistics = replace(
            references,
            conditions=np.asfortranarray(references.conditions),
            cohort_stats=np.asfortranarray(references.cohort_stats),
        )
        self.margin = MARGIN_FACTOR * self._estimate_error(sample[1::4], sample[3::4])

    def estimate_scores(self, probes: Template) -> Array:
        raw_QG = self._project(probes) @ self._sketches_SG
        return normalize_scores(raw_QG, probes, self._statistics)

    def _concatenate_features(self, templates: Template) -> Array:
        """Their dot product is the ungated score, if the two images' occlusions are independent."""
        visible_BN = templates.unrotated_visible
        weight = self.scorer.matcher.settings.global_weight if templates.node_count else 1
        scale_B1 = np.sqrt((1 - weight) / visible_BN.sum(1, keepdims=True).clip(min=1))
        nodes_BF = weight_nodes(templates.unrotated_nodes, visible_BN * scale_B1)
        return np.hstack([math.sqrt(weight) * templates.unrotated_vector, nodes_BF])

    def _project(self, templates: Template) -> Array:
        return self._concatenate_features(templates) @ self._projection_FS

    def _estimate_error(self, probes: Template, references: Template) -> float:
        """Return the RMS error of sketch scores, on references that did not fit the projection."""
        raw_QG = self._project(probes) @ self._project(references).T
        exact_QG = self.scorer.compute_normalized_scores(probes, references)
        errors = exact_QG - normalize_scores(raw_QG, probes, references)
        errors = errors[np.isfinite(errors)]
        return float(np.sqrt(np.square(errors).mean())) if len(errors) else math.inf


def _compute_principal_axes(values_BF: Array) -> Array:
    coefficients_BS = np.linalg.eigh(values_BF @ values_BF.T).eigenvectors[:, -SKETCH_SIZE:]
    return np.linalg.qr(values_BF.T @ coefficients_BS).Q
