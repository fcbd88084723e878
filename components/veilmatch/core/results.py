"""Results of the public API. `as_dict` returns the object that a command prints with `--json`."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal, NoReturn

if TYPE_CHECKING:
    from PIL.Image import Image

    from veilmatch.core.crop import Box
    from veilmatch.core.template import Template
    from veilmatch.errors import UnusablePhoto

type Scorer = Literal["graph", "siamese"]

OPTIONAL_KEYS = ("reason", "code", "note", "candidates")


@dataclass(frozen=True, kw_only=True)
class Result:
    def as_dict(self) -> dict[str, Any]:
        """Return the fields, without those in `OPTIONAL_KEYS` that are not set."""
        fields = asdict(self).items()
        return {
            key: value for key, value in fields if value is not None or key not in OPTIONAL_KEYS
        }


@dataclass(frozen=True, kw_only=True)
class MeasuredResult(Result):
    """A measure is None if the model lacks it, or if no face or eye was found."""

    quality: float | None = None
    """From 0 to 1: how much of its identity the image has kept, in the model's estimate."""
    visible_fraction: float | None = None

    def as_dict(self) -> dict[str, Any]:
        fields = super().as_dict()
        measures = {key: fields.pop(key) for key in ("quality", "visible_fraction")}
        return fields | measures


@dataclass(frozen=True, kw_only=True)
class Verification(MeasuredResult):
    """The result of a 1:1 comparison, with the lower of both images' measures.

    Its truth value is `same`.
    """

    same: bool
    score: float
    threshold: float
    far: float
    """The target false match rate (FMR) of `threshold`."""

    def __bool__(self) -> bool:
        return self.same


@dataclass(frozen=True, kw_only=True)
class SearchCandidate(Result):
    """One of the best-scoring subjects of a search. Its truth value is `reaches_threshold`."""

    name: str
    score: float
    reaches_threshold: bool

    def __bool__(self) -> bool:
        return self.reaches_threshold


@dataclass(frozen=True, kw_only=True)
class Identification(MeasuredResult):
    """The result of a 1:N search for one face or eye. It is true only if `status` is "known"."""

    path: str
    status: Literal["known", "unknown", "failed"]
    name: str | None = None
    score: float | None = None
    threshold: float
    fpir: float
    """The target fraction of impostor searches that return a name."""
    scorer: Scorer
    face: int | None = None
    """The position in the image, from 1 at the left."""
    box: Box | None = None
    reason: str | None = None
    code: str | None = None
    note: str | None = None
    """Why the model's default scorer was not used."""
    candidates: tuple[SearchCandidate, ...] | None = None
    """With `top_k`: distinct subjects by descending score."""

    def __bool__(self) -> bool:
        return self.status == "known"


class _NoTruthValue:
    """A non-empty container is true, so `if recognizer.identify(...)` would admit impostors."""

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "The truth value of identification results is ambiguous. Use `any(results)` to test "
            "for a known subject, or test each result."
        )


class IdentificationList(_NoTruthValue, list[Identification]):
    """A list whose truth test raises TypeError."""


class IdentificationIterator(_NoTruthValue, Iterator[Identification]):
    """An iterator whose truth test raises TypeError."""

    def __init__(self, results: Iterator[Identification]) -> None:
        self._results = results

    def __next__(self) -> Identification:
        return next(self._results)


@dataclass(frozen=True, kw_only=True)
class Enrolment(MeasuredResult):
    """The result of enrolling one image."""

    path: str
    status: Literal["added", "duplicate", "failed"]
    name: str | None
    resembles: str | None = None
    """Another subject who has this image as a reference, or whom it matches."""
    reason: str | None = None
    code: str | None = None


@dataclass(frozen=True, kw_only=True)
class Person(Result):
    """An enrolled subject."""

    name: str
    photos: int
    """The number of references."""
    enrolled: str
    """When the latest reference was added, in ISO 8601 and UTC."""


@dataclass(frozen=True, kw_only=True)
class Reference(Result):
    """One enrolled image of a subject."""

    id: int
    """Unique in its gallery, and never reused."""
    name: str
    enrolled: str
    """When it was added, in ISO 8601 and UTC."""
    path: str | None = None
    """The absolute source path. Like `face` and `box`, it is None if no source was recorded."""
    face: int | None = None
    box: Box | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Embedding:
    """The template of one face or eye, or the `failure` that prevented its extraction."""

    path: str
    template: Template | None = None
    face: int | None = None
    box: Box | None = None
    failure: UnusablePhoto | None = None


@dataclass(frozen=True, eq=False)
class Explanation:
    """A verification result with its figure. Its truth value is that of `verification`."""

    verification: Verification
    picture: Image

    def __bool__(self) -> bool:
        return self.verification.same
