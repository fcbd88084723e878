"""The structure term (Eq. 12): the difference between the edges of two graphs.

Axes: Q probes, G references, N nodes, E all N × N edges.
"""

from array_api_compat import is_torch_array

from veilmatch.core.batch import Array, get_namespace
from veilmatch.matching.node_scores import NodeComparison, transpose_contiguous

MIN_SQUARED_ERROR = 1e-12  # keeps the gradient of the root finite for identical graphs


def compute_structure_distance(
    probes_QNN: Array, references_GNN: Array, nodes: NodeComparison
) -> Array:
    """Return the (Q, G) root mean square difference of the edges between weighted nodes."""
    if nodes.uses_mean_gate or not is_torch_array(probes_QNN):
        weights_NQG = nodes.compute_weights()
        errors_QG = sum_errors_by_node(probes_QNN, references_GNN, weights_NQG)
        total_weight_QG = weights_NQG.sum(0)
    else:
        visible = nodes.probes_visible_QN, nodes.references_visible_GN
        errors_QG = sum_factorized_errors(probes_QNN, references_GNN, *visible)
        total_weight_QG = nodes.overlap_QG
    return errors_QG.clip(min=MIN_SQUARED_ERROR) ** 0.5 / total_weight_QG.clip(min=1)


def sum_errors_by_node(probes_QNN: Array, references_GNN: Array, weights_NQG: Array) -> Array:
    """Return (Q, G) weighted sums of squared errors. This is the fastest way for few probes."""
    xp = get_namespace(weights_NQG)
    probes_NNQ, references_NNG = (
        transpose_contiguous(edges, (1, 2, 0)) for edges in (probes_QNN, references_GNN)
    )
    # Adjacency is symmetric and sparse, so only a band of the upper triangle is visited.
    has_edge_NN = xp.triu(xp.any(probes_NNQ > 0, axis=2) | xp.any(references_NNG > 0, axis=2), k=1)
    total_QG = xp.zeros_like(weights_NQG[0])
    for node, has_edge_N in enumerate(has_edge_NN.tolist()):
        if neighbors := [other for other, has_edge in enumerate(has_edge_N) if has_edge]:
            band = slice(neighbors[0], neighbors[-1] + 1)
            errors_NQG = probes_NNQ[node, band, :, None] - references_NNG[node, band, None]
            sum_QG = xp.einsum("nqg,nqg,nqg->qg", errors_NQG, errors_NQG, weights_NQG[band])
            total_QG = total_QG + sum_QG * weights_NQG[node]
    return 2 * total_QG


def sum_factorized_errors(
    probes_QNN: Array, references_GNN: Array, probes_visible_QN: Array, references_visible_GN: Array
) -> Array:
    """Return `sum_errors_by_node` for weights that are a product of both sides' visibility.

    Expanding (p - g)² leaves three matrix products. Neither they nor their gradients have an array
    for each pair and node, and no shape depends on a value, so a GPU is not synchronized. The terms
    cancel for similar graphs, which needs float64.
    """
    xp = get_namespace(probes_QNN)

    def compute_moments(edges_BNN: Array, visible_BN: Array) -> tuple[Array, Array, Array]:
        shape = len(edges_BNN), edges_BNN.shape[1] ** 2
        edges_BE = xp.astype(edges_BNN, xp.float64).reshape(shape)
        visible_BN = xp.astype(visible_BN, xp.float64)
        weights_BE = (visible_BN[:, :, None] * visible_BN[:, None]).reshape(shape)
        weighted_BE = weights_BE * edges_BE
        return weights_BE, weighted_BE, weighted_BE * edges_BE

    p0_QE, p1_QE, p2_QE = compute_moments(probes_QNN, probes_visible_QN)
    g0_GE, g1_GE, g2_GE = compute_moments(references_GNN, references_visible_GN)
    return xp.astype(p2_QE @ g0_GE.T - 2 * (p1_QE @ g1_GE.T) + p0_QE @ g2_GE.T, probes_QNN.dtype)
