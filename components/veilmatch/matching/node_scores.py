"""Node-by-node comparison of one view of each probe with one view of each reference.

Axes: Q probes, G references, N nodes, D node width, F all node features concatenated.
"""

from dataclasses import dataclass
from functools import cached_property

from veilmatch.core.batch import Array, get_namespace

MIN_WEIGHT = 1e-6
GATE_TOLERANCE = 1e-6  # rounding can put the mean of equal cosines above all of them


def transpose_contiguous(values: Array, axes: tuple[int, ...]) -> Array:
    """Permute the axes and copy to row-major order, which vectorized kernels need."""
    permuted = get_namespace(values).permute_dims(values, axes)
    return permuted.reshape(-1).reshape(permuted.shape)


def weight_nodes(nodes_ND: Array, visible_N: Array) -> Array:
    """Return (..., F): the nodes scaled by their visibility and concatenated."""
    *batch_shape, node_count, node_size = nodes_ND.shape
    return (nodes_ND * visible_N[..., None]).reshape(*batch_shape, node_count * node_size)


@dataclass(eq=False)
class NodeComparison:
    """Each node is weighted by its visibility on both sides, and optionally by the mean gate."""

    probes_QND: Array
    references_GND: Array
    probes_visible_QN: Array
    references_visible_GN: Array
    uses_mean_gate: bool = False

    def compute_cosines(self) -> Array:
        """Return the (N, Q, G) cosines of corresponding nodes."""
        xp = get_namespace(self.probes_QND)
        probes_NQD = xp.permute_dims(self.probes_QND, (1, 0, 2))
        return probes_NQD @ xp.permute_dims(self.references_GND, (1, 2, 0))

    def compute_mutual_visibility(self) -> Array:
        """Return the (N, Q, G) products of both sides' visibility."""
        probes_NQ = transpose_contiguous(self.probes_visible_QN, (1, 0))
        references_NG = transpose_contiguous(self.references_visible_GN, (1, 0))
        return get_namespace(probes_NQ).einsum("nq,ng->nqg", probes_NQ, references_NG)

    def compute_weights(self) -> Array:
        """Return the (N, Q, G) weight of each node in the score, from 0 to 1."""
        return self._mean_gate[0] if self.uses_mean_gate else self.compute_mutual_visibility()

    def compute_scores(self, probes_QF: Array, references_GF: Array) -> Array:
        """Return (Q, G) weighted mean cosines, times the root of the mutually visible fraction.

        That factor keeps the variance of impostor scores independent of the overlap. The arguments
        are each side's `weight_nodes`, which the mean gate does not use.
        """
        node_count = self.probes_QND.shape[1]
        if self.uses_mean_gate:
            return self._mean_gate[1] * (self.overlap_QG / node_count) ** 0.5
        # The weights factorize, which leaves one product. OpenBLAS is faster in this orientation.
        return (references_GF @ probes_QF.T).T / (self.overlap_QG * node_count) ** 0.5

    @cached_property
    def overlap_QG(self) -> Array:
        return (self.probes_visible_QN @ self.references_visible_GN.T).clip(min=MIN_WEIGHT)

    @cached_property
    def _mean_gate(self) -> tuple[Array, Array]:
        """The weights of nodes at or above the mean cosine (Eq. 14, 15), and their mean cosine."""
        cosines_NQG, weights_NQG = self.compute_cosines(), self.compute_mutual_visibility()
        sum_products = get_namespace(cosines_NQG).einsum
        mean_QG = sum_products("nqg,nqg->qg", cosines_NQG, weights_NQG) / self.overlap_QG
        weights_NQG = weights_NQG * (cosines_NQG >= mean_QG - GATE_TOLERANCE)
        total_QG = sum_products("nqg,nqg->qg", cosines_NQG, weights_NQG)
        return weights_NQG, total_QG / weights_NQG.sum(0).clip(min=MIN_WEIGHT)
