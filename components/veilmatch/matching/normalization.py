"""Adaptive symmetric score normalization (AS-norm), conditioned on the location of occlusion.

Two subjects with the same occluder are similar to any network. So each image's scores are
standardized by its top scores against cohort impostors that are occluded like the other image.

Axes: B images, Q probes, G references, K occlusion conditions, M cohort members.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from array_api_compat import is_torch_array
from numpy.typing import NDArray

from veilmatch.core.batch import Array, get_namespace
from veilmatch.core.template import Template
from veilmatch.matching.graph_score import GraphMatcher

CONDITIONS = (
    "clean",
    "mask",
    "glasses",
    "bottom",
    "top",
    "left",
    "right",
    "deep_bottom",
    "deep_top",
    "mask+glasses",
    "mask+cap",
)
TOP_FRACTION = 0.2  # false matches come from the most similar impostors
MAX_PRIOR_MEMBERS = 200


def normalize_scores(raw_scores_QG: Array, probes: Template, references: Template) -> Array:
    """Apply AS-norm. Each side's statistics are weighted by the other side's `conditions`."""
    first_QG = raw_scores_QG - probes.cohort_stats[..., 0] @ references.conditions.T
    first_QG /= probes.cohort_stats[..., 1] @ references.conditions.T
    second_QG = raw_scores_QG - probes.conditions @ references.cohort_stats[..., 0].T
    second_QG /= probes.conditions @ references.cohort_stats[..., 1].T
    return (first_QG + second_QG) / 2


def create_empty_cohort() -> dict[str, NDArray[np.float32]]:
    """Return the arrays of an `AdaptiveScoreNormalizer` that leaves scores unchanged."""
    prior_KK2 = np.tile(np.float32([0, 1]), (len(CONDITIONS), len(CONDITIONS), 1))
    names = "cohort_vectors", "cohort_nodes", "cohort_visible"
    return {"prior_KK2": prior_KK2} | {name: np.empty(0, np.float32) for name in names}


def compute_top_statistics(scores: Array) -> Array:
    """Return (..., 2): the mean and standard deviation of the top scores on the last axis."""
    xp = get_namespace(scores)
    top_count = max(2, round(TOP_FRACTION * scores.shape[-1]))
    if is_torch_array(scores):  # the array API has no top-k, and ONNX cannot export its sort
        top = scores.topk(top_count, sorted=False).values
    else:
        top = xp.sort(scores, axis=-1, stable=False)[..., -top_count:]
    return xp.stack([top.mean(-1), xp.std(top, axis=-1, correction=1).clip(min=1e-3)], axis=-1)


@dataclass(frozen=True, eq=False)
class AdaptiveScoreNormalizer:
    """Adds cohort statistics to templates. With an empty cohort, it uses the prior alone."""

    matcher: GraphMatcher
    prior_KK2: Array  # the mean statistics of an image in each condition
    cohort_vectors: Array  # K × M rows, grouped by condition
    cohort_nodes: Array
    cohort_visible: Array

    def add_statistics(self, templates: Template, *, in_blocks: bool = True) -> Template:
        """Return `templates` with `cohort_stats`. An ONNX export cannot loop `in_blocks`."""
        condition_count = len(CONDITIONS)
        prior_BK2 = templates.conditions @ self.prior_KK2.reshape(condition_count, -1)
        prior_BK2 = prior_BK2.reshape(-1, condition_count, 2)
        if not len(self.cohort_vectors):
            return replace(templates, cohort_stats=prior_BK2)
        score = self._matcher.compute_raw_scores if in_blocks else self._matcher.score_block
        scores_BKM = score(templates, self._cohort).reshape(-1, condition_count, self._member_count)
        statistics_BK2 = compute_top_statistics(scores_BKM)
        # One image's standard deviation is noisy, which would affect strict thresholds most.
        std_BK = (statistics_BK2[..., 1] + prior_BK2[..., 1]) / 2
        xp = get_namespace(std_BK)
        return replace(templates, cohort_stats=xp.stack([statistics_BK2[..., 0], std_BK], axis=-1))

    def estimate_prior(self) -> Array:
        """Return (K, K, 2) leave-one-out statistics of the cohort; with none, the current prior."""
        if not len(self.cohort_vectors):
            return self.prior_KK2
        xp, member_count = get_namespace(self.cohort_vectors), self._member_count
        sample_size = min(member_count, MAX_PRIOR_MEMBERS)
        members = xp.arange(sample_size, device=self.cohort_vectors.device)
        statistics = []
        for start in range(0, len(self._cohort), member_count):
            sample = self._cohort[start : start + sample_size]
            scores_SKM = self._matcher.compute_raw_scores(sample, self._cohort)
            scores_SKM = scores_SKM.reshape(sample_size, len(CONDITIONS), member_count)
            scores_SKM[members, :, members] = -xp.inf
            statistics.append(compute_top_statistics(scores_SKM).mean(0))
        return xp.stack(statistics)

    @property
    def _member_count(self) -> int:
        return len(self.cohort_vectors) // len(CONDITIONS)

    @cached_property
    def _matcher(self) -> GraphMatcher:
        """The structure term would cost many times the rest, and barely changes the statistics."""
        return self.matcher.with_settings(structure_weight=0)

    @cached_property
    def _cohort(self) -> Template:
        vectors, unused = self.cohort_vectors, self.cohort_vectors[:, :0]
        cohort = Template(vectors, self.cohort_nodes, unused, self.cohort_visible, unused, unused)
        return self._matcher.prepare(cohort)
