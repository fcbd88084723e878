"""Source paths, and enrolling a gallery's references again from them."""

import shutil
from copy import copy
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from recognizer_fixtures import brighten_image
from veilmatch import Gallery, GalleryError
from veilmatch.artifacts.model_config import THRESHOLDS
from veilmatch.gallery.database import open_transaction


@pytest.fixture
def old(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Gallery("old.gallery")


def test_only_unchanged_source_files_are_enrolled_again(recognizer, old, lfw_path):
    files = ["caf\udce9.jpg", "changed.jpg", "missing.jpg"]
    for number, file in enumerate(files, 1):
        shutil.copyfile(lfw_path("Tom_Ridge", number), file)
    recognizer.enroll(old, iter([Image.open(lfw_path("Tom_Ridge", 5)), *files]), "Tom")
    paths = [str(Path(file).resolve()) for file in files]
    assert [each.path for each in old.references()] == [None, *paths]
    old.rename("Tom", "Thomas")
    with open_transaction(old.path, "write") as database:
        database.execute("UPDATE meta SET value = 'another model' WHERE key = 'model_id'")
    shutil.copyfile(lfw_path("Laura_Bush", 1), "changed.jpg")
    Path("missing.jpg").unlink()
    before, results = old.path.read_bytes(), recognizer.reenroll("new.gallery", old)
    assert [(each.name, each.status, each.code) for each in results] == [
        ("Thomas", "failed", "source_unrecorded"),
        ("Thomas", "added", None),
        ("Thomas", "failed", "source_changed"),
        ("Thomas", "failed", "unreadable"),
    ]
    assert [each.path for each in Gallery("new.gallery").references()] == paths[:1]
    assert old.path.read_bytes() == before
    old.forget("Thomas")
    with pytest.raises(GalleryError, match="is empty"):
        recognizer.reenroll("new.gallery", old)


def test_face_is_selected_by_overlap(recognizer, old, two_faces, monkeypatch):
    Image.fromarray(two_faces).save("group.png")
    for number, name in enumerate(["Tom", "Hugo"], 1):
        recognizer.enroll(old, "group.png", name, face=number)
    find = recognizer.cropper.find
    monkeypatch.setitem(
        vars(recognizer.cropper), "find", lambda image: [c for c in find(image) if c.box[0] > 250]
    )
    results = recognizer.reenroll("new.gallery", old)
    assert [(each.name, each.code) for each in results] == [("Tom", "not_found"), ("Hugo", None)]
    [reference] = Gallery("new.gallery").references()
    assert (reference.face, reference.box) == (1, old.references()[0].box)


def test_forced_reference_is_enrolled_again_and_no_thresholds_skip_checks(
    recognizer, old, lfw_path
):
    brighten_image(file := lfw_path("Tom_Ridge", 1)).save("twin.png")
    recognizer.enroll(old, file, "Tom")
    assert recognizer.enroll(old, "twin.png", "Twin")[0].code == "other_subject"
    recognizer.enroll(old, "twin.png", "Twin", force=True)
    results = recognizer.reenroll("new.gallery", old)
    assert [(r.status, r.resembles) for r in results] == [("added", None), ("added", "Tom")]
    assert Gallery("new.gallery").read_stored_references()[1].source.is_forced

    uncalibrated, config = copy(recognizer), recognizer.model.config
    checksums = {name: value for name, value in config.sha256.items() if name != THRESHOLDS}
    uncalibrated.model = replace(
        recognizer.model, config=config.model_copy(update={"sha256": checksums})
    )
    [result] = uncalibrated.enroll(old, brighten_image("twin.png"), "Triplet")
    assert (result.status, result.resembles) == ("added", None)
