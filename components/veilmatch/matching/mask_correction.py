"""Lowers the score of two masked faces, in version 1 of an imported model.

Its templates lack the features of a quality model, and its stored thresholds assume this scaling.

Axes: B images, Q probes, G references, N nodes, D a node's width.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from veilmatch.core.batch import Array, get_namespace
from veilmatch.core.settings import Settings
from veilmatch.core.template import Template


class MaskCorrection(Settings):
    """It measures how unlike a bare face the covered nodes are, so it does not learn one mask."""

    node_weights: dict[int, tuple[float, ...]]
    offset: float
    max_divisor: float

    def estimate_masking(self, templates: Template) -> Array:
        """Return (B,) weights, from 0 for a bare face to 1 for a masked one."""
        nodes_BND = templates.unrotated_nodes
        xp, total_B = get_namespace(nodes_BND), self.offset
        for node, weights_D in self._weights.items():
            total_B += nodes_BND[:, node] @ xp.asarray(weights_D, device=nodes_BND.device)
        return xp.clip(total_B, 0, 1)

    def apply(self, scores_QG: Array, probes: Template, references: Template) -> Array:
        """Divide each score by up to `max_divisor`, by the less masked image of its pair."""
        if not (masking_Q := self.estimate_masking(probes)).any():
            return scores_QG
        masking_G = self.estimate_masking(references)
        masking_QG = get_namespace(scores_QG).minimum(masking_Q[:, None], masking_G)
        return scores_QG / (1 + (self.max_divisor - 1) * masking_QG)

    @cached_property
    def _weights(self) -> dict[int, NDArray[np.float32]]:
        return {node: np.array(values, np.float32) for node, values in self.node_weights.items()}
