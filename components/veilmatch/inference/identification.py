"""1:N open-set identification. Axes: G references."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from veilmatch.core.protocols import ReferenceScorer, Threshold
from veilmatch.core.results import Identification, Scorer, SearchCandidate
from veilmatch.core.template import Template
from veilmatch.errors import GalleryError, SettingsError, UnsupportedRate
from veilmatch.gallery.search import BestMatch, GallerySearch, create_graph_search, rank_subjects
from veilmatch.gallery.store import GallerySnapshot
from veilmatch.inference.extractor import Extraction, ExtractionFailure
from veilmatch.inference.model_gallery import ModelGallery, get_or_derive
from veilmatch.inference.verification import create_gate_error
from veilmatch.matching.comparison import Comparison, TemplateScorer
from veilmatch.matching.gate import FailureCode

type SiameseLoader = Callable[[GallerySnapshot], ReferenceScorer]


@dataclass(frozen=True, eq=False)
class Identifier:
    """Searches one snapshot of a gallery, with one scorer and one threshold."""

    snapshot: GallerySnapshot
    references: Template
    graph_scorer: TemplateScorer
    scorer: Scorer
    threshold: Threshold
    search: GallerySearch
    top_k: int | None = None
    note: str | None = None

    def identify_batches(
        self, batches: Iterable[list[Extraction | ExtractionFailure]]
    ) -> Iterator[Identification]:
        terms: dict[str, Any] = {
            "threshold": self.threshold.score,
            "fpir": self.threshold.rate,
            "note": self.note,
            "candidates": () if self.top_k else None,
        }
        for batch in batches:
            probes = [item for item in batch if isinstance(item, Extraction)]
            outcomes = self._search(probes)
            for item in batch:
                fields = (
                    next(outcomes)
                    if isinstance(item, Extraction)
                    else {"status": "failed", "reason": str(item.error), "code": item.error.code}
                )
                yield Identification(
                    scorer=self.scorer, **(terms | item.location | item.measures | fields)
                )

    def _search(self, probes: list[Extraction]) -> Iterator[dict[str, Any]]:
        """Yield the fields of each probe's result."""
        templates = Template.join([probe.template for probe in probes])
        if self.top_k is None:
            yield from map(self._decide, probes, self.search(templates), strict=True)
            return
        # Candidates need an exhaustive comparison: the index bounds only the best score.
        comparison = self.search.compare(templates)
        matches, snapshot = self.search(templates, comparison), self.snapshot
        for probe, match, scores_G in zip(probes, matches, comparison.mask_failures(), strict=True):
            candidates = tuple(
                SearchCandidate(
                    name=snapshot.names[index],
                    score=score,
                    reaches_threshold=score >= self.threshold.score,
                )
                for index, score in rank_subjects(scores_G, snapshot.subject_indices, self.top_k)
            )
            yield self._decide(probe, match) | {"candidates": candidates}

    def _decide(self, probe: Extraction, match: BestMatch) -> dict[str, Any]:
        if match.score >= self.threshold.score:
            name = self.snapshot.names[match.reference_index]
            return {"status": "known", "name": name, "score": match.score}
        if (index := self._find_undecided_reference(probe.template, match)) is None:
            return {"status": "unknown", "score": match.score}
        reference = self.references[index]
        code = FailureCode(self.search.compare(probe.template).failure_codes_QG[0, index])
        cause = self.graph_scorer.describe_failure(code, probe.template, reference)
        reason = f"cannot be compared with every enrolled subject: {cause}"
        error = create_gate_error(code, probe.label, reason)
        return {"status": "failed", "reason": str(error), "code": error.code}

    def _find_undecided_reference(self, probe: Template, match: BestMatch) -> int | None:
        """Return a rejected reference that may be the probe's mate, which rules out "unknown".

        That is one that reaches the threshold or is the best candidate, or whose subject's
        references are all rejected for occlusion or quality.
        """
        if match.rejected_score >= self.threshold.score or match.score == -np.inf:
            return match.rejected_index
        if self.graph_scorer.gate.quality_model and match.rejected_score > match.score:
            return match.rejected_index
        [codes_G] = self.graph_scorer.gate.compute_image_codes(probe, self.references)
        if not codes_G.any():
            return None
        labels_G = self.snapshot.subject_indices
        is_undecided_G = ~np.isin(labels_G, labels_G[codes_G == FailureCode.NONE])
        return int(is_undecided_G.argmax()) if is_undecided_G.any() else None


def create_identifier(
    gallery: ModelGallery,
    fpir: float | None,
    scorer: Scorer | None,
    load_siamese: SiameseLoader,
    top_k: int | None = None,
) -> Identifier:
    """Prepare a search of the gallery's current references.

    If `scorer` is None and the model's default Siamese scorer is unavailable, the graph scorer is
    used. Raises SettingsError, GalleryError, ModelMismatch or UnsupportedRate.
    """
    if scorer not in (None, "graph", "siamese"):
        raise SettingsError(f"scorer must be graph or siamese; got {scorer!r}.")
    if top_k is not None and not (isinstance(top_k, int | np.integer) and top_k >= 1):
        raise SettingsError(f"top_k must be an integer of at least 1; got {top_k!r}.")
    snapshot, model = gallery.read_snapshot(), gallery.model
    if not len(snapshot):
        raise GalleryError(f"{gallery.gallery.path} is empty. Enroll a subject first.")
    references = gallery.get_templates(snapshot)
    create = partial(Identifier, snapshot, references, model.scorer, top_k=top_k)

    def create_graph_identifier() -> Identifier:
        threshold = model.calibration.get_search_threshold(len(snapshot), fpir)
        derive = partial(create_graph_search, references, model.scorer)
        return create("graph", threshold, get_or_derive(snapshot, "graph", derive))

    if (scorer or model.config.scorer) == "graph":
        return create_graph_identifier()
    try:
        key = "siamese", model.config.model_dump_json()
        siamese = get_or_derive(snapshot, key, partial(load_siamese, snapshot))
        search = GallerySearch(partial(_compare_with_siamese, siamese, references, model.scorer))
        return create("siamese", siamese.get_threshold(fpir), search)
    except (GalleryError, SettingsError, UnsupportedRate) as siamese_error:
        if scorer:
            raise
        try:
            identifier = create_graph_identifier()
        except UnsupportedRate as graph_error:
            if getattr(siamese_error, "lowest", 1) < graph_error.lowest:
                raise siamese_error from None
            raise
        note = f"The graph scorer was used in place of the model's Siamese one. {siamese_error}"
        return replace(identifier, note=note)


def _compare_with_siamese(
    siamese: ReferenceScorer, references: Template, scorer: TemplateScorer, probes: Template
) -> Comparison:
    """The Siamese network has no penalty for a shared defect, so such pairs fail instead."""
    scores_QG = siamese.score_references(probes.unrotated_vector)
    codes_QG = scorer.gate.compute_failure_codes(probes, references)
    if model := scorer.gate.quality_model:
        graph_QG = scorer.compute_normalized_scores(probes, references)
        penalties_QG = model.estimate_penalties(graph_QG, probes, references)
        is_explained_QG = model.is_explained(graph_QG, penalties_QG)
        codes_QG[is_explained_QG & (codes_QG == FailureCode.NONE)] = FailureCode.SHARED_DEFECT
    return Comparison(scores_QG, codes_QG)
