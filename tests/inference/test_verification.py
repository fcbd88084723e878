"""1:1 verification of real faces."""

import pytest

from recognizer_fixtures import LOWER_HALF, UPPER_HALF, occlude_rows
from veilmatch import NoSubjectFound, SeveralSubjects, TooLittleVisible


def test_verify_separates_subjects_and_reports_rate(recognizer, lfw_path):
    reference, mate = lfw_path("Tom_Ridge", 4), lfw_path("Tom_Ridge", 5)
    genuine = recognizer.verify(reference, mate, far=0.01)
    impostor = recognizer.verify(reference, lfw_path("Hugo_Chavez", 4))
    assert (genuine.same, bool(genuine), genuine.far) == (True, True, 0.01)
    assert (impostor.same, bool(impostor), impostor.far) == (False, False, 0.001)
    assert impostor.threshold > genuine.threshold == recognizer.threshold(0.01).score
    assert recognizer.verify(mate, reference).score == pytest.approx(genuine.score, abs=1e-4)


def test_explanation_truth_value_is_the_decision(recognizer, lfw_path):
    reference = lfw_path("Tom_Ridge", 4)
    assert recognizer.explain(reference, lfw_path("Tom_Ridge", 5), far=0.01)
    assert not recognizer.explain(reference, lfw_path("Hugo_Chavez", 4))


def test_mostly_occluded_face_raises(fixed_box_recognizer, lfw_path):
    image = lfw_path("Tom_Ridge", 1)
    for compare in (fixed_box_recognizer.verify, fixed_box_recognizer.explain):
        with pytest.raises(TooLittleVisible, match="<photo 2>: the visible fraction is"):
            compare(image, occlude_rows(image, slice(90, None)))


def test_pair_without_mutually_visible_region_raises(fixed_box_recognizer, lfw_path):
    images = [occlude_rows(lfw_path("Tom_Ridge", 1), rows) for rows in (LOWER_HALF, UPPER_HALF)]
    with pytest.raises(TooLittleVisible, match="with <photo 1>: the mutually visible fraction"):
        fixed_box_recognizer.verify(*images)


def test_several_faces_require_a_choice(recognizer, two_faces, lfw_path):
    portrait = lfw_path("Hugo_Chavez", 1)
    with pytest.raises(SeveralSubjects, match="<photo 2>"):
        recognizer.verify(portrait, two_faces)
    assert recognizer.verify(portrait, two_faces, face=2)
    assert not recognizer.verify(two_faces, two_faces, face=(1, 2))
    with pytest.raises(NoSubjectFound, match="no subject number 2"):
        recognizer.verify(portrait, portrait, face=2)
