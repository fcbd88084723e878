import statistics

import numpy as np
import pytest
from scipy.optimize import brentq
from sklearn.metrics import roc_auc_score, roc_curve

from veilmatch.errors import DataError
from veilmatch.evaluation import bootstrap
from veilmatch.evaluation.accuracy import cross_validate_accuracy
from veilmatch.evaluation.bootstrap import LabeledScores, bootstrap_rates, compute_interval
from veilmatch.evaluation.roc import Roc, is_rate_measurable


def generate_scores(seed, decimals=6, dtype=np.float64):
    rng = np.random.default_rng(seed)
    genuine, impostor = rng.normal(1.5, 1, rng.integers(5, 80)), rng.normal(0, 1, 300)
    return genuine.round(decimals).astype(dtype), impostor.round(decimals).astype(dtype)


def find_threshold(impostor, fpr):
    """Return the lowest threshold with a false-positive rate of at most `fpr`."""
    descending = np.append(np.sort(impostor)[::-1], impostor.dtype.type(-np.inf))
    return np.nextafter(descending[int(fpr * len(impostor) + 1e-9)], np.inf)


@pytest.mark.parametrize("decimals", [0, 1, 6])
def test_eer_auc_and_tpr_match_scikit_learn(decimals):
    for seed in range(10):
        genuine, impostor = generate_scores(seed, decimals)
        labels = np.r_[np.ones(len(genuine)), np.zeros(len(impostor))]
        fpr, tpr, _ = roc_curve(labels, np.r_[genuine, impostor], drop_intermediate=False)
        roc = Roc.from_scores(genuine=genuine, impostor=impostor)
        assert roc.auc == pytest.approx(roc_auc_score(labels, np.r_[genuine, impostor]))
        eer = brentq(lambda x, fpr=fpr, tpr=tpr: 1 - x - np.interp(x, fpr, tpr), 0, 1)
        assert roc.eer == pytest.approx(eer, abs=1e-9)
        for rate in (0, 0.01, 0.29, 1):
            assert roc.get_tpr(rate) == pytest.approx(tpr[fpr <= rate].max())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("decimals", [1, 6])
@pytest.mark.parametrize("rate", [0, 0.001, 0.01, 0.29])
def test_tpr_matches_lowest_threshold_within_fpr(dtype, decimals, rate):
    genuine, impostor = generate_scores(0, decimals, dtype)
    roc = Roc.from_scores(genuine=genuine, impostor=impostor)
    threshold = find_threshold(impostor, rate)
    assert np.mean(impostor >= threshold) <= rate
    assert np.mean(impostor >= np.nextafter(dtype(threshold), dtype(-np.inf))) > rate
    assert np.mean(genuine >= threshold) == roc.get_tpr(rate)


def test_failed_comparisons_are_counted_and_never_accepted():
    roc = Roc.from_scores(genuine=[3, 2, 1, -np.inf], impostor=[0, -np.inf])
    assert (roc.get_tpr(0), roc.get_tpr(1), roc.eer, roc.auc) == (0.75, 0.75, 0.25, 0.75)
    all_failed = Roc.from_scores(genuine=[-np.inf], impostor=[-np.inf])
    assert (all_failed.eer, all_failed.auc, all_failed.get_tpr(1)) == (1, 0, 0)


def test_sampled_curve_is_log_spaced_and_on_roc():
    genuine, impostor = generate_scores(1)
    roc = Roc.from_scores(genuine=genuine, impostor=impostor)
    fpr, tpr = roc.sample_curve(20)
    np.testing.assert_allclose(np.log(fpr), np.linspace(-np.log(300), 0, 20), atol=1e-12)
    assert tpr.tolist() == [np.mean(genuine >= find_threshold(impostor, rate)) for rate in fpr]


def test_missing_or_nan_scores_raise():
    with pytest.raises(DataError, match="no genuine"):
        Roc.from_scores(genuine=[], impostor=[0.1])
    with pytest.raises(ValueError, match="impostor scores contain NaN"):
        Roc.from_scores(genuine=[1.0], impostor=[np.nan])


@pytest.mark.parametrize(("rate", "min_count"), [(0.01, 1000), (1e-4, 100_000), (1e-6, 10**7)])
def test_measurable_rate_needs_ten_expected_errors(rate, min_count):
    assert is_rate_measurable(rate, min_count)
    assert not is_rate_measurable(rate, min_count - 1)


def test_cross_validated_accuracy_matches_loop():
    rng = np.random.default_rng(0)
    same, folds = rng.random(200) < 0.5, np.arange(200) % 10
    values = rng.normal(2 * same, 1)
    values[:6] = -np.inf
    expected = []
    for fold in range(10):
        train, test = folds != fold, folds == fold
        thresholds = sorted(value for value in values[train] if value > -np.inf)
        correct_counts = [np.sum((values[train] >= level) == same[train]) for level in thresholds]
        best = correct_counts.index(max(correct_counts))
        threshold = (thresholds[best - 1] + thresholds[best]) / 2
        expected.append(np.mean((values[test] >= threshold) == same[test]))
    assert cross_validate_accuracy(values, same, folds) == pytest.approx(
        (statistics.mean(expected), statistics.stdev(expected))
    )


def generate_labeled_scores(subject_count, impostor_count, decimals=6):
    rng = np.random.default_rng(0)
    subjects = np.arange(subject_count).repeat(5)
    first = rng.integers(subject_count, size=impostor_count)
    second = (first + rng.integers(1, subject_count, size=impostor_count)) % subject_count
    return LabeledScores(
        genuine=rng.normal(rng.normal(2, 1, subject_count)[subjects], 0.3).round(decimals),
        genuine_subjects=subjects,
        impostor=rng.normal(size=impostor_count).round(decimals),
        impostor_subjects=np.column_stack([first, second]),
        subject_count=subject_count,
    )


def test_bootstrap_matches_explicit_resampling():
    data = generate_labeled_scores(12, 500, decimals=1)
    data.genuine[:3] = data.impostor[:7] = -np.inf
    replicates = bootstrap_rates(data, [0.1, 0.01], resample_count=5, seed=3)
    rng = np.random.default_rng(3)
    for index in range(5):
        resample = rng.integers(12, size=12)
        genuine = [data.genuine[data.genuine_subjects == one] for one in resample]
        impostor = [
            data.impostor[(data.impostor_subjects == (one, other)).all(1)]
            for one in resample
            for other in resample
        ]
        roc = Roc.from_scores(genuine=np.concatenate(genuine), impostor=np.concatenate(impostor))
        assert {key: values[index] for key, values in replicates.items()} == pytest.approx(
            {"eer": roc.eer, "0.1": roc.get_tpr(0.1), "0.01": roc.get_tpr(0.01)}
        )


def test_subsampling_error_is_far_below_bootstrap_variation(monkeypatch):
    data = generate_labeled_scores(100, 50_003)
    exact = bootstrap_rates(data, [0.01], resample_count=40)
    monkeypatch.setattr(bootstrap, "TOP_IMPOSTOR_COUNT", 5000)
    subsampled = bootstrap_rates(data, [0.01], resample_count=40)
    for key in exact:
        assert 0 < np.abs(subsampled[key] - exact[key]).mean() < exact[key].std() / 5
    low, high = compute_interval(subsampled["eer"])
    assert low < Roc.from_scores(genuine=data.genuine, impostor=data.impostor).eer < high


def test_interval_ignores_resamples_of_one_subject():
    eers = bootstrap_rates(generate_labeled_scores(2, 20), [], resample_count=20)["eer"]
    assert np.isnan(eers).any()
    assert np.isfinite(compute_interval(eers)).all()
