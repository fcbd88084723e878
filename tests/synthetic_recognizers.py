"""Small ArcFace-style ONNX files with random weights."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

FLOAT = onnx.TensorProto.FLOAT


def write_recognizer(file, *, scales_pixels=False, size=112, seed=0):
    """With `scales_pixels` it is like SFace: no residual block, and weights listed as inputs."""
    rng, nodes, weights = np.random.default_rng(seed), [], []

    def add_node(operator, source, *operands, **attributes):
        inputs = [source]
        for operand in operands:
            inputs.append(operand if isinstance(operand, str) else f"weight{len(weights)}")
            if not isinstance(operand, str):
                weights.append(numpy_helper.from_array(np.float32(operand), inputs[-1]))
        nodes.append(helper.make_node(operator, inputs, [f"value{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def add_block(source, channels, stride):
        weight = rng.normal(0, 0.2, (12, channels, stride, stride))
        value = add_node("Conv", source, weight, strides=[stride] * 2, kernel_shape=[stride] * 2)
        return add_node("PRelu", value, rng.uniform(0, 0.5, (12, 1, 1)))

    value = (
        add_node("Mul", add_node("Sub", "data", [127.5]), [1 / 128]) if scales_pixels else "data"
    )
    value = add_block(value, 3, size // 14)
    for stride in (2, 2):
        inner = add_block(value, 12, 1)
        value = add_block(inner if scales_pixels else add_node("Add", inner, value), 12, stride)
    value = add_node("Gemm", add_node("Flatten", value), rng.normal(0, 1, (108, 16)), np.zeros(16))
    inputs = [helper.make_tensor_value_info("data", FLOAT, (1, 3, size, size))]
    if scales_pixels:
        inputs += [helper.make_tensor_value_info(w.name, FLOAT, w.dims) for w in weights]
    outputs = [helper.make_tensor_value_info(value, FLOAT, (1, 16))]
    graph = helper.make_graph(nodes, "recognizer", inputs, outputs, weights)
    opsets = [helper.make_opsetid("", 9)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=4 - scales_pixels), file)
    return file
