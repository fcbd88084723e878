"""Models, galleries and template files of format 1 give the results that were recorded for them."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from format1_models import FIXTURES
from veilmatch import Gallery, Recognizer, read_templates

SCORE_TOLERANCE = {"face": 0.14, "iris": 0.005}  # normalized scores, and cosines


@pytest.fixture
def load_fixture(tmp_path, monkeypatch):
    def load_fixture(modality):
        monkeypatch.chdir(shutil.copytree(FIXTURES / modality, tmp_path / modality))
        return Recognizer.load("model", "cpu"), json.loads(Path("expected.json").read_bytes())

    return load_fixture


@pytest.mark.parametrize("modality", ["face", "iris"])
def test_verify_gives_recorded_results(load_fixture, modality):
    recognizer, expected = load_fixture(modality)
    assert recognizer.model.id == expected["model_id"]
    for pair in expected["verify"]:
        result = recognizer.verify(pair["first"], pair["second"], far=pair["far"])
        assert result.same == pair["same"]
        assert result.threshold == pytest.approx(pair["threshold"])
        assert result.score == pytest.approx(pair["score"], abs=SCORE_TOLERANCE[modality])


@pytest.mark.parametrize(
    ("modality", "scorer"), [("face", "graph"), ("face", "siamese"), ("iris", "graph")]
)
def test_identify_gives_recorded_results(load_fixture, modality, scorer):
    recognizer, expected = load_fixture(modality)
    tolerance = 0.005 if scorer == "siamese" else SCORE_TOLERANCE[modality]
    assert [subject.name for subject in Gallery("subjects.gallery").people()] == [
        "Ada",
        "Bo",
        "Chloé",
    ]
    for probe in expected["identify"][scorer]:
        [result] = recognizer.identify("subjects.gallery", probe["path"], fpir=0.1, scorer=scorer)
        assert (result.status, result.name) == (probe["status"], probe["name"])
        assert result.threshold == pytest.approx(probe["threshold"])
        assert result.score == pytest.approx(probe["score"], abs=tolerance)


def test_stored_siamese_network_is_reused(load_fixture):
    recognizer, _ = load_fixture("face")
    stored = Path("subjects.gallery").read_bytes()
    with closing(sqlite3.connect("subjects.gallery")) as database:
        assert database.execute("SELECT count(*) FROM derived").fetchone() == (1,)
    [result] = recognizer.identify("subjects.gallery", "images/0_2.jpg", fpir=0.1)
    assert result.scorer == "siamese"
    assert Path("subjects.gallery").read_bytes() == stored


@pytest.mark.parametrize("modality", ["face", "iris"])
def test_gallery_accepts_new_references(load_fixture, modality):
    recognizer, _ = load_fixture(modality)
    results = recognizer.enroll("subjects.gallery", ["images/0_0.jpg", "images/3_0.jpg"], "Dev")
    assert [result.status for result in results] == ["duplicate", "added"]
    [result] = recognizer.identify("subjects.gallery", "images/3_0.jpg", fpir=0.1, scorer="graph")
    assert result.name == "Dev"


def test_template_file_gives_recorded_scores(load_fixture):
    recognizer, expected = load_fixture("face")
    paths, templates = read_templates("templates.parquet")
    assert paths == expected["templates"]["paths"]
    recorded = np.nan_to_num(np.array(expected["templates"]["scores"], float), nan=-np.inf)
    np.testing.assert_allclose(recognizer.score(templates, templates), recorded, atol=1e-3)
    recomputed = recognizer.score(recognizer.embed(paths[0]), templates)[0]
    np.testing.assert_allclose(recomputed, recorded[0], atol=SCORE_TOLERANCE["face"])
