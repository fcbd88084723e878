"""Settings of the verification protocol and of calibration."""

from typing import Annotated

from pydantic import Field

from veilmatch.core.settings import Settings

type Fraction = Annotated[float, Field(gt=0, lt=1)]


class EvaluateSettings(Settings):
    occlusions: tuple[Fraction, ...] = (0.3, 0.5)
    masked: tuple[Fraction, ...] = ()
    rates: tuple[Fraction, ...] = Field((0.01, 0.001, 0.0001), min_length=1)
    max_photos: int = Field(3000, ge=4)
    """The images in the all-pairs comparison: 3,000 give at most 4,498,500 impostor pairs."""
    max_listed_pairs: int = Field(10_000, ge=100)
    """The maximum number of genuine pairs, and of impostor pairs, from a pairs file."""
    gallery_sizes: tuple[Annotated[int, Field(ge=1)], ...] = (5, 20, 500)
    galleries: int = Field(100, ge=1)
    group_by: str | None = Field(None, min_length=1, coerce_numbers_to_str=True)
    """The attribute, such as a column of a CSV manifest, by which error rates are also reported."""
    condition_photos: int = Field(200, ge=0)
    """The test images on which each of about 20 shared defects is drawn. 0 omits that test."""
    resamples: int = Field(200, ge=20)
    seed: int = Field(0, ge=0)


class CalibrateSettings(Settings):
    max_photos: int = Field(2000, ge=4)
    conditions: int | None = Field(None, ge=10, le=10_000)
    """The random conditions to which the quality model is fitted. Each encodes 12 crops."""
    far: Fraction = 0.001
    fpir: Fraction = 0.01
    demonstration: bool = False


VALIDATION_OCCLUSION = 0.4  # occluded fraction of each validation probe
VALIDATION_FAR = 0.01  # false match rate at which the validation TPR is measured
