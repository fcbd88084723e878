"""Template comparison: graph score, normalization, defect penalty and quality gate.

Axes: Q probes, G references.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from veilmatch.core.batch import Array, get_namespace, to_numpy
from veilmatch.core.config import DgrConfig, GateLimits
from veilmatch.core.crop import CropSpec
from veilmatch.core.template import Template, check_same_model
from veilmatch.matching.gate import FailureCode, QualityGate
from veilmatch.matching.graph_score import GraphMatcher
from veilmatch.matching.mask_correction import MaskCorrection
from veilmatch.matching.normalization import normalize_scores
from veilmatch.matching.quality_model import QualityModel


class Comparison(NamedTuple):
    scores_QG: Array
    failure_codes_QG: Array  # `FailureCode` values

    def mask_failures(self) -> Array:
        """Return the scores, with -inf where the gate rejected the comparison."""
        xp = get_namespace(self.scores_QG)
        return xp.where(self.failure_codes_QG == FailureCode.NONE, self.scores_QG, -math.inf)


@dataclass(frozen=True)
class TemplateScorer:
    matcher: GraphMatcher
    gate: QualityGate
    mask_correction: MaskCorrection | None = None

    @classmethod
    def from_config(
        cls, design: DgrConfig, crop_spec: CropSpec, limits: GateLimits | None = None
    ) -> Self:
        """Build a scorer. `limits` defaults to the gate of a new model with this `design`."""
        matcher = GraphMatcher(design.matching, design.graph.radius, crop_spec.wraps)
        return cls(matcher, QualityGate(limits or GateLimits.from_matching(design.matching)))

    def with_quality_model(self, quality_model: QualityModel) -> Self:
        gate = replace(self.gate, quality_model=quality_model)
        return replace(self, gate=gate, mask_correction=None)

    def compare(self, probes: Template, references: Template) -> Comparison:
        """Return the final scores and failure codes. Raises ModelMismatch for two models."""
        scores_QG = self.compute_normalized_scores(probes, references)
        if self.mask_correction:
            scores_QG = self.mask_correction.apply(scores_QG, probes, references)
        codes_QG = self.gate.compute_failure_codes(probes, references, scores_QG > 0)
        if model := self.gate.quality_model:
            xp, device = get_namespace(scores_QG), scores_QG.device
            penalties_QG = model.estimate_penalties(to_numpy(scores_QG), probes, references)
            is_undecided_QG = model.is_undecided(to_numpy(scores_QG), penalties_QG)
            is_undecided_QG = xp.asarray(is_undecided_QG, device=device) & (codes_QG == 0)
            codes_QG[is_undecided_QG] = FailureCode.SHARED_DEFECT
            scores_QG -= xp.asarray(penalties_QG, device=device)
        return Comparison(scores_QG, codes_QG)

    def describe_failure(self, code: FailureCode, first: Template, second: Template) -> str:
        """Return the cause of `code` for one pair of NumPy templates, with the measured value."""
        if code != FailureCode.SHARED_DEFECT:
            return self.gate.describe_failure(code, first, second)
        score = self.compute_normalized_scores(first, second).item()
        penalty = score - self.compare(first, second).scores_QG.item()
        return f"a defect in both images may explain {penalty:.3f} of their score of {score:.3f}"

    def compute_normalized_scores(self, probes: Template, references: Template) -> Array:
        """Return the scores before any penalty, which can only lower them."""
        check_same_model(probes, references)
        raw_scores_QG = self.matcher.compute_raw_scores(probes, references)
        return normalize_scores(raw_scores_QG, probes, references)

    def score(self, probes: Template, references: Template) -> Array:
        """Return the (Q, G) final scores, with -inf where the gate rejects the comparison."""
        return self.compare(probes, references).mask_failures()
