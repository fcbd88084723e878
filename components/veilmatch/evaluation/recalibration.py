"""Gives an existing model new thresholds, from labeled images. Its id does not change."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from veilmatch.artifacts.model_config import CARD, THRESHOLDS
from veilmatch.artifacts.model_directory import ModelDirectory
from veilmatch.artifacts.model_files import create_model_directory
from veilmatch.data.crop_shards import crop_entries
from veilmatch.data.lfw_download import download_lfw
from veilmatch.data.manifest import LocalDataset, build_manifest, read_labeled_directory
from veilmatch.data.settings import DataSettings, SplitSettings
from veilmatch.data.shards import CropStore, write_crops
from veilmatch.errors import DataError, SettingsError
from veilmatch.evaluation.calibration import (
    calibrate,
    sample_calibration_rows,
)
from veilmatch.evaluation.settings import CalibrateSettings
from veilmatch.inference.onnx_backend import OnnxBackend
from veilmatch.io.output import PathLike
from veilmatch.io.progress import track_progress
from veilmatch.matching.thresholds import ThresholdTable
from veilmatch.preprocess.crop import CropFinder
from veilmatch.preprocess.modality import get_modality

SHARD_SIZE = 256
CARD_HEADING = "\n## Calibration\n"

log = logging.getLogger(__name__)


def calibrate_model(
    model: ModelDirectory,
    cropper: CropFinder,
    directory: PathLike | None,
    output_directory: PathLike,
    *,
    dataset: str | None,
    layout: str | None,
    max_images: int | None,
) -> ThresholdTable:
    """Write a copy of `model` with thresholds for its served graph. See `Recognizer.calibrate`."""
    if max_images is not None and max_images < 4:
        raise SettingsError(f"Calibration needs at least 4 images; got {max_images}.")
    settings = CalibrateSettings(max_photos=max_images or CalibrateSettings().max_photos)
    with create_model_directory(output_directory) as target, TemporaryDirectory() as scratch:
        images = _list_images(model, directory, dataset, layout)
        rows = np.flatnonzero(images["problem"].is_null())
        rows = sample_calibration_rows(images["identity"].to_numpy(), rows, settings)
        store = _write_crop_store(images.take(rows), cropper, Path(scratch))
        if not store.usable.any():
            raise DataError(f"No image has a usable {model.crop_spec.subject}.")
        if failure_count := np.count_nonzero(~store.usable) + len(images["problem"].drop_null()):
            log.warning("Images that failed, and were left out: %d.", failure_count)
        contents = calibrate(OnnxBackend.load(model), store, model.crop_spec, settings)
        table = ThresholdTable.model_validate_json(contents[THRESHOLDS])
        model.write_copy(target, contents | {CARD: _render_card(model, table)})
    return table


def _write_crop_store(images: pa.Table, cropper: CropFinder, directory: Path) -> CropStore:
    files = []
    for start in track_progress(range(0, len(images), SHARD_SIZE), "Detecting"):
        files.append(directory / f"{start}.parquet")
        write_crops(crop_entries(images.slice(start, SHARD_SIZE).to_pylist(), cropper), files[-1])
    return CropStore(files)


def _list_images(
    model: ModelDirectory, directory: PathLike | None, dataset: str | None, layout: str | None
) -> pa.Table:
    root = None if directory is None else Path(directory).expanduser()
    if dataset is None:
        if root is None:
            raise SettingsError("Name a directory of labeled images, or pass --dataset lfw.")
        layout = layout or get_modality(model.crop_spec).default_layout
        return read_labeled_directory(root, None, layout).photos
    if (dataset, model.config.modality) != ("lfw", "face"):
        raise SettingsError(
            f"The only dataset is lfw, for face models; got {dataset!r} for a model whose modality "
            f"is {model.config.modality}."
        )
    source = LocalDataset(root or download_lfw())
    images = build_manifest(DataSettings(layout="lfw"), SplitSettings(), source).photos
    return images.filter(pc.field("split") != "test")


def _render_card(model: ModelDirectory, table: ThresholdTable) -> bytes:
    file = model.storage_directory / CARD
    card = file.read_bytes().partition(CARD_HEADING.encode())[0] if file.exists() else b""
    section = (
        f"{CARD_HEADING}\n`veilmatch calibrate` set the thresholds on {table.people:,} identities "
        f"and {table.impostor_pairs:,} impostor pairs, which replaces any calibration above. The "
        f"default FMR is {table.far * 100:g}%, and the default FPIR is {table.fpir * 100:g}%.\n"
    )
    return card + section.encode()
