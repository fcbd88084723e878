"""Builds the PyTorch network of a model directory."""

import torch

from veilmatch.artifacts.model_config import COHORT, ENCODER_WEIGHTS, RECOGNIZER_GRAPH
from veilmatch.artifacts.model_directory import ModelDirectory
from veilmatch.backbones.weights import load_weights, skip_initialization
from veilmatch.errors import ModelError, WeightsError
from veilmatch.graph.dgr import Dgr


def load_network(model: ModelDirectory) -> Dgr:
    """Return the network on the CPU, in evaluation mode. Raises ModelError for corrupt weights."""
    try:
        network = (_convert_recognizer if model.is_imported else _load_trained_network)(model)
    except WeightsError as error:
        raise ModelError(str(error)) from error
    network.scorer = model.scorer
    return network.eval()


def _load_trained_network(model: ModelDirectory) -> Dgr:
    with skip_initialization():
        network = Dgr(model.config.design, model.crop_spec, model.config.gate, model.id)
    load_weights(network.encoder, model.verify_file(ENCODER_WEIGHTS))
    load_weights(network.cohort, model.verify_file(COHORT))
    return network


def _convert_recognizer(model: ModelDirectory) -> Dgr:
    # These import onnx, which is slow.
    from veilmatch.backbones.onnx_network import read_topology
    from veilmatch.graph.region_encoder import RegionEncoder
    from veilmatch.pretrained.encoder_graph import create_node_projection

    file, design = model.verify_file(RECOGNIZER_GRAPH), model.config.design
    backbone = design.backbone.model_copy(update={"topology": read_topology(file)})
    design = design.model_copy(update={"backbone": backbone})
    network = Dgr(design, model.crop_spec, model.config.gate, model.id)
    if design.has_quality_features:
        network.encoder = RegionEncoder(design, model.crop_spec, model.id, file)
    else:
        projection_CD = create_node_projection(network.encoder.backbone.map_channels)
        network.encoder.reduce.load_state_dict({"weight": torch.tensor(projection_CD.T)})
    network.encoder.backbone.load_pretrained(file)
    return network
