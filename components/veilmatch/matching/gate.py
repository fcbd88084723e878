"""The quality gate: rejects comparisons for which the target error rate would not hold.

Axes: Q probes, G references, N nodes.
"""

from dataclasses import dataclass
from enum import IntEnum

from veilmatch.core.batch import Array, get_namespace
from veilmatch.core.config import GateLimits
from veilmatch.core.template import Template
from veilmatch.matching.node_scores import NodeComparison
from veilmatch.matching.quality_model import QualityModel

REFERENCE_QUALITY_FACTOR = 1.45
BLOCK_SIZE = 256  # templates on each side, in the search for shared occluders


class FailureCode(IntEnum):
    NONE = 0
    OCCLUDED = 1  # one image's visible fraction is below the minimum
    LOW_OVERLAP = 2  # the mutually visible fraction is below the minimum
    LOW_QUALITY = 3  # both images' quality is below the minimum
    SHARED_OCCLUDER = 4  # one node is nearly identical, and the faces are not
    SHARED_DEFECT = 5  # a defect in both images may explain their similarity


@dataclass(frozen=True)
class QualityGate:
    """Without a `quality_model`, the embedding norm and the shared-occluder limits replace it."""

    limits: GateLimits
    quality_model: QualityModel | None = None

    @property
    def min_quality(self) -> float:
        return self.quality_model.min_quality if self.quality_model else self.limits.min_strength

    def measure_image(self, template: Template) -> tuple[float | None, float | None]:
        """Return the quality and the visible fraction of one image, where the model has them."""
        quality = None if template.strength is None else template.strength.item()
        visible_fraction = None
        if self.quality_model:
            quality, visible_fraction = (v.item() for v in self.quality_model.assess(template))
        if self.limits.min_visible and template.node_count:
            visible_fraction = float(template.unrotated_visible.mean())
        return None if quality is None else min(quality, 1.0), visible_fraction

    def get_min_reference_quality(self, visible_fraction: float | None) -> float:
        """A reference needs a margin, less so if an occluder is what lowers its quality."""
        if not self.quality_model:
            return self.min_quality
        return self.min_quality * max(1, REFERENCE_QUALITY_FACTOR * (visible_fraction or 0) ** 0.5)

    def is_low_quality(self, templates: Template) -> Array:
        """Return (images,) booleans: whether the quality is below the minimum."""
        xp, device = get_namespace(templates.nodes), templates.nodes.device
        if self.quality_model:
            quality_B = xp.asarray(self.quality_model.assess(templates).quality_B, device=device)
        elif (quality_B := templates.strength) is None:
            quality_B = xp.ones(len(templates), device=device)
        return quality_B < self.min_quality

    def is_too_occluded(self, templates: Template) -> Array:
        """Return (images,) booleans: whether the visible fraction is below the minimum."""
        minimum = self.limits.min_visible * templates.node_count
        return templates.unrotated_visible.sum(1) < minimum

    def compute_failure_codes(
        self, probes: Template, references: Template, is_similar_QG: Array | None = None
    ) -> Array:
        """Return a (Q, G) int8 array of `FailureCode` values.

        An occluder that the segmenter misses makes two subjects similar only if both have it, so
        only pairs in `is_similar_QG` (by default, all) are searched for a shared occluder.
        """
        codes_QG = self.compute_image_codes(probes, references)
        is_candidate_QG = codes_QG == FailureCode.NONE
        has_wide_nodes = probes.nodes.shape[3] >= self.limits.shared_node_min_size
        if (
            self.quality_model
            or probes.strength is None
            or not (probes.node_count and has_wide_nodes)
        ):
            return codes_QG  # narrow nodes would be nearly identical by chance
        if is_similar_QG is not None:
            is_candidate_QG &= is_similar_QG
        xp = get_namespace(codes_QG)
        columns = xp.nonzero(xp.any(is_candidate_QG, axis=0))[0]
        is_shared_QG = xp.zeros_like(is_candidate_QG)
        for start in range(0, len(columns), BLOCK_SIZE):
            block = references.get_fields(indices := columns[start : start + BLOCK_SIZE])
            for top in range(0, len(probes), BLOCK_SIZE):
                rows = slice(top, top + BLOCK_SIZE)
                is_shared_QG[rows, indices] = self._detect_shared_occluder(probes[rows], block)
        codes_QG[is_shared_QG & is_candidate_QG] = FailureCode.SHARED_OCCLUDER
        return codes_QG

    def compute_image_codes(self, probes: Template, references: Template) -> Array:
        """Return the (Q, G) failure codes that depend on each image's visibility and quality."""
        xp, limits = get_namespace(probes.nodes), self.limits
        shape = len(probes), len(references)
        codes_QG = xp.zeros(shape, dtype=xp.int8, device=probes.nodes.device)
        if (is_low_Q := self.is_low_quality(probes)).any():
            codes_QG[is_low_Q[:, None] & self.is_low_quality(references)] = FailureCode.LOW_QUALITY
        if probes.node_count and limits.min_visible:
            overlap_QG = probes.unrotated_visible @ references.unrotated_visible.T
            min_overlap = limits.min_visible / 2 * probes.node_count
            codes_QG[overlap_QG < min_overlap] = FailureCode.LOW_OVERLAP
            codes_QG[self.is_too_occluded(probes)] = FailureCode.OCCLUDED
            codes_QG[:, self.is_too_occluded(references)] = FailureCode.OCCLUDED
        return codes_QG

    def describe_failure(self, code: FailureCode, first: Template, second: Template) -> str:
        """Return the cause of `code` for one pair, with the measured value and its limit."""
        limits, visible_2N = self.limits, (first.unrotated_visible, second.unrotated_visible)
        match code:
            case FailureCode.OCCLUDED:
                name, minimum = "visible fraction", limits.min_visible
                value = min(float(each.mean()) for each in visible_2N)
            case FailureCode.LOW_OVERLAP:
                name, minimum = "mutually visible fraction", limits.min_visible / 2
                value = float((visible_2N[0] * visible_2N[1]).mean())
            case FailureCode.LOW_QUALITY:
                name, minimum = "quality", round(self.min_quality, 3)
                value = max(self.measure_image(each)[0] or 0 for each in (first, second))
            case _:
                cosine = (first.unrotated_nodes * second.unrotated_nodes).sum(-1).max()
                return f"both appear to have the same occluder (a node's cosine is {cosine:.3f})"
        return f"the {name} is {value:.3f}, below the minimum of {minimum:g}"

    def _detect_shared_occluder(self, probes: Template, references: Template) -> Array:
        """Return (Q, G) booleans: whether one node is far more similar than the global vectors."""
        assert probes.strength is not None
        assert references.strength is not None
        xp, limits = get_namespace(probes.nodes), self.limits
        visible_QN, visible_GN = probes.unrotated_visible, references.unrotated_visible
        nodes = NodeComparison(
            probes.unrotated_nodes, references.unrotated_nodes, visible_QN, visible_GN
        )
        is_visible_NQG = nodes.compute_mutual_visibility() > limits.shared_node_min_visible
        best_QG = xp.max(nodes.compute_cosines() * is_visible_NQG, axis=0)
        global_QG = probes.unrotated_vector @ references.unrotated_vector.T
        # A low-quality image's global vector may describe its occluder too: no margin is needed.
        is_low_QG = xp.minimum(probes.strength[:, None], references.strength) < limits.min_strength
        is_outlier_QG = is_low_QG | (best_QG > global_QG + limits.shared_node_margin)
        # An image shares nodes with its own masked copy, of which much less is visible.
        difference_QG = abs(visible_QN.mean(1)[:, None] - visible_GN.mean(1))
        is_equally_occluded_QG = difference_QG < limits.shared_max_visible_difference
        return (best_QG > limits.shared_node_cosine) & is_outlier_QG & is_equally_occluded_QG
