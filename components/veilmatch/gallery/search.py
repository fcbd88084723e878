"""Finds each probe's best match among a gallery's references. Axes: Q probes, G references."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from veilmatch.core.template import Template
from veilmatch.gallery.index import ApproximateIndex, CandidateIndex
from veilmatch.matching.comparison import Comparison, TemplateScorer

MIN_INDEXED_REFERENCES, MIN_PRUNED_REFERENCES = 20_000, 500
MAX_PREPARED_BYTES = 2**27  # of nodes: preparing them keeps a second copy


class BestMatch(NamedTuple):
    """The top comparison that passed the quality gate, and the top one that it rejected.

    A score is -inf if there is no such comparison.
    """

    reference_index: int
    score: float
    rejected_index: int
    rejected_score: float


@dataclass(frozen=True, eq=False)
class GallerySearch:
    """Calling it returns each probe's best match."""

    compare: Callable[[Template], Comparison]  # exhaustive
    index: CandidateIndex | None = None

    def __call__(self, probes: Template, comparison: Comparison | None = None) -> list[BestMatch]:
        """`comparison` is the result of `compare(probes)`, if the caller has it already."""
        if self.index is None:
            return select_best_matches(comparison or self.compare(probes))
        return [select_best_matches(*each)[0] for each in self.index.compare_candidates(probes)]


def create_graph_search(references: Template, scorer: TemplateScorer) -> GallerySearch:
    """Return the fastest search of `references` by graph matching."""
    index: CandidateIndex | None = None
    matcher = scorer.matcher
    # The index cannot represent rotated views.
    if len(references) >= MIN_INDEXED_REFERENCES and references.view_count == 1:
        index = ApproximateIndex(references, scorer)
    elif references.nodes.nbytes <= MAX_PREPARED_BYTES and not matcher.settings.structure_weight:
        references = matcher.prepare(references)
    if index is None and scorer.gate.quality_model and len(references) >= MIN_PRUNED_REFERENCES:
        index = CandidateIndex(references, scorer)
    return GallerySearch(partial(scorer.compare, references=references), index)


def rank_subjects(
    scores_G: NDArray[np.float32], labels_G: NDArray[np.int64], count: int
) -> list[tuple[int, float]]:
    """Return (reference index, score) of the best reference of each of the top `count` subjects.

    References that score -inf are excluded. Ties keep the order of enrollment.
    """
    order_G = np.argsort(-scores_G, stable=True)
    indices = order_G[np.sort(np.unique(labels_G[order_G], return_index=True)[1])].tolist()[:count]
    return [(index, scores_G[index].item()) for index in indices if scores_G[index] > -np.inf]


def select_best_matches(
    comparison: Comparison, indices_G: NDArray[np.intp] | None = None
) -> list[BestMatch]:
    """Return one match for each probe. `indices_G` maps the columns to rows of the gallery."""
    scores_QG, codes_QG = comparison
    columns = []
    for masked_QG in (comparison.mask_failures(), np.where(codes_QG, scores_QG, -np.inf)):
        best_Q = masked_QG.argmax(1)
        columns += [best_Q if indices_G is None else indices_G[best_Q], masked_QG.max(1)]
    return list(map(BestMatch, *(column.tolist() for column in columns), strict=True))
