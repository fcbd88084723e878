"""1:N identification of real faces with the graph scorer."""

import itertools

import pytest

from recognizer_fixtures import (
    FIXED_BOX,
    HIGH_FPIR,
    LOW_QUALITY_IMAGE,
    LOWER_HALF,
    UPPER_HALF,
    add_unchecked_references,
    brighten_image,
    occlude_rows,
)
from veilmatch import Gallery, GalleryError, UnsupportedRate


def test_score_is_that_of_best_reference(recognizer, gallery, lfw_path):
    probes = [lfw_path("Hugo_Chavez", 4), lfw_path("Tom_Ridge", 5), lfw_path("Tiger_Woods", 1)]
    results = recognizer.identify(gallery, probes, fpir=HIGH_FPIR)
    assert [(each.status, each.name, bool(each)) for each in results] == [
        ("known", "Hugo_Chavez", True),
        ("known", "Tom_Ridge", True),
        ("unknown", None, False),
    ]
    scores = [recognizer.verify(probes[1], lfw_path("Tom_Ridge", n)).score for n in (1, 2, 3)]
    assert results[1].score == pytest.approx(max(scores), abs=1e-3)
    assert results[1].threshold == recognizer.calibration.get_search_threshold(15, HIGH_FPIR).score


@pytest.mark.parametrize("method", ["identify", "iter_identify"])
def test_results_have_no_truth_value(recognizer, gallery, lfw_path, method):
    search = getattr(recognizer, method)
    impostor_results = search(gallery, lfw_path("Tiger_Woods", 1))
    with pytest.raises(TypeError, match=r"any\(results\)"):
        bool(impostor_results)
    assert not any(impostor_results)
    assert any(search(gallery, lfw_path("Tom_Ridge", 1)))


def test_each_face_gets_a_result(recognizer, gallery, two_faces):
    left, right = recognizer.identify(gallery, two_faces)
    assert [(r.face, r.name) for r in (left, right)] == [(1, "Tom_Ridge"), (2, "Hugo_Chavez")]
    assert left.box[2] < 250 < right.box[0]


def test_iterator_is_consumed_one_batch_at_a_time(recognizer, gallery):
    counter = itertools.count()
    assert next(recognizer.iter_identify(gallery, (b"invalid" for _ in counter))).status == "failed"
    assert next(counter) <= 16


def test_search_sees_changes_of_other_writers(recognizer, gallery, lfw_path):
    probe = brighten_image(lfw_path("Tom_Ridge", 1))
    [before] = recognizer.identify(gallery, probe, fpir=HIGH_FPIR)
    Gallery(gallery.path).forget("Tom_Ridge")
    [after] = recognizer.identify(gallery, probe, fpir=HIGH_FPIR)
    assert (before.name, after.name) == ("Tom_Ridge", None)
    assert after.threshold < before.threshold  # fewer references give fewer false positives
    for subject in gallery.people():
        gallery.forget(subject.name)
    with pytest.raises(GalleryError, match="is empty"):
        recognizer.identify(gallery, probe)


def test_unsupported_rate_names_a_supported_one(recognizer, gallery, lfw_path):
    with pytest.raises(UnsupportedRate) as error:
        recognizer.identify(gallery, lfw_path("Tom_Ridge", 4), fpir=1e-6)
    [result] = recognizer.identify(gallery, lfw_path("Tom_Ridge", 4), fpir=error.value.lowest)
    assert result.fpir == error.value.lowest


def test_default_fpir_never_rises_with_gallery_size(recognizer, gallery, lfw_path):
    probe, template = lfw_path("Tom_Ridge", 1), recognizer.embed(lfw_path("Tiger_Woods", 1))
    [small] = recognizer.identify(gallery, probe)
    add_unchecked_references(recognizer, gallery, "Ada", template[[0] * 45])
    [medium] = recognizer.identify(gallery, probe)
    assert small.fpir == medium.fpir == recognizer.calibration.fpir
    assert medium.threshold > small.threshold
    add_unchecked_references(recognizer, gallery, "Eve", template[[0] * 140])
    with pytest.raises(UnsupportedRate, match=r"200 references.*--fpir") as error:
        recognizer.identify(gallery, probe)
    [large] = recognizer.identify(gallery, probe, fpir=error.value.lowest)
    assert (large.name, large.fpir > small.fpir) == ("Tom_Ridge", True)


def test_mostly_occluded_probe_fails(fixed_box_recognizer, gallery, lfw_path):
    image = lfw_path("Tom_Ridge", 1)
    probes = [occlude_rows(image, slice(90, None)), image]
    results = fixed_box_recognizer.identify(gallery, probes, fpir=0.1)
    assert [(r.status, r.code) for r in results] == [("failed", "hidden"), ("known", None)]
    assert (results[0].face, results[0].box) == (1, FIXED_BOX)


@pytest.mark.parametrize("other_subjects", [[], ["Laura_Bush"]])
def test_probe_without_overlap_with_mate_fails(
    fixed_box_recognizer, lfw_path, tmp_path, other_subjects
):
    recognizer, file, image = fixed_box_recognizer, tmp_path / "a.gallery", lfw_path("Tom_Ridge", 1)
    assert recognizer.enroll(file, occlude_rows(image, LOWER_HALF), "Tom")[0].status == "added"
    for name in other_subjects:
        recognizer.enroll(file, lfw_path(name, 1), name)
    probes = [occlude_rows(image, UPPER_HALF), lfw_path("Tiger_Woods", 1)]
    mate, impostor = recognizer.identify(file, probes)
    assert (mate.status, mate.code, mate.score) == ("failed", "hidden", None)
    assert impostor.status == "unknown"


@pytest.mark.parametrize("has_valid_reference", [False, True])
def test_rejected_comparison_with_stored_mate_fails(
    recognizer, gallery, shared_data, lfw_path, has_valid_reference
):
    image = shared_data / LOW_QUALITY_IMAGE
    add_unchecked_references(recognizer, gallery, "Gary", recognizer.embed(image))
    if has_valid_reference:  # one that does not match the probe
        recognizer.enroll(gallery, lfw_path("Laura_Bush", 4), "Gary")
    probes = [image, lfw_path("Tiger_Woods", 1), lfw_path("Tom_Ridge", 1)]
    results = recognizer.identify(gallery, probes)
    assert [each.status for each in results] == ["failed", "unknown", "known"]
    assert "the quality is 0." in results[0].reason
