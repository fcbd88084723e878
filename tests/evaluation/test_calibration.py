import numpy as np
import pytest

import factories
from veilmatch.errors import DataError, UnsupportedRate
from veilmatch.evaluation.calibration import (
    describe_loosened_defaults,
    encode_calibration_set,
    fit_calibration,
)
from veilmatch.evaluation.occlusion import Occlusion
from veilmatch.evaluation.scoring import encode_crops, score_impostors
from veilmatch.evaluation.settings import CalibrateSettings
from veilmatch.matching.thresholds import ThresholdTable, estimate_thresholds
from veilmatch.preprocess.modality import get_modality


def calibrate(encoder, store, crop_spec, settings):
    rows = np.arange(len(store))
    encoded = encode_calibration_set(encoder, store, rows, crop_spec)
    return fit_calibration(encoded, store, rows, crop_spec, settings)


def build_uniform_table(pair_count):
    """For scores that are uniform in [0, 1], a threshold t has an FMR of 1 − t."""
    rates = np.geomspace(10 / pair_count, 0.5, 100).tolist()
    thresholds = estimate_thresholds(np.random.default_rng(0).random(pair_count), rates)
    return ThresholdTable(
        rates=rates,
        thresholds=thresholds,
        far=0.001,
        fpir=0.01,
        people=9,
        impostor_pairs=pair_count,
    )


def test_thresholds_hold_with_90_percent_confidence_and_are_tight():
    rng = np.random.default_rng(0)
    observed = np.array([1 - estimate_thresholds(rng.random(2000), [0.01])[0] for _ in range(500)])
    assert np.mean(observed <= 0.01) >= 0.87
    assert observed.mean() > 0.006


@pytest.mark.parametrize("reference_count", [1, 5, 100])
def test_fpir_holds_at_any_gallery_size(reference_count):
    threshold = build_uniform_table(499_000).get_search_threshold(reference_count, 0.01)
    assert 0.005 < 1 - threshold.score**reference_count <= 0.0105


def test_unsupported_rate_error_names_supported_rate():
    table = build_uniform_table(3000)
    for get_threshold, min_rate in (
        (table.get_pair_threshold, 0.0034),
        (lambda rate: table.get_search_threshold(10, rate), 0.033),
    ):
        for rate in (0.001, None):
            with pytest.raises(UnsupportedRate, match="lowest") as error:
                get_threshold(rate)
            assert get_threshold(error.value.lowest).rate == min_rate


def test_search_threshold_raises_above_max_default_fpir():
    table = build_uniform_table(3000).with_supported_defaults()
    with pytest.raises(UnsupportedRate, match="100 references"):
        table.get_search_threshold(100)
    assert table.get_search_threshold(100, 0.3).rate == 0.3


@pytest.mark.parametrize("rate", [0, -0.1, 1, 5, float("nan")])
def test_invalid_rate_raises(rate):
    with pytest.raises(UnsupportedRate, match="fraction"):
        build_uniform_table(3000).get_pair_threshold(rate)


def test_thresholds_hold_for_other_identities_in_every_condition(encoder, tmp_path):
    store, other = (
        factories.create_store(tmp_path / str(seed), 150, 1, seed=seed) for seed in (1, 2)
    )
    table, _ = calibrate(encoder, store, factories.CROP_SPEC, CalibrateSettings())
    rows, observed = np.arange(150), []
    for condition in get_modality(factories.CROP_SPEC).calibration_conditions:
        sides = [
            encode_crops({"": encoder}, other, rows, factories.CROP_SPEC, Occlusion(*spec))[""]
            for spec in condition
        ]
        scores = score_impostors(*sides, other, rows)
        observed.append(np.mean(scores >= table.get_pair_threshold(0.01).score))
    assert 0.003 < max(observed) < 0.02


# With n identities of one image, the lowest FMR is f = 10 / C(n, 2), and the lowest FPIR for 60
# references is 1 − (1 − f)^60. Both are rounded up to two digits.
@pytest.mark.parametrize(
    ("identity_count", "requested", "expected", "warning_prefixes"),
    [
        (150, (0.001, 0.06), (0.001, 0.06), []),
        (150, (0.001, 0.01), (0.001, 0.053), ["calibrate.fpir is 0.01,"]),
        (150, (0.0001, 0.2), (0.0009, 0.2), ["calibrate.far is 0.0001,"]),
        (40, (0.02, 0.01), (0.02, 0.1), ["calibrate.fpir", "The model's calibration data"]),
        (40, (0.02, 0.2), (0.02, 0.2), ["The model's calibration data"]),
        (10, (0.001, 0.01), (0.1, 0.1), ["calibrate.far", "calibrate.fpir", "The model's"]),
    ],
)
def test_default_rates_support_60_references_up_to_cap(
    encoder, tmp_path, identity_count, requested, expected, warning_prefixes
):
    store = factories.create_store(tmp_path, identity_count, 1, shard_size=150)
    settings = CalibrateSettings(far=requested[0], fpir=requested[1])
    table, _ = calibrate(encoder, store, factories.CROP_SPEC, settings)
    assert (table.far, table.fpir) == expected
    warnings = describe_loosened_defaults(table, settings)
    assert all(map(str.startswith, warnings, warning_prefixes, strict=True))
    if identity_count == 150:
        assert table.get_search_threshold(60).rate == table.fpir
    else:
        assert "60 references" in warnings[-1]


def test_too_few_images_raise(encoder, tmp_path):
    with pytest.raises(DataError, match="6 usable images of 6 identities"):
        calibrate(
            encoder,
            factories.create_store(tmp_path, 6, 1),
            factories.CROP_SPEC,
            CalibrateSettings(),
        )
