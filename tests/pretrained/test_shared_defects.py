"""The default model's rates when both images have the same defect, on LFW's test subjects."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.stated_rates import FRAMES, encode_images, list_test_images
from veilmatch import LowQuality, Recognizer
from veilmatch.artifacts.catalog import PARAMETERS_DIRECTORY
from veilmatch.data.selection import sample_images
from veilmatch.evaluation.condition_rates import apply_condition, list_conditions, measure_condition
from veilmatch.gallery import index, search
from veilmatch.matching import quality_model
from veilmatch.preprocess.decode import read_photo


@pytest.fixture(scope="module")
def default(pretrained_model):
    return Recognizer.load(pretrained_model, "cpu")


@pytest.fixture(scope="module")
def conditions(default, lfw_path):
    return list_conditions(default.model.crop_spec, read_photo(lfw_path("Tom_Hanks", 1)).pixels)


@pytest.fixture(scope="module")
def sample(shared_data):
    files, identities = list_test_images(shared_data, "face")
    rows = sample_images(identities, np.arange(len(files)), total=30, per_identity=2, min_images=2)
    return files[rows], identities[rows]


@pytest.fixture(scope="module")
def printed(default, conditions, sample):
    return encode_images(default, sample[0], condition=conditions["face_print_mask"])


@pytest.fixture
def degrade(conditions, lfw_path):
    def apply(name, subject, number=1):
        pixels = read_photo(lfw_path(subject, number)).pixels
        return apply_condition(conditions[name], pixels, FRAMES["face"], subject)

    return apply


def test_impostors_with_one_printed_mask_are_rejected(default, printed, sample):
    labels = sample[1]
    cosines = printed.score(printed, default.model.scorer.compute_normalized_scores)
    assert np.mean(cosines[labels[:, None] != labels] >= default.threshold(0.01).score) > 0.8
    metrics = measure_condition(default.model, printed, printed, labels)
    assert metrics["rates"]["0.01"]["fmr"] <= 0.02
    assert metrics["fpir"] <= 0.02


def test_blurred_genuine_pairs_are_accepted(default, conditions, sample):
    clean, blurred = (
        encode_images(default, sample[0], condition=conditions[name])
        for name in ("clean", "blur_3")
    )
    metrics = measure_condition(default.model, blurred, clean, sample[1])
    assert metrics["rates"]["0.001"]["genuine_accepted"] >= 0.6
    assert metrics["rates"]["0.001"]["genuine_accepted_one_clean"] >= 0.85
    assert not np.isinf(clean.score(clean, default.score)).any()


def test_scores_do_not_depend_on_order_batching_or_array_type(default, printed, monkeypatch):
    templates = printed.templates[:9]
    scores = default.score(templates, templates)
    np.testing.assert_allclose(scores, scores.T, atol=2e-3)
    expected = [
        [default.score(templates[i], templates[j]).item() for j in range(9)] for i in range(9)
    ]
    np.testing.assert_allclose(scores, expected, atol=2e-3)
    monkeypatch.setattr(quality_model, "IMAGE_BATCH_SIZE", 4)
    monkeypatch.setattr(quality_model, "PAIR_BATCH_SIZE", 5)
    tensors = templates.map(torch.tensor)
    np.testing.assert_allclose(default.model.scorer.score(tensors, tensors), scores, atol=2e-3)


def test_pruned_search_finds_the_exhaustive_best_match(default, printed, monkeypatch):
    monkeypatch.setattr(search, "MIN_PRUNED_REFERENCES", 1)
    monkeypatch.setattr(index, "INITIAL_CANDIDATE_COUNT", 2)
    probes, references = printed.templates[:8], printed.templates[8:]
    pruned = search.create_graph_search(references, default.model.scorer)
    assert pruned.index is not None
    expected = default.score(probes, references).max(1)
    np.testing.assert_allclose([match.score for match in pruned(probes)], expected, atol=2e-3)


def test_cartoons_fail_with_their_quality_and_do_not_enroll(default, degrade, tmp_path):
    first, second = (degrade("cartoon", subject) for subject in ("Tom_Ridge", "Tony_Blair"))
    with pytest.raises(LowQuality, match=r"quality is 0\.\d+, below the minimum") as error:
        default.verify(first, second)
    assert error.value.code == "low_quality"
    [result] = default.enroll(tmp_path / "new.gallery", first, "Tom")
    assert (result.status, result.code) == ("failed", "low_quality")
    assert result.quality < 0.3
    assert "Use a sharp, well-lit camera image" in result.reason


def test_results_carry_quality_and_visible_fraction(default, degrade, tmp_path):
    clean, masked = degrade("clean", "Tom_Ridge"), degrade("clean", "Tom_Ridge", 2).copy()
    masked[130:190, 80:170] = 150, 195, 225
    [enrolled] = default.enroll(gallery := tmp_path / "new.gallery", clean, "Tom")
    [identified] = default.identify(gallery, masked, face="central")
    assert min(enrolled.quality, enrolled.visible_fraction) > 0.85
    assert identified.name == "Tom"
    assert 0.3 < identified.visible_fraction < 0.75
    assert identified.quality < 0.85
    fields = default.verify(clean, masked, face="central").as_dict()
    assert fields["visible_fraction"] == identified.visible_fraction
    assert default.verify(clean, clean).score == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("scorer", ["graph", "siamese"])
def test_search_names_no_impostor_with_the_gallerys_defect(default, degrade, tmp_path, scorer):
    gallery = tmp_path / "new.gallery"
    for subject in ("Tom_Ridge", "Tony_Blair", "Gray_Davis"):
        images = [degrade("face_print_mask", subject, number) for number in (1, 2)]
        default.enroll(gallery, images, subject, face="central")
    probes = [degrade("face_print_mask", subject) for subject in ("Hugo_Chavez", "Laura_Bush")]
    assert not any(default.identify(gallery, probes, scorer=scorer, face="central"))


def test_uncertain_penalty_fails_with_its_value(default, printed):
    scorer, templates = default.model.scorer, printed.templates
    codes = scorer.compare(templates, templates).failure_codes_QG
    row, column = np.argwhere(codes == 5)[0]
    cause = scorer.describe_failure(5, templates[row], templates[column])
    assert cause.startswith("a defect in both images may explain 0.")
    plain = replace(scorer, gate=replace(scorer.gate, quality_model=None))
    assert plain.score(templates[row], templates[column]) > default.threshold().score


def test_shipped_parameters_are_small_and_have_their_own_terms():
    files = [file for file in PARAMETERS_DIRECTORY.rglob("*") if file.is_file()]
    assert sum(file.stat().st_size for file in files) < 5e6
    assert "non-commercial" in (PARAMETERS_DIRECTORY / "LICENSE").read_text()
