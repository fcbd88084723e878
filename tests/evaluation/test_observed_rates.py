import numpy as np
import pytest
from scipy.stats import norm

from veilmatch.evaluation.observed_rates import FmrCounter, FpirCounter
from veilmatch.evaluation.settings import EvaluateSettings
from veilmatch.matching.thresholds import ThresholdTable

RATES = np.geomspace(2e-5, 0.5, 100)
EXACT_TABLE = ThresholdTable(
    rates=RATES.tolist(), thresholds=norm.isf(RATES).tolist(), far=0.001, fpir=0.01, people=1,
    impostor_pairs=1,
)  # fmt: skip
IDENTITY_GROUPS = list(np.arange(1500).reshape(-1, 3))


def measure_fmr(impostor, rate, calibration):
    counter = FmrCounter([rate], calibration)
    for block in np.array_split(impostor, 3):
        counter.add(block)
    return counter.compute_metrics(rate)


def measure_fpir(scores, groups, size, calibration, settings):
    counter = FpirCounter(groups, size, calibration, settings)
    for block in np.array_split(np.arange(len(scores)), 3):
        counter.add(scores[block], block)
    return counter.compute_metrics()


@pytest.fixture(scope="module")
def scores():
    """Impostor scores are standard normal, and genuine scores are far higher."""
    values = np.random.default_rng(0).standard_normal((1500, 1500), np.float32)
    return values + 10 * np.kron(np.eye(500), np.ones((3, 3)))


@pytest.mark.parametrize("size", [5, 20, 200])
def test_observed_fpir_matches_target_and_detects_low_thresholds(scores, size):
    metrics = measure_fpir(scores, IDENTITY_GROUPS, size, EXACT_TABLE, EvaluateSettings())
    assert metrics == pytest.approx({"stated": 0.01, "realised": 0.01, "failed": 0}, rel=0.25)
    assert (
        measure_fpir(scores + 0.5, IDENTITY_GROUPS, size, EXACT_TABLE, EvaluateSettings())[
            "realised"
        ]
        > 0.03
    )


def test_observed_fmr_matches_target(scores):
    assert measure_fmr(scores[scores < 5], 0.01, EXACT_TABLE)["realised"] == pytest.approx(
        0.01, rel=0.05
    )


def test_unsupported_rates_are_null_with_reason(scores):
    assert (
        "600 test identities"
        in measure_fpir(scores, IDENTITY_GROUPS, 300, EXACT_TABLE, EvaluateSettings())["reason"]
    )
    assert "needs 10,000 impostor pairs" in measure_fmr(scores[0], 0.001, EXACT_TABLE)["reason"]
    assert "too small" in measure_fmr(scores.ravel(), 1e-5, EXACT_TABLE)["reason"]
