"""Wraps a published recognizer as an encoder graph: its embedding, and an untrained node grid.

`graph.loading` builds the same function in PyTorch.
Axes: N nodes, C channels, D a node's width, P the positions of a feature map, K those of a region.
"""

from typing import Any

import cv2
import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import compose, numpy_helper, parser

from veilmatch.artifacts.recognizer_graph import (
    INPUT_SIZE,
    PIXEL_MEAN,
    PIXEL_SCALE,
    RecognizerGraph,
)
from veilmatch.core.config import DgrConfig
from veilmatch.core.pooling import MAX_TEXTURE_CHANNELS, create_texture_pooling
from veilmatch.matching.normalization import CONDITIONS
from veilmatch.pretrained.region_nodes import create_region_projection
from veilmatch.pretrained.versions import GRID_SIZE, NODE_COUNT, NODE_SIZE

PREFIX = "recognizer_"
# These operators have the same meaning in every operator set from 7.
PREPROCESSING = f"""
encoder (uint8[1, {INPUT_SIZE}, {INPUT_SIZE}, 3] crops) => (float pixels) {{
    transposed = Transpose<perm = [0, 3, 1, 2]>(crops)
    floats = Cast<to = 1>(transposed)
    centered = Sub(floats, pixel_mean)
    pixels = Div(centered, pixel_scale)
}}"""
POSTPROCESSING = """
outputs (float embedding, float feature_map, float last_map) => (
    float[1, 1, width] global_vector,
    float[1, 1, {node_count}, {node_size}] nodes,
    float[1, 1, {node_count}, 2] positions,
    float[1, 1, {node_count}] visible,
    float[1, {condition_count}] conditions
    {outputs}
) {{
    raw_vector = Reshape(embedding, vector_shape)
    global_vector = LpNormalization<axis = -1>(raw_vector)
    map_CP = Reshape(feature_map, map_shape)
    {node_operators}
    nodes = LpNormalization<axis = -1>(raw_nodes)
    positions = Identity(grid)
    visible = Identity(ones)
    conditions = Identity(uniform)
}}"""
SAMPLED_NODES = """
    samples_CN = MatMul(map_CP, sampling_PN)
    samples_NC = Transpose<perm = [0, 1, 3, 2]>(samples_CN)
    raw_nodes = MatMul(samples_NC, projection_CD)
"""
REGION_OUTPUTS = f", float[1, {NODE_COUNT}] norms, float[1, 2, channels] texture"
REGION_NODES = """
    last_CP = Reshape(last_map, last_shape)
    last_PC = Transpose(last_CP)
    regions_NKC = Gather(last_PC, positions_NK)
    regions = Reshape(regions_NKC, regions_shape)
    projected = MatMul(regions, region_projection)
    raw_nodes = Reshape(projected, nodes_shape)
    squares = Mul(projected, projected)
    sums = MatMul(squares, node_ones)
    flat_sums = Flatten<axis = 0>(sums)
    norms = Sqrt(flat_sums)
    pooled_C2 = MatMul(map_CP, texture_pooling)
    flat_C2 = Flatten<axis = 3>(pooled_C2)
    selected_C2 = Gather(flat_C2, texture_channels)
    texture = Transpose<perm = [0, 2, 1]>(selected_C2)
"""


def create_node_projection(channel_count: int) -> NDArray[np.float32]:
    """Return a (C, D) random projection. `RandomState`'s stream is the same in every release."""
    return np.random.RandomState(0).randn(channel_count, NODE_SIZE).astype(np.float32)


def build_encoder_graph(recognizer: RecognizerGraph, design: DgrConfig) -> bytes:
    """Return a serialized graph from one uint8 crop to the fields of its template."""
    model = compose.add_prefix(recognizer.model, PREFIX, rename_functions=False)
    postprocessing = POSTPROCESSING.format(
        node_count=NODE_COUNT,
        node_size=NODE_SIZE,
        condition_count=len(CONDITIONS),
        outputs=REGION_OUTPUTS if design.has_quality_features else "",
        node_operators=REGION_NODES if design.has_quality_features else SAMPLED_NODES,
    )
    before, after = parser.parse_graph(PREPROCESSING), parser.parse_graph(postprocessing)
    connections = {
        "pixels": recognizer.input_name,
        "embedding": recognizer.embedding.name,
        "feature_map": recognizer.feature_map.name,
        "last_map": recognizer.last_map.name,
    }
    for node in (*before.node, *after.node):
        for names in (node.input, node.output):
            names[:] = [PREFIX + connections[n] if n in connections else n for n in names]
    constants = [
        numpy_helper.from_array(values, name)
        for name, values in create_constants(recognizer, design).items()
    ]
    graph = onnx.helper.make_graph(
        [*before.node, *model.graph.node, *after.node],
        before.name,
        before.input,
        after.output,
        [*model.graph.initializer, *constants],
    )
    model.graph.CopyFrom(graph)
    model.ir_version = max(model.ir_version, 4)  # earlier versions list weights as inputs
    return model.SerializeToString()


def create_constants(recognizer: RecognizerGraph, design: DgrConfig) -> dict[str, NDArray[Any]]:
    channel_count, height, width = recognizer.feature_map.shape
    centers = (np.arange(GRID_SIZE) + 0.5) / GRID_SIZE
    floats: dict[str, ArrayLike] = {
        "pixel_mean": 0 if recognizer.scales_pixels else PIXEL_MEAN,
        "pixel_scale": 1 if recognizer.scales_pixels else PIXEL_SCALE,
        "grid": np.stack(np.meshgrid(centers, centers), axis=-1).reshape(1, 1, -1, 2),
        "ones": np.ones((1, 1, NODE_COUNT)),
        "uniform": np.full((1, len(CONDITIONS)), 1 / len(CONDITIONS)),
    }
    integers: dict[str, ArrayLike] = {
        "vector_shape": (1, 1, -1),
        "map_shape": (1, 1, channel_count, -1),
    }
    if design.has_quality_features:
        positions_NK, projection = create_region_projection(recognizer, GRID_SIZE, NODE_SIZE)
        floats |= {
            "region_projection": projection,
            "node_ones": np.ones((NODE_SIZE, 1)),
            "texture_pooling": create_texture_pooling(height, width, wraps=False),
        }
        integers |= {
            "last_shape": (recognizer.last_map.shape[0], -1),
            "positions_NK": positions_NK,
            "regions_shape": (NODE_COUNT, 1, -1),
            "nodes_shape": (1, 1, NODE_COUNT, NODE_SIZE),
            "texture_channels": np.arange(min(channel_count, MAX_TEXTURE_CHANNELS))[None],
        }
    else:
        # Resizing an identity matrix gives the weights of bilinear sampling at the cell centers.
        weights = [cv2.resize(np.eye(side), (GRID_SIZE, side)) for side in (height, width)]
        floats["sampling_PN"] = np.kron(*weights)
        floats["projection_CD"] = create_node_projection(channel_count)
    return {name: np.asarray(values, np.float32) for name, values in floats.items()} | {
        name: np.asarray(values, np.int64) for name, values in integers.items()
    }
