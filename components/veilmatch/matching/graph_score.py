"""DGR's graph similarity: the raw score of the loss, of evaluation and of every query.

Axes: Q probes, G references, N nodes, D node width.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from veilmatch.core.batch import Array, get_namespace
from veilmatch.core.config import MatchingSettings
from veilmatch.core.template import Template
from veilmatch.matching.geometry import compute_adjacency
from veilmatch.matching.node_scores import NodeComparison, transpose_contiguous, weight_nodes
from veilmatch.matching.structure import compute_structure_distance

# The maximum size of a block's temporaries, in floats. On a CPU they should stay in the cache.
CPU_BLOCK_SIZE = 2**19
CPU_NODE_BLOCK_SIZE = 2**17
GPU_BLOCK_SIZE = 2**27


class ViewMatch(NamedTuple):
    """The comparison of one view of each probe with the opposite view of each reference."""

    scores_QG: Array
    nodes: NodeComparison


@dataclass(frozen=True, eq=False)
class PreparedTemplate(Template):
    """Templates with cached values that are valid only for the matcher that prepared them."""

    weighted_nodes: Array = None  # (images, views, nodes × node size); empty with the mean gate
    edges: Array | None = None  # (images, views, nodes, nodes)


@dataclass(frozen=True)
class GraphMatcher:
    """Computes raw scores from NumPy arrays or tensors, differentiably for tensors."""

    settings: MatchingSettings
    radius: float
    wraps: bool

    def with_settings(self, **changes: object) -> GraphMatcher:
        return replace(self, settings=self.settings.model_copy(update=changes))

    def compute_raw_scores(self, probes: Template, references: Template) -> Array:
        """Return (Q, G) scores, computed in blocks so that memory is bounded."""
        xp, device = get_namespace(probes.nodes), probes.nodes.device
        scores_QG = xp.empty((len(probes), len(references)), dtype=xp.float32, device=device)
        row_count, column_count = self.get_block_shape(probes, references)
        # Prepared templates are large, so only a limited number of probes are prepared at once.
        for first_row in range(0, len(probes), 8 * row_count):
            rows = range(first_row, min(len(probes), first_row + 8 * row_count), row_count)
            blocks = [self.prepare(probes[top : top + row_count]) for top in rows]
            for left in range(0, len(references), column_count):
                columns = slice(left, left + column_count)
                prepared = self.prepare(references[columns])
                if self.settings.dynamic and len(blocks) > 1:
                    # With the references along the contiguous axis, cosines take half the time.
                    nodes_VNDG = transpose_contiguous(prepared.nodes, (1, 2, 3, 0))
                    prepared = replace(prepared, nodes=xp.permute_dims(nodes_VNDG, (3, 0, 1, 2)))
                for top, block in zip(rows, blocks, strict=True):
                    scores_QG[top : top + row_count, columns] = self.score_block(block, prepared)
        return scores_QG

    def score_block(self, probes: Template, references: Template) -> Array:
        """Return the (Q, G) scores of the best pair of views, without splitting into blocks."""
        first, *others = (match.scores_QG for match in self.match_views(probes, references))
        xp = get_namespace(first)
        return xp.max(xp.stack([first, *others]), axis=0) if others else first

    def match_views(self, probes: Template, references: Template) -> Iterator[ViewMatch]:
        """Yield a match for each view. The sides rotate oppositely, so the score is symmetric."""
        settings, xp = self.settings, get_namespace(probes.nodes)
        probes, references = self.prepare(probes), self.prepare(references)
        # Slicing each view would allocate a full-size gradient for each.
        probes_VQF, references_VGF = (
            xp.unstack(side.weighted_nodes, axis=1) for side in (probes, references)
        )
        for view in range(probes.view_count):
            opposite = probes.view_count - 1 - view
            scores_QG = probes.global_vector[:, view] @ references.global_vector[:, opposite].T
            nodes = NodeComparison(
                probes.nodes[:, view],
                references.nodes[:, opposite],
                probes.visible[:, view],
                references.visible[:, opposite],
                settings.dynamic and probes.node_count > 0,
            )
            if probes.node_count and settings.global_weight < 1:
                weight = settings.global_weight
                node_scores_QG = nodes.compute_scores(probes_VQF[view], references_VGF[opposite])
                scores_QG = weight * scores_QG + (1 - weight) * node_scores_QG
            if probes.edges is not None and references.edges is not None:
                distances_QG = compute_structure_distance(
                    probes.edges[:, view], references.edges[:, opposite], nodes
                )
                scores_QG = scores_QG - settings.structure_weight * distances_QG
            yield ViewMatch(scores_QG, nodes)

    def prepare(self, templates: Template) -> PreparedTemplate:
        """Cache what this matcher derives from each template. This can double their size."""
        if isinstance(templates, PreparedTemplate):
            return templates
        edges, weighted_nodes = None, templates.visible[..., :0]
        if not self.settings.dynamic and self.settings.global_weight < 1:
            weighted_nodes = weight_nodes(templates.nodes, templates.visible)
        if self.settings.structure_weight and templates.node_count:
            edges = compute_adjacency(templates.positions, self.radius, self.wraps)
        return PreparedTemplate(**vars(templates), weighted_nodes=weighted_nodes, edges=edges)

    def get_block_shape(self, probes: Template, references: Template) -> tuple[int, int]:
        """Return the numbers of probes and references whose temporaries fit in one block."""
        node_count, node_size = max(1, probes.node_count), probes.nodes.shape[3]
        is_cpu, has_edges = str(probes.nodes.device) == "cpu", self.settings.structure_weight > 0
        pair_count = block_size = CPU_BLOCK_SIZE if is_cpu else GPU_BLOCK_SIZE
        if self.settings.dynamic or has_edges:
            pair_count = (CPU_NODE_BLOCK_SIZE if is_cpu else GPU_BLOCK_SIZE) // node_count
        template_size = node_count * max(node_size, node_count if has_edges else 1)
        max_templates = max(1, block_size // template_size)
        row_count = max(1, min(len(probes), math.isqrt(pair_count), max_templates))
        column_count = max(1, pair_count // row_count)
        is_prepared = isinstance(references, PreparedTemplate)
        return row_count, column_count if is_prepared else min(column_count, max_templates)
