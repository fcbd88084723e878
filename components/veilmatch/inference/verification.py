"""1:1 verification."""

from typing import Any

from veilmatch.core.protocols import Threshold
from veilmatch.core.results import Verification
from veilmatch.errors import LowQuality, TooLittleVisible
from veilmatch.inference.extractor import Extraction
from veilmatch.matching.comparison import TemplateScorer
from veilmatch.matching.gate import FailureCode

OCCLUSION_ADVICE = "Use an image with less occlusion."
QUALITY_ADVICE = (
    "Use a sharp, well-lit camera image, taken from closer and with nothing in the way."
)


def create_gate_error(code: FailureCode, label: str, reason: str) -> TooLittleVisible:
    """Return the error for a rejection by the quality gate, with advice on what to retake."""
    if code in (FailureCode.OCCLUDED, FailureCode.LOW_OVERLAP):
        return TooLittleVisible(label, f"{reason}. {OCCLUSION_ADVICE}")
    return LowQuality(label, f"{reason}. {QUALITY_ADVICE}")


def verify_pair(
    scorer: TemplateScorer, first: Extraction, second: Extraction, threshold: Threshold
) -> Verification:
    """Compare two extractions. Raises TooLittleVisible, or its subclass LowQuality."""
    scores, codes = scorer.compare(first.template, second.template)
    if code := FailureCode(codes.item()):
        cause = scorer.describe_failure(code, first.template, second.template)
        raise create_gate_error(
            code, second.label, f"cannot be compared with {first.label}: {cause}"
        )
    score = scores.item()
    measures: dict[str, Any] = {
        name: value and min(value, second.measures[name]) for name, value in first.measures.items()
    }
    return Verification(
        same=score >= threshold.score,
        score=score,
        threshold=threshold.score,
        far=threshold.rate,
        **measures,
    )
