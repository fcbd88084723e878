"""Configuration of the DGR network, its loss, its matching and its quality gate."""

import operator
from typing import Literal

from pydantic import Field, field_validator

from veilmatch.core.settings import Settings


class Architecture(Settings):
    name: str = "facenet"
    variant: str | None = None
    topology: str | None = None
    """The layers of an `onnx` backbone, which are read from its file."""


class LossSettings(Settings):
    triplet_weight: float = Field(1.0, ge=0)
    margin: float = Field(1.0, gt=0)
    mining: Literal["hardest", "all"] = "hardest"
    stranger_spread_weight: float = Field(0.0, ge=0)
    cross_entropy_weight: float = Field(1.0, ge=0)
    angular_margin: float = Field(0.0, ge=0, le=1)
    cosine_margin: float = Field(0.0, ge=0, le=1)
    logit_scale: float | None = Field(None, gt=0)
    sampled_classes: int = Field(16_384, ge=2)
    distillation_weight: float = Field(0.0, ge=0)


class GraphSettings(Settings):
    enabled: bool = True
    nodes: int = Field(32, ge=2, le=512)
    radius: float = Field(0.3, gt=0, le=1.5)
    max_offset: float = Field(0.15, ge=0, le=1)
    node_size: int = Field(32, ge=2)
    heads: int = Field(8, ge=1)
    head_size: int = Field(16, ge=1)
    squeeze_excite: bool = True
    rows: int | None = Field(None, ge=1)
    attention: bool = True
    whiten: bool = False
    visibility: bool = False
    repair: bool = False
    repair_width: int = Field(64, ge=0)

    @property
    def uses_segmenter(self) -> bool:
        return self.enabled and self.visibility

    @property
    def uses_adapters(self) -> bool:
        return self.uses_segmenter and self.repair


class MatchingSettings(Settings):
    global_weight: float = Field(0.5, ge=0, le=1)
    structure_weight: float = Field(0.1, ge=0)
    dynamic: bool = True
    min_visible: float = Field(0.0, ge=0, lt=1)
    min_strength: float = Field(0.0, ge=0, lt=1)
    shifts: int = Field(0, ge=0, le=16)
    shift_step: float = Field(4.0, gt=0)
    shifts_in_training: bool = False
    cohort: int = Field(0, ge=0, le=20_000)

    @field_validator("cohort")
    @classmethod
    def _check_cohort_size(cls, cohort: int) -> int:
        if 0 < cohort < 10:
            raise ValueError("cohort must be 0 (no normalization) or at least 10 images")
        return cohort


class GateLimits(Settings):
    """The limits of the quality gate, which are stored with each model."""

    min_visible: float = 0.0
    """The minimum visible fraction of an image. Half of it must be visible in both of a pair."""
    min_strength: float = 0.0
    """The relative embedding norm below which an image has low quality."""
    # The remaining limits define a shared occluder: see `matching.gate`.
    shared_node_cosine: float = 0.85
    shared_node_margin: float = 0.3
    shared_node_min_visible: float = 0.5
    shared_node_min_size: int = 32
    shared_max_visible_difference: float = 0.15

    @classmethod
    def from_matching(cls, matching: MatchingSettings) -> GateLimits:
        return cls(min_visible=matching.min_visible, min_strength=matching.min_strength)


class DgrConfig(Settings):
    """Everything that is needed to build a DGR network before its weights are loaded."""

    backbone: Architecture = Architecture()
    graph: GraphSettings = GraphSettings()
    matching: MatchingSettings = MatchingSettings()
    has_quality_features: bool = Field(False, exclude_if=operator.not_)
    """Whether templates have `norms` and `texture`. If it is off, it does not affect the id."""
