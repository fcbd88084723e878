"""Finds the recognizer and the detector among ONNX files, by their inputs and outputs."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from veilmatch.artifacts.model_config import CONFIG, RECOGNIZER_GRAPH, get_detector_file_name
from veilmatch.artifacts.recognizer_graph import SIGNATURE, is_recognizer, read_onnx
from veilmatch.errors import WeightsError
from veilmatch.preprocess.detectors.scrfd import OUTPUT_COUNT, ScrfdDetector
from veilmatch.preprocess.warp import ImagePyramid

MAX_FILE_COUNT = 32
MAX_BYTES = 2**31  # of all ONNX files in a source


class Pack(NamedTuple):
    source: Path
    recognizer: Path | None
    detector: Path | None  # SCRFD

    def require_recognizer(self) -> Path:
        if self.recognizer is None:
            raise WeightsError(f"{self.source} has no ArcFace-style recognizer: {SIGNATURE}.")
        return self.recognizer

    def require_detector(self) -> Path:
        """Return the detector's file if it runs. Raises WeightsError."""
        if self.detector is None:
            raise WeightsError(f"{self.source} has no SCRFD detector with landmarks.")
        try:
            image = ImagePyramid(np.zeros((96, 400, 3), np.uint8))
            ScrfdDetector({"scrfd": self.detector}).detect_faces(image)
        except Exception as error:  # onnxruntime's errors have no common base class
            raise WeightsError(
                f"{self.source}: {self.detector.name} is not an SCRFD detector that accepts any "
                f"input size: {error}"
            ) from error
        return self.detector


@contextmanager
def open_pack(source: Path) -> Iterator[Pack]:
    """Yield the files in a directory, a zip archive or one ONNX file. Raises WeightsError.

    Other networks, such as those for landmarks and attributes, are ignored.
    """
    if not source.exists():
        raise WeightsError(f"{source}: there is no such file or directory.")
    with TemporaryDirectory(prefix="veilmatch-") as temporary_directory:
        if source.is_dir():
            files = _list_directory(source)
        elif source.suffix.lower() == ".zip" or zipfile.is_zipfile(source):
            files = _extract_archive(source, Path(temporary_directory))
        else:
            files = [source]
        yield _classify_files(files, source)


def _is_onnx_name(name: str) -> bool:
    """Hidden files include the `._` metadata files that macOS adds."""
    return name.lower().endswith(".onnx") and not name.startswith(".")


def _list_directory(directory: Path) -> list[Path]:
    if (directory / CONFIG).exists() and (directory / RECOGNIZER_GRAPH).exists():
        names = RECOGNIZER_GRAPH, get_detector_file_name("scrfd")
        return [directory / name for name in names if (directory / name).exists()]
    # An extracted archive may have one more level.
    levels = (sorted(p for p in directory.glob(g) if _is_onnx_name(p.name)) for g in ("*", "*/*"))
    files = next(filter(None, levels), [])
    _check_limits(directory, [file.stat().st_size for file in files])
    return files


def _extract_archive(source: Path, output_directory: Path) -> list[Path]:
    files = []
    try:
        with zipfile.ZipFile(source) as archive:
            members = [m for m in archive.infolist() if _is_onnx_name(Path(m.filename).name)]
            _check_limits(source, [member.file_size for member in members])
            for index, member in enumerate(members):
                files.append(output_directory / str(index) / Path(member.filename).name)
                files[-1].parent.mkdir()
                with archive.open(member) as reader, files[-1].open("wb") as writer:
                    shutil.copyfileobj(reader, writer)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise WeightsError(f"{source} is truncated, corrupt or encrypted ({error}).") from error
    return files


def _check_limits(source: Path, sizes: list[int]) -> None:
    if not sizes:
        raise WeightsError(f"{source} contains no .onnx file.")
    if len(sizes) > MAX_FILE_COUNT or sum(sizes) > MAX_BYTES:
        raise WeightsError(
            f"{source} has {len(sizes):,} ONNX files of {sum(sizes):,} bytes. The limits are "
            f"{MAX_FILE_COUNT} files and {MAX_BYTES:,} bytes."
        )


def _classify_files(files: list[Path], source: Path) -> Pack:
    found: dict[str, list[Path]] = {"recognizer": [], "detector": []}
    for file in files:
        if is_recognizer(model := read_onnx(file)):
            found["recognizer"].append(file)
        elif len(model.graph.output) == OUTPUT_COUNT:
            found["detector"].append(file)
    for kind, candidates in found.items():
        if len(candidates) > 1:
            names = ", ".join(file.name for file in candidates)
            raise WeightsError(f"{source} has more than one {kind}: {names}. Keep one of them.")
    return Pack(source, *(next(iter(candidates), None) for candidates in found.values()))
