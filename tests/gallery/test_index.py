from dataclasses import replace

import numpy as np
import pytest

from factories import create_templates
from veilmatch.core.config import GateLimits, MatchingSettings
from veilmatch.gallery import index, search
from veilmatch.gallery.search import create_graph_search, rank_subjects, select_best_matches
from veilmatch.matching.comparison import Comparison, TemplateScorer
from veilmatch.matching.gate import QualityGate
from veilmatch.matching.graph_score import GraphMatcher


@pytest.fixture(autouse=True)
def index_small_galleries(monkeypatch):
    monkeypatch.setattr(search, "MIN_INDEXED_REFERENCES", 400)
    monkeypatch.setattr(index, "SAMPLE_SIZE", 200)


def create_scorer(**settings):
    matching = MatchingSettings(**{"dynamic": False, "structure_weight": 0} | settings)
    gate = QualityGate(GateLimits(min_visible=0.3, min_strength=0.5))
    return TemplateScorer(GraphMatcher(matching, radius=0.6, wraps=False), gate)


def create_varied_templates(count, seed, **shape):
    """Their visibility and cohort statistics vary, so raw scores would rank them incorrectly."""
    clean = create_templates(count, seed=seed, **shape)
    uniform = np.random.default_rng(seed).random(clean.visible.shape, np.float32)
    return replace(clean, visible=(6 * uniform).clip(max=1), strength=np.ones(count, np.float32))


@pytest.mark.parametrize(
    ("sketch_size", "shape", "settings"),
    [
        (64, {}, {}),
        (64, {"nodes": 0}, {}),
        (3, {}, {}),
        (64, {}, {"dynamic": True, "structure_weight": 0.5}),
        (64, {"views": 3}, {}),
    ],
)
def test_search_matches_exhaustive_comparison(monkeypatch, sketch_size, shape, settings):
    monkeypatch.setattr(index, "SKETCH_SIZE", sketch_size)
    monkeypatch.setattr(index, "ROW_BATCH_SIZE", 100)
    references, probes = (
        create_varied_templates(1500, 0, **shape),
        create_varied_templates(30, 1, **shape),
    )
    mate = probes.global_vector[0] + 0.1
    references.global_vector[7] = mate / np.linalg.norm(mate, axis=-1, keepdims=True)
    scorer = create_scorer(**settings)
    matches = create_graph_search(references, scorer)(probes)
    expected = scorer.score(probes, references)
    assert [match.reference_index for match in matches] == expected.argmax(1).tolist()
    assert [match.score for match in matches] == pytest.approx(expected.max(1), abs=1e-5)


def test_ranking_is_exact_with_an_index_and_omits_rejected_references():
    references, probe = create_varied_templates(600, 0), create_varied_templates(1, 1)
    references.visible[:4] = 0  # all of subject 0, and one reference of subject 1
    scorer, labels = create_scorer(), np.arange(600) // 3
    gallery_search = create_graph_search(references, scorer)
    assert gallery_search.index is not None
    [scores] = gallery_search.compare(probe).mask_failures()
    expected = scorer.score(probe, references).reshape(200, 3).max(1)
    ranking = rank_subjects(scores, labels, 1000)
    assert [(labels[row], score) for row, score in ranking] == [
        (label, expected[label]) for label in np.argsort(-expected) if expected[label] > -np.inf
    ]
    assert len(ranking) < 200
    assert rank_subjects(scores, labels, 5) == ranking[:5]


def test_index_compares_few_references(monkeypatch):
    search_gallery = create_graph_search(create_varied_templates(1500, 0), create_scorer())
    counts, compare = [], TemplateScorer.compare

    def count_references(self, probes, references):
        counts.append(len(references))
        return compare(self, probes, references)

    monkeypatch.setattr(TemplateScorer, "compare", count_references)
    search_gallery(create_varied_templates(10, 1))
    assert 0 < sum(counts) < 10 * 150


def test_candidate_set_grows_past_rejected_references():
    references, probes = create_varied_templates(400, 0), create_varied_templates(2, 1)
    references.visible[:399] = 0
    probes.visible[1] = 0
    matches = create_graph_search(references, create_scorer())(probes)
    assert matches[0].reference_index == 399
    assert np.isfinite([match.score for match in matches]).tolist() == [True, False]


def test_index_reports_a_rejected_reference_that_outscores_all_valid_ones():
    references = create_varied_templates(1500, 0)
    references.strength[700], references.cohort_stats[700] = 0.1, (0, 0.1)
    [match] = create_graph_search(references, create_scorer())(references[700])
    assert match.rejected_index == 700 != match.reference_index
    assert match.rejected_score > match.score > -np.inf


def test_best_matches_separate_valid_from_rejected_comparisons():
    scores, codes = np.float32([[1, 4, 3, 2]] * 2), np.int8([[0, 2, 0, 1], [0, 0, 0, 0]])
    matches = select_best_matches(Comparison(scores, codes), np.array([10, 20, 30, 40]))
    assert matches == [(30, 3, 20, 4), (20, 4, 10, -np.inf)]
