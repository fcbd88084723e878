"""Nodes from a recognizer's last feature map: each region's contribution to the embedding.

The embedding is a linear function of that map, so it is a sum over regions. A node is one region's
term, in the coordinates of its leading singular vectors. No training data is needed.
Axes: N nodes, C channels, P map positions, K a region's positions, D node width, E embedding width.
"""

import math

import numpy as np
from numpy.typing import NDArray
from onnx import numpy_helper

from veilmatch.artifacts.recognizer_graph import RecognizerGraph
from veilmatch.core.pooling import compute_area_weights


def create_region_projection(
    recognizer: RecognizerGraph, grid_size: int, node_size: int
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Return the (N, K) positions of each region, and the (N, K × C, D) projection of them."""
    channel_count, height, width = recognizer.last_map.shape
    edges = np.linspace(0, 1, grid_size + 1)
    coverage_NP = np.kron(*(compute_area_weights(edges, side) for side in (height, width)))
    position_count = np.count_nonzero(coverage_NP, axis=1).max()
    positions_NK = np.argsort(-coverage_NP, stable=True)[:, :position_count]
    weights_EPC = _read_embedding_weights(recognizer).transpose(0, 2, 1)
    reference_E = np.random.RandomState(0).randn(len(weights_EPC))
    projection = np.zeros((len(coverage_NP), position_count * channel_count, node_size), np.float32)
    for node, positions_K in enumerate(positions_NK):
        block = weights_EPC[:, positions_K] * coverage_NP[node, positions_K, None]
        block = block.reshape(len(block), -1)
        axes_ED = np.linalg.eigh(block @ block.T).eigenvectors[:, ::-1][:, :node_size]
        # An eigenvector's sign depends on the LAPACK build, and templates must not.
        projection[node, :, : axes_ED.shape[1]] = block.T @ (
            axes_ED * np.sign(reference_E @ axes_ED)
        )
    return positions_NK, projection


def _read_embedding_weights(recognizer: RecognizerGraph) -> NDArray[np.float32]:
    """Return the (E, C, P) fully connected layer, or a random one if the head has another form."""
    graph, last_map = recognizer.model.graph, recognizer.last_map
    shape = math.prod(recognizer.embedding.shape), math.prod(last_map.shape)
    initializers = {each.name: each for each in graph.initializer}
    weights = np.random.RandomState(0).randn(*shape)
    for node in graph.node[last_map.node_count :]:
        if node.op_type in ("Gemm", "MatMul") and node.input[1] in initializers:
            values = numpy_helper.to_array(initializers[node.input[1]])
            is_transposed = any(each.name == "transB" and each.i for each in node.attribute)
            if (values := values if is_transposed else values.T).shape == shape:
                weights = values
    return weights.astype(np.float32).reshape(shape[0], last_map.shape[0], -1)
