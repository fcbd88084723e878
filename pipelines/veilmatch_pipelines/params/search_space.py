"""Search spaces, which `params.yaml` accepts as the value of a tunable setting."""

import math
from typing import Any, Self

from pydantic import model_validator

from veilmatch.core.settings import Settings

SPACE_KINDS = ("choice", "uniform", "loguniform")


class Space(Settings):
    choice: tuple[bool | int | float | str, ...] | None = None
    uniform: tuple[float, float] | None = None
    loguniform: tuple[float, float] | None = None
    default: bool | int | float | str | None = None

    @model_validator(mode="after")
    def _validate_kind(self) -> Self:
        if sum(bool(getattr(self, kind)) for kind in SPACE_KINDS) != 1:
            raise ValueError(f"a search space needs exactly one of {', '.join(SPACE_KINDS)}")
        if (bounds := self.uniform or self.loguniform) and bounds[0] >= bounds[1]:
            raise ValueError("a range is [low, high], with the lower number first")
        if self.loguniform and self.loguniform[0] <= 0:
            raise ValueError("a loguniform range needs a positive lower bound")
        return self

    @property
    def extremes(self) -> tuple[Any, ...]:
        """Values whose validity for a setting implies that of the whole space."""
        if bounds := self.uniform or self.loguniform:
            return (*bounds, bounds[0] + (bounds[1] - bounds[0]) / math.pi)  # never an integer
        return self.choice or ()

    @property
    def default_value(self) -> Any:
        """The value without tuning: `default`, the first choice, or the range's midpoint."""
        if self.default is not None:
            return self.default
        if self.uniform:
            return sum(self.uniform) / 2
        return math.sqrt(math.prod(self.loguniform)) if self.loguniform else self.extremes[0]


def is_space(value: Any) -> bool:
    return isinstance(value, dict) and any(kind in value for kind in SPACE_KINDS)
