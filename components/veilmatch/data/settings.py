"""Settings for a dataset's source and splits."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from veilmatch.core.settings import Settings
from veilmatch.data.layouts import LAYOUTS

type Sha256 = Annotated[
    str, StringConstraints(strip_whitespace=True, to_lower=True, pattern=r"^[0-9a-fA-F]{64}$")
]
type UnitFraction = Annotated[float, Field(ge=0, le=1)]


def requires_checksum(location: str) -> bool:
    return location.lower().startswith(("http://", "https://", "pypi:"))


class Source(Settings):
    source: str | None = Field(None, min_length=1)
    """A directory, an archive, an http(s) URL, an `s3://` object or prefix, or `pypi:NAME==1.0`."""
    sha256: Sha256 | None = None
    """The archive's checksum. Required for http(s) and pypi; unused for a directory or prefix."""
    layout: Annotated[str, AfterValidator(LAYOUTS.validate)] = "folders"
    variant: str | None = Field(None, coerce_numbers_to_str=True)
    """The subset to read if the layout has several, such as an FRGC experiment."""
    pairs: str | None = Field(None, min_length=1)
    """A file of pairs to compare, as a path or a URL."""
    pairs_sha256: Sha256 | None = None

    @model_validator(mode="after")
    def _check_checksums(self) -> Self:
        for name, checksum in (("source", "sha256"), ("pairs", "pairs_sha256")):
            if requires_checksum(getattr(self, name) or "") and getattr(self, checksum) is None:
                raise ValueError(f"{name} is a download, so set {checksum} to the file's SHA-256")
        return self

    @model_validator(mode="after")
    def _check_variant(self) -> Self:
        variants = LAYOUTS[self.layout].variants
        if self.variant is not None and self.variant not in variants:
            hint = f"choose from {', '.join(variants)}" if variants else "omit variant"
            raise ValueError(f"the {self.layout} layout has no variant {self.variant!r}; {hint}")
        return self


class DataSettings(Source):
    test: Source | None = None
    """A second dataset. Its subjects are the whole test split."""


class SplitSettings(Settings):
    """The fraction of subjects in each split. The remainder is the training split."""

    validation: UnitFraction = 0.1
    calibration: UnitFraction = 0.2
    test: UnitFraction = 0.2
    seed: int = 0
    test_subjects: tuple[int, int] | None = None
    """The first and last subject number of the test split, instead of a fraction."""
    exclude: tuple[str, ...] = ()
    """Subjects to omit, such as a test subject who also occurs under another name."""
    by_eye: bool = False
    """Test on right eyes, and distribute the left eyes among the other splits."""
    validation_calibrates: bool = False
    """For small datasets: merge the calibration split into the validation split."""

    @model_validator(mode="after")
    def _check_splits(self) -> Self:
        if self.test_subjects and self.by_eye:
            raise ValueError("test_subjects and by_eye each select the test split; keep one")
        if self.test_subjects and self.test_subjects[0] > self.test_subjects[1]:
            raise ValueError("test_subjects is [first, last], with the lower number first")
        total = self.validation + self.calibration + self.test_fraction
        if total > 1 + 1e-9:
            raise ValueError(
                f"the validation, calibration and test fractions add up to {total:g}; "
                "lower them until they add up to 1 or less"
            )
        return self

    @property
    def test_fraction(self) -> float:
        """The fraction drawn for testing: 0 if `test_subjects` or `by_eye` selects the split."""
        return 0.0 if self.test_subjects or self.by_eye else self.test
