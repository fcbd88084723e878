"""Writes a model directory from a pack of ONNX files."""

import logging
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from veilmatch.artifacts import model_config as files
from veilmatch.artifacts.catalog import MTCNN_WHEEL, CatalogEntry, find_entry
from veilmatch.artifacts.model_config import ModelSettings, PreprocessingConfig
from veilmatch.artifacts.model_directory import ModelDirectory
from veilmatch.artifacts.model_files import create_model_directory, write_config, write_files
from veilmatch.artifacts.recognizer_graph import INPUT_SIZE, RecognizerGraph
from veilmatch.core.config import GateLimits
from veilmatch.errors import LicenseNotAccepted, SettingsError, WeightsError
from veilmatch.io.download import download_file, verify_checksum
from veilmatch.io.files import compute_sha256, get_cache_directory, write_atomically
from veilmatch.io.output import PathLike
from veilmatch.matching.normalization import create_empty_cohort
from veilmatch.preprocess.crop import ARCFACE, Graphs
from veilmatch.preprocess.detectors.mtcnn_graphs import build_mtcnn_graphs
from veilmatch.preprocess.face import FaceCropper
from veilmatch.pretrained.encoder_graph import build_encoder_graph
from veilmatch.pretrained.pack import open_pack
from veilmatch.pretrained.versions import DESIGNS, LATEST_VERSION, render_card
from veilmatch.runtime.session import OnnxSession

log = logging.getLogger(__name__)


def import_model(
    source: PathLike,
    output_directory: PathLike | None = None,
    *,
    detector: str | None = None,
    accept_license: bool = False,
    version: int = LATEST_VERSION,
) -> ModelDirectory:
    """Make a model from a directory or zip archive of ONNX files, or from one recognizer file.

    Args:
        output_directory: A new or empty directory. Without one, the recognizer must be in the
            catalog, and is installed in the user's cache under its catalog name.
        detector: "scrfd" or "mtcnn". By default, SCRFD if `source` has it, unless the catalog
            pairs the recognizer with MTCNN.
        accept_license: Allows MTCNN's download, if there is no local copy of it.
        version: Of the templates and the shipped parameters. An earlier one opens its galleries.

    Raises:
        WeightsError, OutputError, SettingsError or LicenseNotAccepted.
    """
    source = Path(source).expanduser()
    FaceCropper.resolve_names(detector, None)
    if (design := DESIGNS.get(version)) is None:
        raise SettingsError(f"version must be from 1 to {LATEST_VERSION}; got {version}.")
    with open_pack(source) as pack:
        recognizer = RecognizerGraph.read(pack.require_recognizer())
        entry = find_entry(compute_sha256(pack.require_recognizer()))
        detector = detector or (pack.detector and (entry.detector if entry else "scrfd")) or "mtcnn"
        if detector == "mtcnn":
            graphs: Graphs = build_mtcnn_graphs(_find_mtcnn_wheel(source, accept_license))
        else:
            graphs = {"scrfd": pack.require_detector()}
        contents = {files.get_detector_file_name(name): graphs[name] for name in graphs}
        contents |= {
            files.RECOGNIZER_GRAPH: pack.require_recognizer(),
            files.ENCODER_GRAPH: _verify_encoder(build_encoder_graph(recognizer, design), source),
            files.COHORT: save(create_empty_cohort()),
        }
        contents |= entry.find_parameter_files(version) if entry else {}
        preprocessing = PreprocessingConfig(detector=detector, aligner="arcface", crop=ARCFACE)
        settings = ModelSettings(
            modality="face", preprocessing=preprocessing, design=design, gate=GateLimits()
        )

        def write_model(directory: Path) -> None:
            directory.mkdir(exist_ok=True)
            write_files(directory, contents | {files.CARD: render_card(entry).encode()})
            write_config(directory, settings.model_dump(mode="json"), contents)

        if output_directory is not None:
            with create_model_directory(output_directory) as directory:
                write_model(directory)
        elif entry:
            _check_cached_detector(entry, detector)
            with write_atomically(output_directory := entry.directory) as directory:
                write_model(directory)
        else:
            raise SettingsError(
                f"The recognizer in {source} is not in the catalog, so it needs an output "
                "directory: pass -o DIR."
            )
    if entry:
        log.warning("%s", entry.license_notice)
    return ModelDirectory.read(Path(output_directory).expanduser().absolute())


def _verify_encoder(graph: bytes, source: Path) -> bytes:
    crops = np.random.default_rng(0).integers(0, 256, (1, INPUT_SIZE, INPUT_SIZE, 3), np.uint8)
    try:
        outputs = OnnxSession(graph).run(crops)
    except Exception as error:
        raise WeightsError(f"{source}: onnxruntime cannot run the recognizer: {error}") from error
    if not all(np.isfinite(output).all() for output in outputs):
        raise WeightsError(f"{source}: the recognizer is corrupt: its output is not finite.")
    return graph


def _check_cached_detector(entry: CatalogEntry, detector: str) -> None:
    """A catalog name must always give the same model id, or its galleries would be orphaned."""
    if detector != entry.detector:
        raise SettingsError(
            f"The catalog's {entry.name} uses the {entry.detector} detector, and this model would "
            f"use {detector}. Import the whole pack, or pass -o DIR."
        )


def _find_mtcnn_wheel(source: Path, accept_license: bool) -> Path | None:
    """Return the verified wheel that has MTCNN's weights, or None if its package is installed."""
    if find_spec("facenet_pytorch"):
        return None
    name, cached = MTCNN_WHEEL.file_name, get_cache_directory() / MTCNN_WHEEL.file_name
    for file in (source / name, source.parent / name):
        if file.is_file():
            verify_checksum(file, MTCNN_WHEEL.sha256, str(file))
            return file
    if not (accept_license or cached.exists()):
        raise LicenseNotAccepted(
            f"This model needs the MTCNN detector ({MTCNN_WHEEL.megabytes} MB, MIT license).",
            f"Offline, put {MTCNN_WHEEL.url} beside {source}.",
        )
    return download_file(MTCNN_WHEEL.url, cached, MTCNN_WHEEL.sha256)
