"""Enrollment under another subject's name, with synthetic templates that score as cosines."""

from types import SimpleNamespace

import numpy as np
import pytest

from veilmatch import Gallery, Template
from veilmatch.gallery.store import ReferenceRecord
from veilmatch.inference import enrollment
from veilmatch.inference.enrollment import Candidate, enroll_candidates
from veilmatch.inference.model_gallery import ModelGallery
from veilmatch.inference.resemblance import compute_conflict_threshold
from veilmatch.matching.thresholds import ThresholdTable


def create_table(strictest=0.4, loosest=0.01, rate=1e-5):
    return ThresholdTable(
        rates=(rate, 0.5),
        thresholds=(strictest, loosest),
        far=0.001,
        fpir=0.01,
        people=9,
        impostor_pairs=9,
    )


def create_candidate(name, cosine, *, is_forced=False):
    """Its vector has that `cosine` with (1, 0), and its digest depends only on that."""
    fields = dict.fromkeys(
        Template.__match_args__[:6], np.float32([cosine, (1 - cosine**2) ** 0.5])
    )
    return Candidate("a.jpg", name, ReferenceRecord(name, str(cosine).encode(), fields), is_forced)


def enroll(gallery, *candidates):
    return [(each.status, each.resembles) for each in enroll_candidates(gallery, candidates)]


@pytest.fixture
def gallery(tmp_path):
    scorer = SimpleNamespace(
        score=lambda first, second: first.global_vector @ second.global_vector.T
    )
    model = SimpleNamespace(
        id="a", directory=tmp_path, scorer=scorer, is_calibrated=True, calibration=create_table()
    )
    return ModelGallery(model, Gallery(tmp_path / "subjects.gallery"))


def test_conflict_threshold_follows_score_scale_and_table_depth():
    threshold = compute_conflict_threshold(create_table())
    assert threshold == pytest.approx(0.56, abs=0.01)
    assert compute_conflict_threshold(create_table(7, -0.8)) == pytest.approx(20 * threshold - 1)
    assert compute_conflict_threshold(create_table(rate=1e-3)) > 0.75
    mislabeled = {"rates": (1e-6, 1e-5, 0.5), "thresholds": (0.8, 0.4, 0.01)}
    assert compute_conflict_threshold(create_table().model_copy(update=mislabeled)) == threshold


@pytest.mark.parametrize("batch_size", [1, 256])
def test_conflict_is_not_stored_and_affects_no_later_image(gallery, monkeypatch, batch_size):
    monkeypatch.setattr(enrollment, "COMMIT_BATCH_SIZE", batch_size)
    images = [("Ada", 1), ("Eve", 0.9), ("Eve", 1), ("Bob", 0.45), ("Bob", 0.45), ("Cy", -1)]
    assert enroll(gallery, *(create_candidate(*each) for each in images)) == [
        ("added", None),
        ("failed", "Ada"),
        ("duplicate", "Ada"),
        ("added", "Ada"),
        ("duplicate", None),
        ("added", None),
    ]
    assert gallery.read_snapshot().names == ("Ada", "Bob", "Cy")


def test_conflict_leaves_file_unchanged_unless_forced(gallery):
    enroll(gallery, create_candidate("Ada", 1))
    before = gallery.gallery.path.read_bytes()
    [result] = enroll_candidates(gallery, [create_candidate("Eve", 0.65)])
    assert (result.status, result.code) == ("failed", "other_subject")
    assert all(text in result.reason for text in ('"Ada"', "--force"))
    assert gallery.gallery.path.read_bytes() == before
    assert enroll(gallery, create_candidate("Eve", 0.65, is_forced=True)) == [("added", "Ada")]
