"""Exports the trained network, sets its thresholds on held-out identities, and archives it."""

from typing import cast

from veilmatch.artifacts.archive import archive_model
from veilmatch.artifacts.model_config import CARD
from veilmatch.backbones.weights import load_weights
from veilmatch.data.shards import CropStore
from veilmatch.evaluation.calibration import calibrate, describe_loosened_defaults
from veilmatch.export.model_writer import write_model
from veilmatch.graph.dgr import Dgr
from veilmatch.report.model_card import render_model_card
from veilmatch_pipelines.params.schema import CONTROL_METHOD, Params
from veilmatch_pipelines.stages.croppers import list_detector_files, load_cropper
from veilmatch_pipelines.stages.networks import load_networks
from veilmatch_pipelines.workspace import outputs


def run(params: Params) -> None:
    if not params.train.enabled:
        outputs.create_directory(outputs.MODEL)
        return
    params = params.with_tuned_values(outputs.BEST_DGR).with_tuned_values(outputs.BEST_SIAMESE)
    networks = load_networks(params, outputs.NETWORKS)
    backbone = cast("Dgr", networks[CONTROL_METHOD]).encoder.backbone
    if params.backbone.pretrained:
        load_weights(backbone, outputs.BACKBONE_WEIGHTS)
    store = CropStore.open(outputs.CROPS / params.calibration_split)
    model = write_model(
        outputs.MODEL,
        load_cropper(params.preprocess, *list_detector_files(params)),
        cast("Dgr", networks["dgr"]),
        backbone,
        lambda encoder: calibrate(encoder, store, params.crop_spec, params.calibrate),
        siamese=params.siamese.model_dump(),
        demonstration=params.calibrate.demonstration,
    )
    card = render_model_card(model, params.backbone, params.splits.validation_calibrates)
    (outputs.MODEL / CARD).write_text(card, encoding="utf-8")
    for warning in describe_loosened_defaults(model.calibration, params.calibrate):
        print(f"Warning: {warning}")
    print(
        f"Calibrated on {model.calibration.people:,} identities. The model is in {outputs.MODEL}, "
        f"and is kept in {archive_model(outputs.MODEL, outputs.MODEL_ARCHIVE)}."
    )
