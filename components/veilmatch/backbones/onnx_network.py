"""Any ArcFace-style ONNX file as a trainable backbone, converted by onnx2torch.

The layers come from a topology: the file's graph without the values of its weights.
"""

import math
from itertools import pairwise
from pathlib import Path

import onnx
import onnx_ir as ir
import torch
from google.protobuf import json_format
from onnx_ir.passes import common
from torch import nn

from veilmatch.artifacts.recognizer_graph import (
    INPUT_SIZE,
    PIXEL_MEAN,
    PIXEL_SCALE,
    RecognizerGraph,
)
from veilmatch.backbones.base import Backbone
from veilmatch.backbones.pixel_input import PixelInput
from veilmatch.backbones.weights import load_state
from veilmatch.core.crop import CropSpec
from veilmatch.errors import WeightsError
from veilmatch.runtime.session import OnnxSession

MAX_CONSTANT_SIZE = 8  # smaller tensors, such as shapes and scales, are part of the topology
MAX_OPSET = 16  # of onnx2torch. Later ones mostly add data types, and the result is verified.
TOLERANCE = 1e-3
ACTIVATIONS = ("PRelu", "Relu", "LeakyRelu", "Clip", "HardSwish")


class OnnxNetwork(Backbone):
    """`topology` comes from `read_topology`. `variant` names the catalog entry, if there is one."""

    def __init__(
        self, crop_spec: CropSpec, variant: str | None = None, topology: str | None = None
    ) -> None:
        super().__init__(crop_spec, variant)
        if topology is None:
            raise WeightsError("The onnx backbone has no layers until its ONNX file has been read.")
        graph = RecognizerGraph.from_model(_parse_topology(topology), "The ONNX file")
        self.trunk, self.head = _convert_graph(graph, crop_spec)
        self.map_channels = graph.feature_map.shape[0]
        self.vector_size = math.prod(graph.embedding.shape)

    def load_pretrained(self, file: Path | None) -> None:
        if file is None:
            raise WeightsError("The onnx backbone needs its ONNX file.")
        trunk, head = _convert_graph(read_simplified_graph(file), self.crop_spec)
        load_state(self, nn.ModuleDict({"trunk": trunk, "head": head}).state_dict(), file)
        _verify_conversion(nn.Sequential(trunk[1], head), file)


def read_topology(file: Path) -> str:
    """Return the graph of `file` as JSON, without its weights. Raises WeightsError."""
    model = read_simplified_graph(file).model
    for tensor in filter(_is_weight, model.graph.initializer):
        tensor.CopyFrom(
            onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.FLOAT)
        )
    return json_format.MessageToJson(model, indent=None)


def read_simplified_graph(file: Path) -> RecognizerGraph:
    """Rewrite what exporters emit and onnx2torch cannot convert, or that fixes the batch size."""
    graph = RecognizerGraph.read(file)
    flat_names = {each.name for each in graph.boundaries if len(each.shape) == 1}
    for node in graph.model.graph.node:
        if node.op_type == "Reshape" and node.output[0] in flat_names:
            node.CopyFrom(onnx.helper.make_node("Flatten", node.input[:1], node.output))
    model = ir.from_proto(graph.model)
    model.ir_version = max(model.ir_version, 4)  # earlier versions list weights as inputs
    model.opset_imports[""] = min(model.opset_imports[""], MAX_OPSET)
    ir.passes.Sequential(
        common.RemoveInitializersFromInputsPass(),
        common.IdentityEliminationPass(),
        common.LiftConstantsToInitializersPass(size_limit=0),
        common.RemoveUnusedNodesPass(),
        common.ClearMetadataAndDocStringPass(),  # an exporter's stack traces have local paths
    )(model)
    return RecognizerGraph.from_model(ir.to_proto(model), str(file))


@torch.no_grad()
def _verify_conversion(network: nn.Module, file: Path) -> None:
    inputs = torch.linspace(-1, 1, 3 * INPUT_SIZE**2).view(1, 3, INPUT_SIZE, INPUT_SIZE)
    expected = torch.tensor(OnnxSession(file).run(inputs.numpy())[0]).flatten()
    if not (network.eval()(inputs) - expected).norm() <= TOLERANCE * expected.norm():
        raise WeightsError(f"{file}: its conversion for training gives other embeddings.")


def _is_weight(tensor: onnx.TensorProto) -> bool:
    return tensor.data_type == tensor.FLOAT and math.prod(tensor.dims) > MAX_CONSTANT_SIZE


def _parse_topology(topology: str) -> onnx.ModelProto:
    model = json_format.Parse(topology, onnx.ModelProto())
    for tensor in filter(_is_weight, model.graph.initializer):
        tensor.raw_data = bytes(4 * math.prod(tensor.dims))
    return model


def _convert_graph(
    graph: RecognizerGraph, crop_spec: CropSpec
) -> tuple[nn.Sequential, nn.Sequential]:
    """Return the trunk and the head, which is a sequence of blocks for the occlusion adapters."""
    from onnx2torch import convert  # slow to import

    later = graph.boundaries[graph.boundaries.index(graph.feature_map) + 1 : -1]
    block_ends = [each for each in later if each.operator == "Add" and len(each.shape) == 3]
    block_ends = block_ends or [each for each in later if each.operator in ACTIVATIONS]
    boundaries = graph.feature_map, *block_ends, graph.embedding
    extractor = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(graph.model))
    try:
        trunk, *blocks = (
            convert(extractor.extract_model([start], [end]))
            for start, end in pairwise([graph.input_name, *(each.name for each in boundaries)])
        )
    except NotImplementedError as error:
        raise WeightsError(f"The ONNX file cannot be converted for training: {error}") from error
    mean, scale = (0, 1) if graph.scales_pixels else (PIXEL_MEAN, PIXEL_SCALE)
    pixel_input = PixelInput(crop_spec, [mean] * 3, [scale] * 3, (INPUT_SIZE, INPUT_SIZE))
    return nn.Sequential(pixel_input, trunk), nn.Sequential(*blocks, nn.Flatten())
