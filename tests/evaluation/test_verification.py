import itertools

import numpy as np
import pyarrow as pa
import pytest

import factories
from veilmatch.evaluation import scoring
from veilmatch.evaluation.occlusion import CLEAN, Occlusion
from veilmatch.evaluation.settings import EvaluateSettings
from veilmatch.evaluation.verification import VerificationProtocol, evaluate_verification
from veilmatch.matching.thresholds import ThresholdTable
from veilmatch.method import TorchBackend
from veilmatch.training.model_specs import build_method

SETTINGS = EvaluateSettings(resamples=20)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return factories.create_store(tmp_path_factory.mktemp("crops"), 14, unusable={1, 30})


@pytest.fixture(scope="module")
def protocol(store):
    return VerificationProtocol.build(store, None, SETTINGS)


@pytest.fixture(scope="module")
def encoded(store, encoder):
    """The references and the probes, by method."""
    backbone = build_method(factories.create_design({"enabled": False}), factories.CROP_SPEC)
    encoders = {"dgr": encoder, "backbone": TorchBackend(backbone, factories.CPU)}
    return [
        scoring.encode_crops(encoders, store, np.arange(len(store)), factories.CROP_SPEC, occlusion)
        for occlusion in (CLEAN, Occlusion("occluded", 0.5))
    ]


@pytest.fixture(scope="module")
def expected(store, protocol, encoded):
    """The (score, subject, subject) rows of the genuine and the impostor pairs, from a loop."""
    references, probes = (side["dgr"] for side in encoded)
    rows = np.arange(len(store))
    scores = probes.scorer.score(probes[rows], references[rows])
    pairs = {True: [], False: []}
    for probe_index, reference_index in itertools.product(rows, repeat=2):
        if reference_index < probe_index:
            first, second = protocol.impostor_rows[[reference_index, probe_index]]
            score = float(scores[second, first]) if store.usable[[first, second]].all() else -np.inf
            pairs[first // 4 == second // 4].append((score, first // 4, second // 4))
    return np.array(pairs[True]), np.array(pairs[False])


def build_table(thresholds, far=0.01):
    return ThresholdTable(
        rates=(0.005, 0.5), thresholds=thresholds, far=far, fpir=0.1, people=9, impostor_pairs=2000
    )


def test_scores_match_loop_and_include_failures(protocol, encoded, expected, monkeypatch):
    monkeypatch.setattr(scoring, "ROW_BLOCK_SIZE", 9)
    actual = protocol.compare(*(side["dgr"] for side in encoded)).labeled_scores
    genuine, impostor = expected
    assert np.isinf(actual.genuine).sum() == 6
    np.testing.assert_allclose(actual.genuine, genuine[:, 0], atol=1e-5)
    np.testing.assert_allclose(actual.impostor, impostor[:, 0], atol=1e-5)
    np.testing.assert_array_equal(actual.genuine_subjects, genuine[:, 1])
    np.testing.assert_array_equal(actual.impostor_subjects, impostor[:, 1:])


def test_listed_genuine_pairs_define_impostor_rows(store):
    pairs = pa.table(
        {
            "first": ["p002/0", "p003/1", "p004/0"],
            "second": ["p002/3", "p003/2", "p005/0"],
            "same": [True, True, False],
            "fold": [1, 1, 1],
        }
    )
    protocol = VerificationProtocol.build(store, pairs, SETTINGS)
    assert protocol.genuine_pairs.tolist() == [[8, 11], [13, 14]]
    assert sorted(protocol.impostor_rows) == [8, 11, 13, 14]


def test_unsupported_rates_are_null_with_reason(protocol, encoded, expected):
    metrics = evaluate_verification(protocol, *encoded, build_table((0.4, 0.4)), SETTINGS).metrics
    fmr = np.mean(expected[1][:, 0] >= 0.4, where=np.isfinite(expected[1][:, 0]))
    assert metrics["false_accept_rate"] == {"0.01": fmr, "0.001": None, "0.0001": None}
    assert list(metrics["reasons"]) == ["0.001", "0.0001"]
    assert metrics["backbone"]["tpr_at_fpr"]["0.001"] is None
    assert "1,456" in metrics["backbone"]["reasons"]["0.001"]
    assert metrics["failed_photos"] == 2


@pytest.mark.parametrize(("far", "is_measurable"), [(0.05, True), (0.006, False)])
def test_default_threshold_matches_loop(protocol, encoded, expected, far, is_measurable):
    genuine, impostor = (pairs[:, 0] for pairs in expected)
    table = build_table(np.quantile(impostor, [0.99, 0.5]).tolist(), far)
    threshold = table.get_pair_threshold().score
    fmr = sum(score >= threshold for score in impostor) / np.isfinite(impostor).sum()
    fnmr = sum(score < threshold for score in genuine) / len(genuine)
    assert 0 < fmr < 1
    assert 0 < fnmr < 1
    metrics = evaluate_verification(protocol, *encoded, table, SETTINGS).metrics
    assert metrics["default_threshold"] == {
        "far": far,
        "threshold": threshold,
        "false_accept_rate": fmr if is_measurable else None,
        "false_reject_rate": fnmr,
    }


def test_unsupported_default_threshold_is_null(protocol, encoded):
    table = build_table((0.4, 0.4), far=0.001)
    metrics = evaluate_verification(protocol, *encoded, table, SETTINGS).metrics
    assert metrics["default_threshold"] is None
