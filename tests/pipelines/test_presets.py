"""Each preset runs to a report, on substitute data with short training: `make test-presets`."""

import json
from pathlib import Path

import pytest

from veilmatch_pipelines.workspace.creation import init_workspace
from workspaces import SHORT_TRAINING, edit_params, link_images, run_shell

pytestmark = pytest.mark.presets
SUBSTITUTE_NOTE = {"report.note": "Substitute data and short training: this reproduces nothing."}


def run_pipeline(workspace, overrides, command="dvc repro"):
    edit_params(workspace, SHORT_TRAINING | SUBSTITUTE_NOTE | overrides)
    run_shell(command, workspace)
    assert "reproduces nothing" in (workspace / "outputs" / "report.html").read_text(
        encoding="utf-8"
    )
    return json.loads((workspace / "outputs" / "metrics.json").read_text())


def test_paper_iris(shared_data, tmp_path):
    eyes = link_images(tmp_path / "eyes", sorted((shared_data / "iitd").iterdir())[14:34])
    init_workspace(tmp_path / "work", "paper-iris", str(eyes))
    metrics = run_pipeline(
        tmp_path / "work", {"splits.validation": 0.3, "open_set.gallery_sizes": [5]}
    )
    assert list(metrics["verification"]) == [
        "clean",
        *(f"occluded_{n}0" for n in range(1, 6)),
        "masked_50",
    ]
    assert metrics["verification"]["clean"]["log_gabor"]["eer"] < 0.05
    assert metrics["verification"]["masked_50"].keys() >= {
        *("dgr", "backbone", "log_gabor", "ordinal", "uninet", "maxout_full"),
        *("nodes_8", "nodes_128", "no_squeeze_excite", "no_structure", "no_dynamic_matching"),
    }


def copy_lfw_sample(shared_data, directory, pair_count):
    """Copy `pair_count` genuine and as many impostor pairs of each fold."""
    lines = (shared_data / "lfw" / "pairs.txt").read_text().splitlines()[1:]
    pairs = [line for start in range(0, 6000, 300) for line in lines[start : start + pair_count]]
    for fields in map(str.split, pairs):
        for name, number in (
            fields[:2],
            (fields[-2] if len(fields) == 4 else fields[0], fields[-1]),
        ):
            image = Path("lfw-deepfunneled", name, f"{name}_{int(number):04}.jpg")
            (directory / image).parent.mkdir(parents=True, exist_ok=True)
            (directory / image).write_bytes((shared_data / "lfw" / image).read_bytes())
    (directory / "pairs.txt").write_text("\n".join([f"10 {pair_count}", *pairs]))


def test_lfw(shared_data, insightface_pack, tmp_path):
    copy_lfw_sample(shared_data, tmp_path / "lfw", 8)
    init_workspace(tmp_path / "work", "lfw", str(tmp_path / "lfw"), str(insightface_pack))
    overrides = {"siamese.z": 1, "matching.cohort": 12, "visibility.steps": 150}
    metrics = run_pipeline(tmp_path / "work", overrides | {"splits.validation": 0.25})
    for method in ("dgr", "backbone", "no_repair", "no_node_scores", "no_normalisation"):
        assert metrics["verification"]["clean"][method]["eer"] < 0.1


def test_paper_face(shared_data, tmp_path):
    """ORL substitutes for CASIA-WebFace, and a sample for LFW."""
    copy_lfw_sample(shared_data, tmp_path / "lfw", 3)
    faces = link_images(tmp_path / "faces", sorted((shared_data / "orl").glob("s*")), 3)
    init_workspace(tmp_path / "work", "paper-face", str(faces), test_data=str(tmp_path / "lfw"))
    metrics = run_pipeline(tmp_path / "work", {"splits.validation": 0.2, "splits.calibration": 0.2})
    for condition in ("clean", "occluded_30", "occluded_50"):
        for method in ("dgr", "backbone", "lightcnn9"):
            assert 0.3 < metrics["verification"][condition][method]["accuracy"] <= 1


def test_paper_siamese(shared_data, facenet_weights, tmp_path):
    """ORL substitutes for PubFig83, and FaceNet for VGGFace."""
    faces = link_images(tmp_path / "faces", sorted((shared_data / "orl").glob("s*"))[:24], 6)
    init_workspace(tmp_path / "work", "paper-siamese", str(faces), str(facenet_weights))
    metrics = run_pipeline(tmp_path / "work", {"features.name": "facenet"})
    assert list(metrics["open_set"]) == ["5", "10", "15", "20", "10%", "50%", "90%"]
    for methods in metrics["open_set"].values():
        assert methods.keys() >= {"siamese", "siamese_P2", "siamese_z8", "hpls", "hfcn", "centroid"}
        assert methods["siamese"]["auc"] > 0.9
