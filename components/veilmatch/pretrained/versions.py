"""Versions of an imported model. Each is derived from any other, offline, into the cache."""

from pathlib import Path
from typing import Any

from veilmatch.artifacts import model_config as files
from veilmatch.artifacts.catalog import CatalogEntry, find_entry, get_catalog_directory
from veilmatch.artifacts.model_directory import ModelDirectory
from veilmatch.artifacts.model_files import write_config, write_files
from veilmatch.core.config import Architecture, DgrConfig, GraphSettings, MatchingSettings
from veilmatch.errors import ModelError
from veilmatch.io.files import write_atomically

GRID_SIZE, NODE_SIZE = 4, 64
NODE_COUNT = GRID_SIZE**2
_DESIGN = DgrConfig(
    backbone=Architecture(name="onnx"),
    graph=GraphSettings(nodes=NODE_COUNT, node_size=NODE_SIZE, max_offset=0, attention=False),
    matching=MatchingSettings(global_weight=1, structure_weight=0, dynamic=False),
)
DESIGNS = {1: _DESIGN, 2: _DESIGN.model_copy(update={"has_quality_features": True})}
"""By version. A released version never changes, because galleries hold its templates."""
LATEST_VERSION = max(DESIGNS)


def get_version_id(model: ModelDirectory, version: int) -> str:
    """Return the id that the imported `model` has in `version`."""
    return files.compute_fingerprint(_get_fields(model, version), model.config.sha256)


def find_version(model: ModelDirectory, model_id: str) -> int | None:
    """Return the version in which `model` has `model_id`, if it is a calibrated catalog model."""
    entry = find_entry(model.config.sha256.get(files.RECOGNIZER_GRAPH))
    versions = DESIGNS if entry and entry.is_calibrated else {}
    return next((each for each in versions if get_version_id(model, each) == model_id), None)


def derive_version(model: ModelDirectory, version: int) -> Path:
    """Return a directory of the catalog model `model` in `version`. Raises ModelError."""
    if version not in DESIGNS:
        raise ModelError(f"A model's version must be from 1 to {LATEST_VERSION}; got {version}.")
    entry = find_entry(model.config.sha256.get(files.RECOGNIZER_GRAPH))
    if entry is None or (model_id := get_version_id(model, version)) == model.id:
        return model.directory
    target = get_catalog_directory() / f"{entry.name}-{model_id[:12]}"
    if (target / files.CONFIG).exists():
        return target
    # These import onnx, which is slow.
    from veilmatch.artifacts.recognizer_graph import RecognizerGraph
    from veilmatch.pretrained.encoder_graph import build_encoder_graph

    replaced = files.ENCODER_GRAPH, files.THRESHOLDS, files.QUALITY, files.IMPOSTORS
    contents: dict[str, Path | bytes] = {
        name: model.verify_file(name) for name in model.config.sha256 if name not in replaced
    }
    recognizer = RecognizerGraph.read(model.verify_file(files.RECOGNIZER_GRAPH))
    contents[files.ENCODER_GRAPH] = build_encoder_graph(recognizer, DESIGNS[version])
    contents |= entry.find_parameter_files(version)
    try:
        with write_atomically(target) as directory:
            directory.mkdir(exist_ok=True)
            write_files(directory, contents | {files.CARD: render_card(entry).encode()})
            write_config(directory, _get_fields(model, version), contents)
    except OSError as error:
        if not (target / files.CONFIG).exists():  # another process may have written it
            raise ModelError(
                f"Cannot write version {version} of {entry.name} to {target} ({error.strerror}). "
                "Set XDG_CACHE_HOME to a writable directory."
            ) from error
    return target


def render_card(entry: CatalogEntry | None) -> str:
    terms = entry.license_notice if entry else "The terms of the imported ONNX files apply."
    return (
        f"# A veilmatch face model: {entry.name if entry else 'imported'}\n\n"
        "A published recognizer, unchanged and scored by cosine similarity, which is lowered for "
        "two images with the same defect. There is no liveness check: a picture of a subject "
        f"matches that subject.\n\n{terms}\n"
    )


def _get_fields(model: ModelDirectory, version: int) -> dict[str, Any]:
    fields = model.config.model_dump(mode="json", include=set(files.ModelSettings.model_fields))
    return fields | {"design": DESIGNS[version].model_dump(mode="json")}
