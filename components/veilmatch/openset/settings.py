"""Settings of the Siamese network and of the open-set protocols."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PositiveInt

from veilmatch.core.settings import Settings
from veilmatch.openset.scorers import GALLERY_SCORERS

type Pairing = Literal["P1", "P2"]


class SiameseSettings(Settings):
    pairing: Pairing = "P1"
    z: int = Field(2, ge=1)
    """Partners sampled for each image: per other subject (P1), or in total (P2)."""
    steps: int = Field(20, ge=1)
    batch_size: int = Field(128, ge=2)
    """Pairs in each step."""
    learning_rate: float = Field(5e-5, gt=0)
    margin: float = Field(2.0, gt=0)
    """Inputs have unit length, so impostor pairs start about 1.4 apart."""
    width: int = Field(2048, ge=2, multiple_of=2)
    layers: int = Field(3, ge=2)


class OpenSetSettings(Settings):
    gallery_sizes: tuple[Annotated[int, Field(ge=2)], ...] = (5, 10, 15, 20)
    """EP-II: numbers of enrolled subjects."""
    known_shares: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = ()
    """EP-I: fractions of all subjects that are enrolled."""
    repeats: int = Field(10, ge=1)
    min_photos: int = Field(4, ge=4)
    """An enrolled subject needs two references and two probes."""
    max_photos: int | None = Field(None, ge=4)
    """The maximum number of images per enrolled subject, references and probes together."""
    total_photos: int = Field(15_000, ge=100)
    """From a larger test set, every gallery is drawn within one seeded sample of this size."""
    baselines: tuple[Annotated[str, AfterValidator(GALLERY_SCORERS.validate)], ...] = (
        "nearest_neighbour",
        "centroid",
    )
    pairings: tuple[Pairing, ...] = ()
    """Pairings to report in addition to `siamese.pairing`."""
    z_study: tuple[PositiveInt, ...] = ()
    """Values of z to compare at an equal number of steps."""
