"""Static 8-bit quantization of an ONNX graph's convolutions, with `onnxruntime.quantization`."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from veilmatch.runtime.session import OnnxSession  # disables telemetry before onnxruntime loads

# isort: split
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

CALIBRATION_INPUT_COUNT = 20  # the recommended length of `quantize_graph`'s `inputs`
HELD_OUT_COUNT = 4
MIN_COSINE = 0.99  # between the float32 and 8-bit outputs, averaged over the held-out inputs
# These modules are cheap, and their rounding errors would move the occlusion mask or the nodes.
FLOAT_MODULES = re.compile(r"\b(segmenter|visibility|locator)\.")


def quantize_graph(graph: onnx.ModelProto, inputs: NDArray[Any]) -> onnx.ModelProto | None:
    """Return a copy of `graph` with 8-bit convolutions, or None if that copy is inaccurate.

    `graph` has one input, of batch size 1, and still has `torch.onnx.export`'s node metadata.
    The last `HELD_OUT_COUNT` rows of `inputs` test the graph's first output against `MIN_COSINE`;
    the others calibrate the activation ranges. Raises ValueError if no row is left to calibrate.
    """
    if len(inputs) <= HELD_OUT_COUNT:
        raise ValueError(f"inputs must have more than {HELD_OUT_COUNT} rows; got {len(inputs)}.")
    calibration_batches, held_out_batches = np.split(inputs[:, None], [-HELD_OUT_COUNT])
    with TemporaryDirectory() as directory, _silence_root_logger():
        float_path, quantized_path = Path(directory, "float.onnx"), Path(directory, "int8.onnx")
        onnx.save(graph, float_path)  # given a ModelProto, the quantizer would remove its weights
        quantize_static(
            float_path,
            quantized_path,
            _BatchReader(graph.graph.input[0].name, calibration_batches),
            quant_format=QuantFormat.QOperator,  # unlike QDQ, it needs no fusion at load time
            op_types_to_quantize=["Conv", "Relu", "MaxPool"],
            nodes_to_exclude=_select_float_nodes(graph.graph),
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            per_channel=True,
            reduce_range=True,  # without VNNI, x86 saturates 16-bit sums of 8-bit weights' products
        )
        expected_ND = _compute_unit_vectors(float_path, held_out_batches)
        actual_ND = _compute_unit_vectors(quantized_path, held_out_batches)
        is_accurate = np.vecdot(expected_ND, actual_ND).mean() >= MIN_COSINE
        return onnx.load(quantized_path) if is_accurate else None


def _select_float_nodes(graph: onnx.GraphProto) -> list[str]:
    """Return the names of the Conv and Relu nodes that stay in float32.

    Residual sums stay in float32 too: in 8 bits, their errors accumulate from block to block.
    """
    consumer_counts = Counter(name for node in graph.node for name in node.input)
    consumer_counts.update(output.name for output in graph.output)
    float_nodes, quantized_outputs = [], set()
    for node in graph.node:
        if node.op_type == "Conv":
            metadata = {entry.key: entry.value for entry in node.metadata_props}
            if FLOAT_MODULES.search(metadata.get("namespace", "")):
                float_nodes.append(node.name)
            else:
                quantized_outputs.add(node.output[0])
        # The quantizer deletes a Relu and clips its input instead, which must have no other use.
        elif node.op_type == "Relu" and (
            node.input[0] not in quantized_outputs or consumer_counts[node.input[0]] > 1
        ):
            float_nodes.append(node.name)
    return float_nodes


def _compute_unit_vectors(path: Path, batches: NDArray[Any]) -> NDArray[Any]:
    """Return the graph's first output for each batch, flattened and L2-normalized."""
    session = OnnxSession(path)
    outputs_ND = np.stack([session.run(batch)[0].ravel() for batch in batches])
    norms_N1: NDArray[Any] = np.linalg.norm(outputs_ND, axis=1, keepdims=True)
    return outputs_ND / norms_N1.clip(min=1e-12)


class _BatchReader(CalibrationDataReader):
    def __init__(self, input_name: str, batches: NDArray[Any]) -> None:
        self._feeds = ({input_name: batch} for batch in batches)

    def get_next(self) -> dict[str, NDArray[Any]] | None:
        return next(self._feeds, None)


@contextmanager
def _silence_root_logger() -> Iterator[None]:
    """The quantizer logs advice on the root logger, and so configures it if it has no handler."""
    handler, record_filter = logging.NullHandler(), logging.Filter(__name__)
    logging.root.addHandler(handler)
    logging.root.addFilter(record_filter)
    try:
        yield
    finally:
        logging.root.removeFilter(record_filter)
        logging.root.removeHandler(handler)
