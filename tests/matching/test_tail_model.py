import numpy as np
import pytest

from veilmatch.errors import UnsupportedRate
from veilmatch.matching.thresholds import ThresholdTable, estimate_thresholds


def build_table(scores):
    rates = np.geomspace(10 / len(scores), 0.5, 100).tolist()
    thresholds = estimate_thresholds(scores, rates)
    return ThresholdTable(
        rates=rates,
        thresholds=thresholds,
        far=1e-3,
        fpir=0.01,
        people=9,
        impostor_pairs=len(scores),
    )


def test_extrapolated_threshold_holds_for_an_exponential_tail_despite_mislabeled_pairs():
    scores = np.random.default_rng(0).exponential(size=2_000_000)
    scores[:15] = 100
    threshold = build_table(scores).get_search_threshold(30_000).score
    assert 0.003 < 30_000 * np.exp(-threshold) <= 0.01


@pytest.mark.parametrize(("pair_count", "max_references"), [(100_000, 100), (500_000, 50_251)])
def test_only_a_large_calibration_is_extrapolated(pair_count, max_references):
    table = build_table(np.random.default_rng(0).normal(size=pair_count))
    assert table.count_max_references() == max_references
    with pytest.raises(UnsupportedRate):
        table.get_search_threshold(2 * max_references)
