"""The memory and the work of evaluation are bounded by configured limits."""

import numpy as np
import pyarrow as pa
import pytest

import factories
from veilmatch.evaluation import accumulator, bootstrap, searches
from veilmatch.evaluation.bootstrap import LabeledScores, bootstrap_rates
from veilmatch.evaluation.open_set import (
    IMPOSTOR,
    collect_rows,
    sample_galleries,
    sample_gallery_pool,
)
from veilmatch.evaluation.roc import Roc
from veilmatch.evaluation.scoring import encode_crops, list_pairs
from veilmatch.evaluation.settings import EvaluateSettings
from veilmatch.evaluation.verification import VerificationProtocol
from veilmatch.openset.settings import OpenSetSettings


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return factories.create_store(
        tmp_path_factory.mktemp("crops"), 60, unusable={3}, shard_size=120
    )


@pytest.mark.parametrize("max_count", [10**6, 12_000])
def test_accumulator_is_exact_and_stores_bounded_scores(monkeypatch, max_count):
    monkeypatch.setattr(accumulator, "MAX_STORED_IMPOSTORS", max_count)
    monkeypatch.setattr(bootstrap, "TOP_IMPOSTOR_COUNT", 4000)
    rng = np.random.default_rng(0)
    genuine, impostor = rng.normal(2, 1, 500).round(2), rng.normal(0, 1, 100_000).round(2)
    genuine[:5] = impostor[:50] = -np.inf
    genuine_subjects, impostor_subjects = (
        rng.integers(100, size=500),
        rng.integers(100, size=(len(impostor), 2)),
    )
    scores = accumulator.ScoreAccumulator(genuine, genuine_subjects, 100, [1.5])
    for block in np.array_split(np.arange(len(impostor)), 37):
        scores.add(impostor[block], impostor_subjects[block])
        assert len(scores.labeled_scores.impostor) <= max_count

    roc = Roc.from_scores(genuine=genuine, impostor=impostor)
    np.testing.assert_array_equal(scores.roc.operating_points, roc.operating_points)
    assert scores.false_match_counts == {1.5: np.sum(impostor >= 1.5)}
    assert scores.labeled_scores.impostor_weights.sum() == scores.impostor_count == len(impostor)
    all_scores = LabeledScores(
        genuine=genuine,
        genuine_subjects=genuine_subjects,
        impostor=impostor,
        impostor_subjects=impostor_subjects,
        subject_count=100,
    )
    expected, actual = (
        bootstrap_rates(each, [0.01], 20) for each in (all_scores, scores.labeled_scores)
    )
    for key in expected:
        assert np.abs(actual[key] - expected[key]).mean() <= (
            0.01 if max_count < len(impostor) else 0
        )


@pytest.mark.parametrize("has_pairs_file", [False, True])
def test_protocol_takes_seeded_sample_above_limits(store, encoder, has_pairs_file):
    rows = np.arange(len(store))
    pair_rows = [list_pairs(store.identities, rows, same=same)[:300] for same in (True, False)]
    first, second = store.keys[np.concatenate(pair_rows)].T
    same, folds = np.arange(600) < 300, np.arange(600) % 10
    pairs = pa.table({"first": first, "second": second, "same": same, "fold": folds})

    def build_protocol(**settings):
        return VerificationProtocol.build(
            store, pairs if has_pairs_file else None, EvaluateSettings(**settings)
        )

    assert build_protocol().samples == {}
    limits = {"max_photos": 40, "max_listed_pairs": 100}
    limited = build_protocol(**limits)
    assert len(limited.impostor_rows) == limited.samples["compared_photos"]["used"] == 40
    assert limited.impostor_rows.tolist() == build_protocol(**limits).impostor_rows.tolist()
    assert set(limited.impostor_rows) != set(build_protocol(seed=1, **limits).impostor_rows)
    encoded = encode_crops({"dgr": encoder}, store, limited.rows, factories.CROP_SPEC)
    assert 0 < limited.compare(encoded["dgr"], encoded["dgr"]).impostor_count <= 40 * 39 // 2
    if has_pairs_file:
        assert limited.samples["listed_pairs"] == {"used": 200, "of": 600}
        assert (len(limited.genuine_pairs), len(limited.fold_pairs)) == (100, 200)


@pytest.mark.parametrize(("identity_count", "image_count"), [(2000, 5), (200, 50), (12, 1000)])
def test_all_splits_share_bounded_pool(identity_count, image_count):
    identities = np.random.default_rng(0).permutation(np.arange(identity_count).repeat(image_count))
    names, usable = identities.astype(str).tolist(), np.arange(len(identities)) % 9 > 0
    settings = OpenSetSettings(gallery_sizes=(5, 999), known_shares=(0.5,), total_photos=600)
    galleries = sample_galleries(names, usable, settings, 0)
    splits = galleries["5"] + galleries["50%"]
    assert collect_rows(splits).tolist() == sample_gallery_pool(names, settings, 0).tolist()
    assert len(collect_rows(splits)) == 600
    assert set(sample_gallery_pool(names, settings, 1)) != set(collect_rows(splits))
    assert "open_set.total_photos" in galleries["999"]
    for split in splits:
        assert usable[split.enrolled].all()
        labels = dict(zip(identities[split.enrolled], split.enrolled_labels, strict=True))
        assert [
            labels.get(p, IMPOSTOR) for p in identities[split.probes]
        ] == split.probe_labels.tolist()


def test_search_is_independent_of_block_size(store, encoder, monkeypatch):
    rows = np.arange(len(store))
    encoded = encode_crops({"dgr": encoder}, store, rows, factories.CROP_SPEC)["dgr"]
    (split,) = searches.sample_validation_galleries(store.identities, store.usable, repeats=1)
    expected = searches.search_templates(encoded, encoded, split)
    monkeypatch.setattr(searches, "PROBE_BLOCK_SIZE", 7)
    actual = searches.search_templates(encoded, encoded, split)
    np.testing.assert_allclose(actual.best_score, expected.best_score, atol=1e-5)
    np.testing.assert_array_equal(actual.best_person, expected.best_person)
