"""Settings of training."""

from typing import Literal, Self

from pydantic import Field, model_validator

from veilmatch.core.config import LossSettings
from veilmatch.core.settings import Settings


class TrainSettings(Settings):
    enabled: bool = True
    steps: int = Field(500, ge=1)
    people_per_batch: int = Field(16, ge=2)
    photos_per_person: int = Field(2, ge=2)
    min_photos: int = Field(2, ge=1)
    learning_rate: float = Field(1e-3, gt=0)
    pretrained_learning_rate: float = Field(2e-5, gt=0)
    weight_decay: float = Field(1e-2, ge=0)
    freeze: Literal["nothing", "trunk", "backbone"] = "nothing"
    exact: bool = False
    occluded_share: float = Field(0.5, ge=0, le=1)
    jitter: float = Field(0.03, ge=0, le=0.25)
    validate_every: int = Field(100, ge=1)
    validation_photos: int = Field(400, ge=8)
    loss: LossSettings = LossSettings()

    @model_validator(mode="after")
    def _check_sampled_classes(self) -> Self:
        if self.loss.sampled_classes < self.people_per_batch:
            raise ValueError(
                "loss.sampled_classes must be at least people_per_batch "
                f"({self.people_per_batch}); got {self.loss.sampled_classes}"
            )
        return self


class VisibilitySettings(Settings):
    steps: int = Field(1500, ge=1)
    learning_rate: float = Field(5e-3, gt=0)
