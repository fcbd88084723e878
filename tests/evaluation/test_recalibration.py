"""`veilmatch calibrate`, on a synthetic recognizer and aligned crops of noise."""

import io
import json
import tarfile
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from loopback_server import compute_digest, serve_files
from synthetic_recognizers import write_recognizer
from veilmatch import Recognizer, Template, UnsupportedRate, import_model
from veilmatch.artifacts.catalog import Download
from veilmatch.cli import main
from veilmatch.data import lfw_download
from veilmatch.evaluation import calibration
from veilmatch.preprocess.modality import MODALITIES

SUBJECT_COUNT = 40


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(MODALITIES, "face", replace(MODALITIES["face"], min_quality_identities=40))
    monkeypatch.setattr(calibration, "CONDITION_COUNT_RANGE", (12, 12))
    import_model(write_recognizer(tmp_path / "net.onnx"), "model")
    rng = np.random.default_rng(0)
    for subject in range(SUBJECT_COUNT):
        (directory := tmp_path / "lfw" / f"s{subject}").mkdir(parents=True)
        pixels = rng.integers(0, 236, (14, 14, 3), np.uint8)
        for number in (1, 2):
            image = Image.fromarray(pixels + rng.integers(0, 20, pixels.shape, np.uint8))
            image.resize((112, 112)).save(directory / f"s{subject}_{number:04}.jpg")


def run_calibrate(arguments):
    return CliRunner().invoke(main, f"calibrate --model model --aligned {arguments}")


def test_thresholds_hold_and_gallery_stays_valid(tmp_path):
    original = Recognizer.load("model", "cpu", aligned=True)
    original.enroll("old.gallery", "lfw/s0/s0_0001.jpg", "Ada")
    assert original.evaluate("lfw")["default_threshold"] is None
    result = run_calibrate("lfw -o new")
    assert "40 subjects gave 3,120 impostor pairs" in result.stdout
    assert "FMR of 0.33% or more" in result.stdout
    assert "FPIR of 1% among up to 3 references" in result.stdout
    assert "too few" in result.stderr
    calibrated = Recognizer.load("new", "cpu", aligned=True)
    assert calibrated.identify("old.gallery", "lfw/s0/s0_0001.jpg")[0].name == "Ada"
    templates = Template.join([each.template for each in calibrated.iter_embed("lfw")])
    scores = calibrated.score(templates, templates)
    impostor = np.array([scores[a, b] for a, b in combinations(range(80), 2) if a // 2 != b // 2])
    assert (impostor >= calibrated.threshold(0.05).score).mean() <= 0.05
    assert calibrated.calibration.get_search_threshold(3, 0.01).rate == 0.01
    with pytest.raises(UnsupportedRate):
        calibrated.calibration.get_search_threshold(4, 0.01)
    assert calibrated.model.scorer.gate.quality_model is not None
    assert "no quality model" in run_calibrate("lfw -o small --max-photos 60").stderr
    assert not (tmp_path / "small" / "quality.safetensors").exists()
    assert not (tmp_path / "model" / "thresholds.json").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o new", "--dataset lfw"),
        ("lfw -o model", "not an empty directory"),
        ("lfw -o new --max-photos 5", "too few to set any threshold"),
        ("missing -o new", "missing"),
    ],
)
def test_invalid_request_writes_nothing(tmp_path, arguments, message):
    result = run_calibrate(arguments)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert list(tmp_path.glob("new/*")) == []


def test_lfw_is_downloaded_once_and_its_test_folds_are_excluded(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as stream:
        stream.add("lfw")
    folds = (f"s{2 * n}\t1\t2\ns{2 * n}\t1\ts{2 * n + 1}\t1\n" for n in range(10))
    files = {"ARCHIVE": archive.getvalue(), "PAIRS": ("10\t1\n" + "".join(folds)).encode()}
    with serve_files(monkeypatch) as server:
        for name, content in files.items():
            server.files[f"/{name}"] = content
            download = Download(f"{server.url}/{name}", compute_digest(content), 1)
            monkeypatch.setattr(lfw_download, name, download)
        for output in ("first", "second"):
            result = run_calibrate(f"--dataset lfw -o {output} --json")
            assert json.loads(result.stdout)["people"] == SUBJECT_COUNT - 10
    assert len(server.requests) == 2
