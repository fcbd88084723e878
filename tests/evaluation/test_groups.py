"""Error rates by group, worst errors, ROC thresholds and the score file, against plain loops."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.stats import binomtest

from veilmatch.data.attributes import GroupLabels
from veilmatch.data.shards import CropLabels
from veilmatch.evaluation import scoring
from veilmatch.evaluation.groups import (
    compute_wilson_intervals,
    describe_ratio,
    estimate_rates,
    find_worst_ratio,
)
from veilmatch.evaluation.roc import find_thresholds
from veilmatch.evaluation.score_file import is_score_file, write_scores
from veilmatch.evaluation.settings import EvaluateSettings
from veilmatch.evaluation.verification import VerificationProtocol, evaluate_verification
from veilmatch.matching.thresholds import ThresholdTable

SETTINGS = EvaluateSettings(resamples=20)
THRESHOLD = 0.4
CALIBRATION = ThresholdTable(
    rates=(0.01, 0.5), thresholds=(THRESHOLD, 0), far=0.01, fpir=0.1, people=9, impostor_pairs=9
)
IDENTITIES = np.arange(20).repeat(4)
KEYS = np.array([f"{identity}/{row}" for row, identity in enumerate(IDENTITIES)], object)
LABELS = CropLabels(KEYS, *[IDENTITIES.astype(str).astype(object)] * 2, np.arange(80) != 5)
GROUPS = GroupLabels("site", ["a", "b"], np.where(np.arange(80) % 7, IDENTITIES % 2, -1))


@pytest.fixture
def encoded(monkeypatch):
    monkeypatch.setattr(scoring, "ROW_BLOCK_SIZE", 17)
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(20, 16))[IDENTITIES] + rng.normal(size=(80, 16))
    vectors = np.round(vectors * 3).astype(np.float32) / 16  # so that products are exact
    indices = np.where(LABELS.usable, np.arange(80), -1)
    return {
        name: scoring.EncodedSet(SimpleNamespace(score=lambda a, b: a @ b.T), each, indices)
        for name, each in (("dgr", vectors), ("backbone", vectors[:, :8]))
    }


def score_pair(encoded, first, second):
    is_usable = LABELS.usable[first] and LABELS.usable[second]
    return float(encoded.templates[first] @ encoded.templates[second]) if is_usable else -np.inf


def list_scored_pairs(encoded, is_genuine):
    return [
        (score_pair(encoded["dgr"], first, second), first, second)
        for second in range(80)
        for first in range(second)
        if (IDENTITIES[first] == IDENTITIES[second]) == is_genuine
    ]


def evaluate(encoded, calibration=CALIBRATION):
    protocol = VerificationProtocol.build(LABELS, None, SETTINGS)
    return evaluate_verification(protocol, encoded, encoded, calibration, SETTINGS, None, GROUPS)


@pytest.mark.parametrize(("key", "is_genuine"), [("fmr", False), ("fnmr", True)])
def test_group_rates_match_loop(encoded, key, is_genuine):
    actual, rates = evaluate(encoded).metrics["by_group"], []
    for index, name in enumerate(GROUPS.names):
        errors = [
            (score >= THRESHOLD) != is_genuine
            for score, first, second in list_scored_pairs(encoded, is_genuine)
            if GROUPS.indices[first] == GROUPS.indices[second] == index
            and (is_genuine or score > -np.inf)
        ]
        rate = actual["groups"][name][key]
        assert (rate["errors"], rate["pairs"]) == (sum(errors), len(errors))
        assert rate["interval"][0] < rate["rate"] == np.mean(errors) < rate["interval"][1]
        assert actual["groups"][name]["subjects"] == 10
        rates.append(rate["rate"])
    assert actual["worst_ratio"][key]["ratio"] == max(rates) / min(rates)
    assert actual["ungrouped_images"] == 12


def test_uncalibrated_model_has_reason_instead_of_group_rates(encoded):
    results = evaluate(encoded, None)
    assert "veilmatch calibrate" in results.metrics["by_group"]["reason"]
    assert results.worst_errors is None


def test_wilson_intervals_match_scipy():
    counts = np.array([0, 3, 50])
    expected = [binomtest(count, 50).proportion_ci(method="wilson") for count in counts]
    actual = compute_wilson_intervals(counts / 50, np.full(3, 50))
    np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize("subjects_per_pair", [1, 2])
def test_intervals_cover_true_rate_with_correlated_errors(subjects_per_pair):
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        propensities = rng.beta(1, 4, (2, 40))  # with a mean of 0.2
        if subjects_per_pair == 1:
            pair_count, errors = 30, rng.binomial(30, propensities)
        else:
            probabilities = np.triu(propensities[:, :, None] * propensities[:, None], 1)
            matrix = rng.binomial(16, probabilities)
            pair_count, errors = 16 * 39, matrix.sum(1) + matrix.sum(2)
        rates = estimate_rates(
            np.arange(2).repeat(40), np.full(80, pair_count), errors.ravel(), subjects_per_pair
        )
        intervals = (rate["interval"] for rate in rates)
        covered += [low <= 0.2**subjects_per_pair <= high for low, high in intervals]
    assert 0.92 < np.mean(covered) < 0.995


def test_ratio_without_errors_or_enough_subjects():
    def find_ratio(error_counts, subject_count=2):
        rates = estimate_rates(np.array([0, 0, 1, 1]), np.full(4, 10), np.array(error_counts), 1)
        groups = {
            name: {"subjects": subject_count, "fnmr": rate}
            for name, rate in zip("ab", rates, strict=True)
        }
        assert all(rate["interval"][1] > 0 for rate in rates)
        return describe_ratio(find_worst_ratio(groups, "fnmr"))

    assert find_ratio([1, 1, 2, 4]).startswith("3.00 (b over a")
    assert find_ratio([3, 1, 0, 0]).startswith("infinite (a over b")
    assert "no group has an error" in find_ratio([0, 0, 0, 0])
    assert "needs two groups" in find_ratio([1, 1, 2, 4], subject_count=1)


@pytest.mark.parametrize(
    ("kind", "is_genuine"), [("false_matches", False), ("false_non_matches", True)]
)
def test_worst_errors_match_loop(encoded, kind, is_genuine):
    pairs = sorted(list_scored_pairs(encoded, is_genuine), reverse=not is_genuine)
    errors = [pair for pair in pairs if (pair[0] >= THRESHOLD) != is_genuine]
    scored, expected = [pair for pair in errors if pair[0] > -np.inf], {}
    for score, first, second in scored:
        expected.setdefault((IDENTITIES[first], IDENTITIES[second]), score)
    actual = evaluate(encoded).worst_errors.to_json()[kind]
    assert (actual["count"], actual["failed"]) == (len(errors), 3 * is_genuine)
    assert [pair["score"] for pair in actual["pairs"]] == list(expected.values())[:8]
    for pair in actual["pairs"]:
        rows = (KEYS.tolist().index(pair[side]) for side in ("first", "second"))
        assert score_pair(encoded["dgr"], *rows) == pair["score"]


def test_curve_thresholds_give_the_curve(encoded):
    results = evaluate(encoded)
    genuine, impostor = (np.array(list_scored_pairs(encoded, each))[:, 0] for each in (True, False))
    thresholds = results.curve_thresholds["dgr"]
    for fpr, tpr, threshold in zip(*results.curves["dgr"], thresholds, strict=True):
        assert np.mean(genuine >= threshold) == tpr
        assert np.mean(impostor >= threshold) <= fpr + 1e-9
        if (rejected := impostor[impostor < threshold].max()) > -np.inf:
            assert np.mean(impostor >= rejected) > fpr


def test_weights_act_as_repeated_scores():
    scores, weights, fprs = np.arange(4.0), np.array([5, 3, 1, 1]), np.linspace(0, 1, 21)
    expected = find_thresholds(fprs, scores, scores.repeat(weights))
    np.testing.assert_array_equal(find_thresholds(fprs, scores, scores, weights), expected)


@pytest.mark.parametrize("has_folds", [False, True])
def test_score_file_has_every_pair(encoded, tmp_path, has_folds):
    first = np.arange(20) * 4
    second, is_genuine = np.where(first % 8, first + 2, first + 5), first % 8 > 0
    listed = {"first": KEYS[first], "second": KEYS[second], "same": is_genuine}
    pairs = pa.table(listed | {"fold": first // 8 + 1}) if has_folds else None
    protocol = VerificationProtocol.build(LABELS, pairs, SETTINGS)
    write_scores(file := tmp_path / "s.parquet", protocol, encoded, encoded, GROUPS, {})
    rows = pq.read_table(file).to_pylist()
    roc_pairs = [frozenset((row["first"], row["second"])) for row in rows if row["fold"] is None]
    assert len(roc_pairs) == len(set(roc_pairs)) == (190 if has_folds else 3160)
    assert len(rows) - len(roc_pairs) == 20 * has_folds
    for row in rows:
        first, second = (int(row[side].partition("/")[2]) for side in ("first", "second"))
        assert row["score"] == score_pair(encoded["dgr"], first, second)
        assert row["backbone_score"] == score_pair(encoded["backbone"], first, second)
        assert row["same"] == (row["first_identity"] == row["second_identity"])
        assert row["second_group"] == ["a", "b", None][GROUPS.indices[second]]
    assert is_score_file(file)
    pq.write_table(pa.table({"score": [1]}), file)
    assert not is_score_file(file)
