"""Builds MTCNN's ONNX graphs from the weights in facenet-pytorch, without PyTorch."""

import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from veilmatch.errors import WeightsError
from veilmatch.io.facenet_files import find_facenet_pytorch_directory
from veilmatch.io.legacy_checkpoint import read_legacy_checkpoint

type Weights = NDArray[np.float32]

# The max-pool kernel size after each layer, or 0 for no pooling.
POOL_SIZES = {"pnet": (2, 0, 0), "rnet": (3, 3, 0, 0), "onet": (3, 3, 2, 0, 0)}
CHANNEL_ALIGNMENT = 8  # channels are zero-padded to a multiple of this, for SIMD kernels


def build_mtcnn_graphs(wheel: Path | None = None) -> dict[str, bytes]:
    """Return each graph, from facenet-pytorch's `wheel` or installation. Raises WeightsError."""
    try:
        package = (
            zipfile.Path(wheel, "facenet_pytorch/") if wheel else find_facenet_pytorch_directory()
        )
    except ModuleNotFoundError as error:
        raise WeightsError(
            f"Building the MTCNN detector requires {error.name}, which is not installed. "
            "Install veilmatch with the `torch` extra, or use the detector that a model "
            "contains: `Recognizer.load(...).cropper`."
        ) from error
    return {
        name: _build_graph(name, read_legacy_checkpoint(package / "data" / f"{name}.pt"))
        for name in POOL_SIZES
    }


def _build_graph(name: str, state: dict[str, Weights]) -> bytes:
    """Return the serialized graph of "pnet", "rnet" or "onet". Dense layers become convolutions.

    It maps scaled pixels (batch, 3, height, width) to (batch, outputs, rows, columns). The outputs
    are 2 class logits, 4 box offsets and, for O-Net, 10 landmark coordinates.
    """
    pixels = helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ("batch", 3, "h", "w"))
    graph = helper.make_graph([], name, [pixels], [])

    def add_node(operator: str, source: str, *operands: str | Weights, **attributes: Any) -> str:
        output, inputs = f"{operator}_{len(graph.node)}", [source]
        for operand in operands:
            inputs.append(operand if isinstance(operand, str) else f"{output}_{len(inputs)}")
            if not isinstance(operand, str):
                graph.initializer.append(numpy_helper.from_array(operand, inputs[-1]))
        graph.node.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def add_convolution(source: str, weight: Weights, *bias: Weights, group: int = 1) -> str:
        # onnxruntime's layout optimizer needs the attributes even where they are the defaults.
        attributes = {"kernel_shape": weight.shape[2:], "pads": [0] * 4, "group": group}
        return add_node("Conv", source, weight, *bias, **attributes)

    value, channel_count = pixels.name, 3
    input_padding = 0
    for depth, pool_size in enumerate(POOL_SIZES[name], start=1):
        layer = f"conv{depth}" if f"conv{depth}.weight" in state else f"dense{depth}"
        slopes = state[f"prelu{depth}.weight"]
        padding = -len(slopes) % CHANNEL_ALIGNMENT
        parameters = _merge_layers(state, [layer], channel_count, input_padding, padding)
        value = add_convolution(value, *parameters)
        channel_count, input_padding = len(slopes), padding
        # PReLU as two depthwise convolutions stays in the blocked layout, which PRelu would leave.
        slopes = np.pad(slopes, (0, padding)).reshape(-1, 1, 1, 1)
        rectified = add_convolution(add_node("Relu", value), 1 - slopes, group=len(slopes))
        value = add_node("Add", rectified, add_convolution(value, slopes, group=len(slopes)))
        if pool_size:
            kernel = [pool_size] * 2
            value = add_node("MaxPool", value, kernel_shape=kernel, strides=[2, 2], ceil_mode=1)
    heads = sorted({key.partition(".")[0] for key in state if "_" in key})
    value = add_convolution(value, *_merge_layers(state, heads, channel_count, input_padding, 0))
    output_shape = ("batch", "outputs", "rows", "columns")
    graph.output.append(helper.make_tensor_value_info(value, TensorProto.FLOAT, output_shape))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    return model.SerializeToString()


def _merge_layers(
    state: dict[str, Weights],
    layers: list[str],
    input_channel_count: int,
    input_padding: int,
    output_padding: int,
) -> tuple[Weights, Weights]:
    """Return the weight and bias of one convolution that concatenates the outputs of `layers`."""
    weight = np.concatenate([state[f"{layer}.weight"] for layer in layers])
    bias = np.concatenate([state[f"{layer}.bias"] for layer in layers])
    if weight.ndim == 2:  # dense weights are ordered by column, then row, then channel
        side = math.isqrt(weight.shape[1] // input_channel_count)
        weight = weight.reshape(-1, side, side, input_channel_count).transpose(0, 3, 2, 1)
    weight = np.pad(weight, ((0, output_padding), (0, input_padding), (0, 0), (0, 0)))
    return weight, np.pad(bias, (0, output_padding))
