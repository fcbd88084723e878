"""Migrates a format-1 model, which has no ONNX graphs, to the current format."""

import shutil
from pathlib import Path

from veilmatch.artifacts import format1
from veilmatch.artifacts.format1 import Format1Model, migrate_weight_name
from veilmatch.artifacts.model_config import CARD, IMPOSTORS, THRESHOLDS
from veilmatch.artifacts.model_directory import read_threshold_table
from veilmatch.backbones.base import build_backbone
from veilmatch.backbones.weights import load_state, load_weights, read_state, skip_initialization
from veilmatch.errors import ModelError, WeightsError
from veilmatch.export.model_writer import write_model
from veilmatch.graph.dgr import Dgr
from veilmatch.io.files import write_atomically
from veilmatch.preprocess import CROPPERS


def migrate_model(source: Format1Model, target: Path) -> None:
    """Write `source` to the directory `target`, with the same id and thresholds.

    `source` is only read. Raises ModelError if one of its files is corrupt.
    """
    config, cropper = source.config, CROPPERS[source.config.modality]()
    crop_spec = cropper.crop_spec
    table = read_threshold_table(source.verify_file(format1.THRESHOLDS))
    # Format 1 chose the default FPIR by the gallery's size. Small galleries keep their rate.
    table = table.with_supported_defaults().model_copy(update={"min_default_fpir": table.fpir})
    # Its checksum identifies the Siamese networks that galleries store, so it is copied exactly.
    impostors = source.verify_file(format1.IMPOSTORS).read_bytes()
    with skip_initialization():
        network = Dgr(config.design, crop_spec)
        backbone = build_backbone(config.design.backbone, crop_spec)
    try:
        state = read_state(file := source.verify_file(format1.WEIGHTS))
        load_state(network, {migrate_weight_name(name): state[name] for name in state}, file)
        load_weights(backbone, source.verify_file(format1.BACKBONE_WEIGHTS))
    except WeightsError as error:
        raise ModelError(str(error)) from error
    with write_atomically(target) as directory:
        write_model(
            directory,
            cropper,
            network,
            backbone,
            lambda _: {THRESHOLDS: table.model_dump_json().encode(), IMPOSTORS: impostors},
            inherited_id=config.id,
            siamese=config.siamese,
            scorer=config.scorer,
            demonstration=source.is_demonstration,
        )
        if (source.directory / CARD).is_file():
            shutil.copyfile(source.directory / CARD, directory / CARD)
