"""What training and calibration need to know about each modality. See also `CROPPERS`."""

from dataclasses import dataclass
from typing import Literal

from veilmatch.core.crop import CropSpec

type OcclusionSpec = tuple[Literal["occluded", "patterned", "cloth"], float]
"""An occlusion family of `evaluation.occlusion`, and the occluded fraction of the crop."""

_CLEAN: OcclusionSpec = ("occluded", 0)
_PATTERN: OcclusionSpec = ("patterned", 0.4)
CLOTH: OcclusionSpec = ("cloth", 0.45)
_CONDITIONS = ((_CLEAN, _CLEAN), (_CLEAN, _PATTERN), (_CLEAN, CLOTH), (CLOTH, CLOTH))


@dataclass(frozen=True, kw_only=True)
class Modality:
    default_layout: str
    """The dataset layout that commands assume."""
    occluder_generator: Literal["accessories", "streaks"]
    """What segmenter training draws in addition to the generic occluders."""
    calibration_conditions: tuple[tuple[OcclusionSpec, OcclusionSpec], ...] = _CONDITIONS
    """Occlusions of (reference, probe). A threshold is the maximum over these conditions."""
    min_quality_identities: int = 200
    """The calibration identities for a quality model. With fewer, unseen subjects look degraded."""
    unwrapped_size: tuple[int, int] | None = None
    """If a crop is a stretched strip: its typical width and height in the camera's pixels."""
    inapplicable_conditions: tuple[str, ...] = ()
    """The test conditions of `evaluation.condition_rates` that cannot occur."""


MODALITIES = {
    "face": Modality(default_layout="folders", occluder_generator="accessories"),
    "iris": Modality(
        default_layout="iris",
        occluder_generator="streaks",
        min_quality_identities=30,
        unwrapped_size=(440, 64),
        inapplicable_conditions=("smile_mask", "face_print_mask", "face_paint", "cartoon"),
    ),
}


def get_modality(crop_spec: CropSpec) -> Modality:
    """Return the modality that `crop_spec.subject` names, or "face" for a custom subject."""
    return MODALITIES.get(crop_spec.subject, MODALITIES["face"])
