"""The `Cropper` interface, and the crop geometry of each modality."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Protocol

from veilmatch.core.crop import Crop, CropSpec, Photo
from veilmatch.errors import NoSubjectFound, SettingsError, UnusablePhoto

type Graphs = Mapping[str, Path | bytes]

FACE = CropSpec(
    subject="face",
    height=160,
    width=160,
    channels=3,
    wraps=False,
    mirrors=True,
    band_edges=("top", "bottom", "left", "right"),
)
ARCFACE = replace(FACE, height=112, width=112)
IRIS = CropSpec(
    subject="iris",
    height=128,
    width=256,
    channels=1,
    wraps=True,
    mirrors=False,
    band_edges=("left", "right"),
)


class CropFinder(Protocol):
    @property
    def crop_spec(self) -> CropSpec: ...

    def find(self, photo: Photo) -> list[Crop]:
        """Return the crops of `photo`. Raises NoSubjectFound if it has none."""


class Cropper(ABC):
    """Detects and aligns the faces or irises in images, on the CPU. Threads may share one.

    Args:
        graphs: The detector's ONNX files by name. By default, `build_graphs` supplies them.
        detector: A key of `graph_names`; by default, the first.
        aligner: A key of `crop_specs`; by default, the first.
    """

    graph_names: ClassVar[Mapping[str, tuple[str, ...]]]
    """The ONNX graphs of each detector."""
    crop_specs: ClassVar[Mapping[str, CropSpec]]
    """The crop geometry of each aligner."""

    def __init__(
        self, graphs: Graphs | None = None, detector: str | None = None, aligner: str | None = None
    ) -> None:
        self.detector_name, self.aligner_name = self.resolve_names(detector, aligner)
        self.crop_spec = self.crop_specs[self.aligner_name]
        self.graphs = self.build_graphs() if graphs is None else graphs

    @classmethod
    def resolve_names(cls, detector: str | None, aligner: str | None) -> tuple[str, str]:
        """Replace None by the default. Raises SettingsError for an unknown name."""
        detectors, aligners = list(cls.graph_names), list(cls.crop_specs)
        for kind, name, known in ("detector", detector, detectors), ("aligner", aligner, aligners):
            if name and name not in known:
                raise SettingsError(f"{kind} must be {' or '.join(known)}; got {name!r}.")
        return detector or detectors[0], aligner or aligners[0]

    @classmethod
    def get_crop_spec(cls, aligner: str | None = None) -> CropSpec:
        return cls.crop_specs[cls.resolve_names(None, aligner)[1]]

    def build_graphs(self) -> Graphs:
        """Return the detector's graphs. Raises WeightsError if their weights are not installed."""
        return {}

    @abstractmethod
    def find(self, photo: Photo) -> list[Crop]:
        """Return a crop of every usable face or iris in `photo`, largest first.

        Raises:
            NoSubjectFound: There is none.
        """

    def find_all(self, photos: Sequence[Photo]) -> list[list[Crop] | UnusablePhoto]:
        """Return the result of `find` for each image, or the error that it raised."""
        return [self._try_find(image) for image in photos]

    def _try_find(self, image: Photo) -> list[Crop] | UnusablePhoto:
        try:
            return self.find(image)
        except NoSubjectFound as error:
            return error
