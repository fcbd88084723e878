"""The detector and aligner of a workspace, built from its settings."""

from functools import cache
from pathlib import Path

from veilmatch.preprocess import CROPPERS
from veilmatch.preprocess.crop import Cropper
from veilmatch_pipelines.params.schema import Params, PreprocessSettings
from veilmatch_pipelines.workspace import outputs


def list_detector_files(params: Params) -> list[Path]:
    """Return the detector's weights from `download`. Other detectors than SCRFD need none."""
    return [outputs.DETECTOR_WEIGHTS] if params.preprocess.detector == "scrfd" else []


@cache
def load_cropper(settings: PreprocessSettings, scrfd_file: Path | None = None) -> Cropper:
    graphs = {"scrfd": scrfd_file} if scrfd_file else None
    return CROPPERS[settings.modality](graphs, settings.detector, settings.aligner)
