"""The structure of an ArcFace-style ONNX file: a network from an aligned face to an embedding."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import onnx
from google.protobuf.message import DecodeError

from veilmatch.errors import WeightsError

INPUT_SIZE = 112
PIXEL_MEAN = PIXEL_SCALE = 127.5
MIN_MAP_SIZE = INPUT_SIZE // 8  # of the trunk's output
SIGNATURE = f"expected one float32 input of (images, 3, {INPUT_SIZE}, {INPUT_SIZE}), and one output"


class Boundary(NamedTuple):
    """A tensor that is the only connection between the nodes before and after it."""

    name: str
    node_count: int  # the nodes before it
    operator: str  # of the node that computes it
    shape: tuple[int, ...]  # without the batch axis


@dataclass(frozen=True)
class RecognizerGraph:
    model: onnx.ModelProto
    boundaries: tuple[Boundary, ...]  # in order; the last is the embedding

    @classmethod
    def read(cls, file: Path) -> Self:
        """Raise WeightsError unless `file` maps (B, 3, 112, 112) floats to (B, D) embeddings."""
        model = read_onnx(file)
        if not is_recognizer(model):
            raise WeightsError(f"{file} is not an ArcFace-style recognizer: {SIGNATURE}.")
        return cls.from_model(model, str(file))

    @classmethod
    def from_model(cls, model: onnx.ModelProto, label: str) -> Self:
        graph = cls(model, _find_boundaries(model))
        if not any(map(_is_mid_level_map, graph.boundaries)):
            raise WeightsError(f"{label} has no feature map at which to split it into two parts.")
        return graph

    @property
    def input_name(self) -> str:
        return list_inputs(self.model)[0].name

    @property
    def feature_map(self) -> Boundary:
        """The trunk's output: the last mid-level map, from a residual block if there is one."""
        maps = filter(_is_mid_level_map, self.boundaries)
        return max(maps, key=lambda each: (each.operator == "Add", each.node_count))

    @property
    def last_map(self) -> Boundary:
        """The last feature map that still has regions."""
        return [b for b in self.boundaries if len(b.shape) == 3 and min(b.shape[1:]) > 3][-1]

    @property
    def embedding(self) -> Boundary:
        return self.boundaries[-1]

    @property
    def scales_pixels(self) -> bool:
        """Whether it takes 0 to 255. Otherwise it takes (pixel - `PIXEL_MEAN`) / `PIXEL_SCALE`."""
        operators = [node.op_type for node in self.model.graph.node]
        leading = set(operators[: operators.index("Conv")] if "Conv" in operators else operators)
        return bool(leading & {"Sub", "Add"} and leading & {"Mul", "Div"})


def read_onnx(file: Path) -> onnx.ModelProto:
    """Parse a self-contained ONNX file. Raises WeightsError."""
    try:
        model = onnx.load_model_from_string(file.read_bytes())
    except OSError as error:
        raise WeightsError(f"{file} cannot be read ({error.strerror}).") from error
    except DecodeError as error:
        raise WeightsError(f"{file} is truncated, or is not an ONNX file.") from error
    if not model.graph.node:
        raise WeightsError(f"{file} is empty, or is not an ONNX file.")
    if any(each.data_location == each.EXTERNAL for each in model.graph.initializer):
        raise WeightsError(f"{file} keeps its weights in another file. Save it as a single file.")
    return model


def list_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Return the inputs without the weights, which old exports also list as inputs."""
    weight_names = {each.name for each in model.graph.initializer}
    return [each for each in model.graph.input if each.name not in weight_names]


def is_recognizer(model: onnx.ModelProto) -> bool:
    match list_inputs(model), list(model.graph.output):
        case [pixels], [_] if pixels.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            return _get_shape(pixels) == (3, INPUT_SIZE, INPUT_SIZE)
    return False


def _get_shape(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    return tuple(axis.dim_value for axis in value.type.tensor_type.shape.dim[1:])


def _is_mid_level_map(boundary: Boundary) -> bool:
    return len(boundary.shape) == 3 and min(boundary.shape[1:]) >= MIN_MAP_SIZE


def _find_boundaries(model: onnx.ModelProto) -> tuple[Boundary, ...]:
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = {value.name: _get_shape(value) for value in (*graph.value_info, *graph.output)}
    last_uses = {name: index for index, node in enumerate(graph.node) for name in node.input}
    last_uses[graph.output[0].name] = len(graph.node)
    live_names, boundaries = {list_inputs(model)[0].name}, []
    for index, node in enumerate(graph.node):
        if live_names.isdisjoint(node.input):
            continue  # a constant
        live_names = {n for n in (*live_names, *node.output) if last_uses.get(n, -1) > index}
        if len(live_names) == 1:
            [name] = live_names
            boundaries.append(Boundary(name, index + 1, node.op_type, shapes.get(name, ())))
    return tuple(boundaries)
