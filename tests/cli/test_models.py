"""The commands that use a model and no gallery."""

import json
import re
import shutil

import pyarrow.parquet as pq
import pytest
from PIL import Image


def test_verify_exit_code_is_the_decision(run_command, lfw_path):
    reference = lfw_path("Tom_Ridge", 4)
    genuine = run_command("verify", reference, lfw_path("Tom_Ridge", 5), "--far", "1%", "--json")
    [fields] = genuine.objects
    assert (genuine.exit_code, fields["same"], fields["far"]) == (0, True, 0.01)
    assert fields["score"] >= fields["threshold"]
    impostor = run_command("verify", reference, lfw_path("Hugo_Chavez", 1))
    assert impostor.exit_code == 1
    assert "Different people" in impostor.stdout
    assert "0.1%" in impostor.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.jpg"], "missing.jpg: cannot be opened"),
        (["b.jpg", "--far", "1e-9"], "The lowest that it supports is"),
        (["b.jpg", "--far", "nan"], "far must be a fraction in (0, 0.5]"),
        (["b.jpg", "--far", "often"], "must be a fraction (0.01) or a percentage"),
        (["b.jpg", "--face", "0"], "a number from 1"),
        (["b.jpg", "--model", "missing"], "is not a model directory"),
        ([], "Missing argument"),
    ],
)
def test_verify_exits_2_on_error(run_command, lfw_path, arguments, cause):
    result = run_command("verify", lfw_path("Tom_Ridge", 1), *arguments, "--json")
    [fields] = result.objects
    assert (result.exit_code, fields["same"], fields["score"]) == (2, None, None)
    assert cause in fields["reason"]
    assert cause in result.stderr.splitlines()[-1]


def test_error_for_several_faces_names_face_option(run_command, two_faces, tmp_path):
    Image.fromarray(two_faces).save(image := tmp_path / "two.png")
    assert "--face" in run_command("verify", image, image).stderr
    assert run_command("verify", image, image, "--face", "1,2").exit_code == 1


def test_explain_plots_masked_match(run_command, lfw_path, tmp_path):
    masked = Image.open(lfw_path("Tom_Ridge", 1))
    masked.paste((150, 195, 225), (85, 145, 175, 195))
    masked.save(tmp_path / "masked.png")
    output = tmp_path / "new" / "figure.png"
    images = lfw_path("Tom_Ridge", 1), tmp_path / "masked.png"
    [fields] = run_command("explain", *images, "-o", output, "--far", "0.05", "--json").objects
    assert (fields["same"], fields["output"]) == (True, str(output))
    assert Image.open(output).format == "PNG"
    assert list(output.parent.iterdir()) == [output]


def test_evaluate_reports_model_and_backbone(run_command, subjects_directory):
    [clean] = run_command("evaluate", subjects_directory, "--json").objects
    assert (clean["genuine_pairs"], clean["impostor_pairs"], clean["skipped_files"]) == (15, 90, 3)
    for method in ("dgr", "backbone"):
        assert clean[method]["eer"] < 0.1
        assert clean[method]["tpr_at_fpr"]["0.01"] is None
        assert "1,000 impostor pairs" in clean[method]["reasons"]["0.01"]
    assert {"0.01", "0.001"} <= clean["false_accept_rate"].keys()
    options = "--occlude", "90%", "--max-photos", 9, "--json"
    [occluded] = run_command("evaluate", subjects_directory, *options).objects
    assert (occluded["condition"], occluded["photos"]) == ("occluded_90", 9)
    assert occluded["dgr"]["eer"] > 0.1
    assert run_command("evaluate", subjects_directory, "--occlude", "30").exit_code == 2


def test_evaluate_reads_windows_pairs_file(run_command, subjects_directory, tmp_path):
    lines = ["Tom_Ridge/1.jpg\tTom_Ridge/2.jpg\t1", "", "Laura_Bush\\1.jpg Laura_Bush\\2.jpg", ""]
    (tmp_path / "pairs.txt").write_text("\r\n".join(lines), encoding="utf-8-sig")
    result = run_command("evaluate", subjects_directory, "--pairs", tmp_path / "pairs.txt")
    assert "4 images of 2 subjects: 2 genuine and 4 impostor pairs" in result.stdout
    assert "Equal error rate" in result.stdout


def test_evaluate_groups_manifest_and_writes_scores(run_command, lfw_path, tmp_path):
    sites = {"Tom_Ridge": "north", "Laura_Bush": "north", "Hugo_Chavez": "south"}
    rows = [f"{lfw_path(n, i)},{n},{site},central" for n, site in sites.items() for i in (4, 5)]
    (manifest := tmp_path / "m.csv").write_text("\n".join(["path,identity,Site,pick", *rows]))
    (scores := tmp_path / "s.parquet").write_text("another file")
    arguments = "evaluate", manifest, "--group-by", "site", "--scores"
    assert "is one of the inputs" in run_command(*arguments, manifest, "--force").stderr
    assert "not an earlier result" in run_command(*arguments, scores).stderr
    result = run_command(*arguments, scores, "--force")
    assert re.search(r"^north +2 .* of 4 .* of 2\nsouth +1 +n/a .* of 1$", result.stdout, re.M)
    assert "do not affect labels or splits: Site" in result.stderr
    assert pq.read_table(scores)["same"].to_pylist() == [True] * 3 + [False] * 12


@pytest.mark.parametrize("is_demonstration", [False, True])
def test_demonstration_model_warns(run_command, iris_model, eye_image, tmp_path, is_demonstration):
    config = shutil.copytree(iris_model, tmp_path / "model") / "model.json"
    fields = json.loads(config.read_text()) | {"demonstration": is_demonstration}
    config.write_text(json.dumps(fields))
    result = run_command("verify", eye_image, eye_image, "--model", config.parent, "--json")
    assert result.objects[0]["same"]
    assert ("is a demonstration model" in result.stderr) == is_demonstration


def test_migrate_writes_only_to_empty_directory(run_command, iris_model, eye_image, tmp_path):
    arguments = "migrate", "--model", iris_model, "-o", tmp_path
    assert run_command(*arguments).exit_code == 0
    assert run_command("verify", eye_image, eye_image, "--model", tmp_path).exit_code == 0
    assert "is not an empty directory" in run_command(*arguments).stderr
