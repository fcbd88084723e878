"""Enrollment of real faces."""

import logging
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageFilter

from recognizer_fixtures import LOW_QUALITY_IMAGE, brighten_image, occlude_rows
from veilmatch import DataError, Gallery, Recognizer, SettingsError
from veilmatch.inference import enrollment


def test_two_subjects_enroll_from_one_image(recognizer, two_faces, tmp_path):
    file = tmp_path / "new.gallery"
    assert recognizer.enroll(file, two_faces, "Tom")[0].code == "several"
    assert not file.exists()
    for number, name in enumerate(["Tom", "Hugo"], 1):
        [result] = recognizer.enroll(file, two_faces, name, face=number)
        assert (result.status, result.resembles) == ("added", None)
    with pytest.raises(SettingsError):
        recognizer.enroll(file, two_faces, "Both", face="all")


def test_duplicates_and_matches_with_other_subjects_are_reported(recognizer, gallery, lfw_path):
    file = lfw_path("Tom_Ridge", 1)
    results = recognizer.enroll(gallery, [file.read_bytes(), Image.open(file)], "Tom_Ridge")
    assert [(each.status, each.resembles) for each in results] == [("duplicate", None)] * 2
    images = [file, brighten_image(file), lfw_path("Tiger_Woods", 1)]
    assert [(r.status, r.resembles) for r in recognizer.enroll(gallery, images, "Eve")] == [
        ("duplicate", "Tom_Ridge"),
        ("failed", "Tom_Ridge"),
        ("added", None),
    ]
    assert sum(subject.photos for subject in gallery.people()) == 16


def test_directory_is_committed_by_subject(recognizer, lfw_path, tmp_path, monkeypatch, caplog):
    directory, file = tmp_path / "subjects", tmp_path / "new.gallery"
    for name in ("Ada", "Twin"):
        (directory / name).mkdir(parents=True)
    shutil.copyfile(lfw_path("Laura_Bush", 1), directory / "Ada/1.jpg")
    (directory / "Ada/2.jpg").write_bytes(b"truncated")
    shutil.copyfile(lfw_path("Laura_Bush", 2), directory / "Ada/3.jpg")
    brighten_image(lfw_path("Laura_Bush", 1)).save(directory / "Twin/1.png")
    shutil.copyfile(lfw_path("Tom_Ridge", 1), directory / "unlabeled.jpg")
    (directory / "Thumbs.db").touch()
    monkeypatch.setattr(enrollment, "COMMIT_BATCH_SIZE", 2)
    with caplog.at_level(logging.INFO):
        results = recognizer.iter_enroll(file, directory)
        assert "is not in a subject's subdirectory" in next(results).reason
    assert caplog.messages == ["Skipped 1 file."]
    assert [(subject.name, subject.photos) for subject in Gallery(file).people()] == [("Ada", 2)]
    assert [(each.name, each.status, each.resembles) for each in results] == [
        ("Ada", "added", None),
        ("Ada", "failed", None),
        ("Ada", "added", None),
        ("Twin", "failed", "Ada"),
    ]


def test_ambiguous_subject_raises(recognizer, subjects_directory, tmp_path):
    shutil.copytree(subjects_directory, tmp_path / "unpacked" / "subjects")
    for images, message in [
        (subjects_directory / "Tom_Ridge" / "1.jpg", "--name"),
        (subjects_directory / "Tom_Ridge", "has no subject subdirectories"),
        (tmp_path / "unpacked", "one subject or a directory of subjects"),
        (tmp_path / "missing", "no such file or directory"),
    ]:
        with pytest.raises(DataError, match=message):
            recognizer.enroll(tmp_path / "new.gallery", images)


def assert_not_enrolled(recognizer, image, file, cause):
    [result] = recognizer.enroll(file, image, "Ada")
    expected_code = "hidden" if "visible fraction" in cause else "low_quality"
    assert (result.status, result.code) == ("failed", expected_code)
    assert cause in result.reason
    assert not file.exists()


def test_low_quality_masked_face_does_not_enroll(recognizer, shared_data, tmp_path):
    image = shared_data / LOW_QUALITY_IMAGE
    assert_not_enrolled(recognizer, image, tmp_path / "new.gallery", "its quality is 0.")


def test_masked_face_matches_itself_if_it_enrolls(recognizer, gallery, shared_data):
    image = shared_data / "mfr2/CharlieBaker/CharlieBaker_0006.png"  # near the quality limit
    [enrolled] = recognizer.enroll(gallery, image, "Charlie")
    [found] = recognizer.identify(gallery, image)
    assert enrolled.status == "failed" or found.name == "Charlie"


def test_blurred_or_occluded_face_does_not_enroll(fixed_box_recognizer, lfw_path, tmp_path):
    file = lfw_path("Tom_Ridge", 1)
    for image, cause in [
        (Image.open(file).filter(ImageFilter.GaussianBlur(8)), "its quality is 0."),
        (occlude_rows(file, slice(90, None)), "the visible fraction"),
    ]:
        assert_not_enrolled(fixed_box_recognizer, image, tmp_path / "new.gallery", cause)


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("visible", 0.35, "the mutually visible fraction is 0.12"),
        ("cohort_stats", (2.0, 0.1), "its score against itself"),
    ],
)
def test_template_that_cannot_match_itself_does_not_enroll(
    recognizer, lfw_path, tmp_path, field, value, cause
):
    class ModifiedEncoder:
        batch_size = 1

        def encode(self, crops):
            template = recognizer.encoder.encode(crops)
            return replace(template, **{field: np.full_like(getattr(template, field), value)})

    modified = Recognizer(recognizer.model, ModifiedEncoder())
    assert_not_enrolled(modified, lfw_path("Tom_Ridge", 1), tmp_path / "new.gallery", cause)
