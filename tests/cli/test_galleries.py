"""The commands that modify, list and search a gallery."""

import shutil

import pytest

from veilmatch.artifacts.archive import archive_model


def test_enroll_list_identify_and_forget(run_command, subjects_directory, lfw_path, tmp_path):
    file = tmp_path / "staff.gallery"
    assert run_command("identify", file, subjects_directory).exit_code == 2
    assert not file.exists()
    result = run_command("enroll", file, subjects_directory)
    assert "Added 15 images of 5 subjects" in result.stdout
    assert "Skipped 3 files" in result.stderr
    assert [each["photos"] for each in run_command("list", file, "--json").objects] == [3] * 5

    probes = lfw_path("Hugo_Chavez", 4), tmp_path / "missing.jpg", lfw_path("Tiger_Woods", 1)
    result = run_command("identify", file, *probes, "--fpir", "30%", "--json")
    assert result.exit_code == 0
    assert [(o["path"], o["status"], o["name"], "reason" in o) for o in result.objects] == [
        (str(probes[0]), "known", "Hugo_Chavez", False),
        (str(probes[1]), "failed", None, True),
        (str(probes[2]), "unknown", None, False),
    ]
    assert all(o["fpir"] == 0.3 and {"score", "threshold"} < o.keys() for o in result.objects)
    assert run_command("identify", file, probes[1]).exit_code == 2

    duplicate = subjects_directory / "Tom_Ridge/1.jpg"
    result = run_command("enroll", file, duplicate, "--name", "Eve", "--json")
    assert result.objects[0]["resembles"] == "Tom_Ridge"
    assert "already enrolled as Tom_Ridge" in result.stderr
    result = run_command("forget", file, "Tom_Ridge", "--json")
    assert result.objects == [{"name": "Tom_Ridge", "photos": 3}]
    assert run_command("forget", file, "Tom_Ridge").exit_code == 2


def test_top_k_adds_candidates_to_unchanged_results(run_command, gallery_file, lfw_path):
    arguments = "identify", gallery_file, lfw_path("Hugo_Chavez", 4), "missing.jpg", "--fpir", "30%"
    known, failed = run_command(*arguments, "--top-k", 9, "--json").objects
    candidates = known.pop("candidates")
    assert failed.pop("candidates") == []
    assert [known, failed] == run_command(*arguments, "--json").objects
    assert candidates[0] == {
        "name": "Hugo_Chavez",
        "score": known["score"],
        "reaches_threshold": True,
    }
    assert len(candidates) == len({each["name"] for each in candidates}) == 5
    assert candidates == sorted(candidates, key=lambda each: -each["score"])
    assert "1. Hugo_Chavez  (score" in run_command(*arguments, "--top-k", 1).stdout
    assert run_command(*arguments, "--top-k", 0).exit_code == 2


def test_rename_backup_forget_reference_and_enroll_from(run_command, lfw_path, tmp_path):
    file, copy, new = (tmp_path / name for name in ("staff.gallery", "copy", "new"))
    images = lfw_path("Tom_Ridge", 1), lfw_path("Tom_Ridge", 2)
    run_command("enroll", file, *images, "--name", "Tom")
    result = run_command("rename", file, "Tom", " Thomas ", "--json")
    assert result.objects == [{"old_name": "Tom", "name": "Thomas", "photos": 2}]
    result = run_command("forget", file, "Thomas", "--reference", 1, "--json")
    assert result.objects == [{"name": "Thomas", "photos": 1, "reference": 1}]
    assert run_command("backup", file, copy, "--json").objects == [
        {"output": str(copy), "photos": 1}
    ]
    assert [run_command("backup", file, copy, *o).exit_code for o in ([], ["--force"])] == [2, 0]
    [reference] = run_command("list", copy, "--references", "--json").objects
    assert (reference["id"], reference["path"]) == (2, str(images[1].resolve()))
    for arguments in ([], ["--from", copy, images[0]], ["--from", copy, "--name", "Eve"]):
        assert "--from" in run_command("enroll", new, *arguments).stderr
    assert "Added 1 image of Thomas" in run_command("enroll", new, "--from", copy).stdout
    assert (
        f"Thomas  {reference['path']} (face 1)" in run_command("list", new, "--references").stdout
    )


def test_control_characters_never_reach_terminal(run_command, lfw_path, tmp_path):
    file, text = tmp_path / "staff.gallery", "김 Zoë\x1b]0;x\x07\nknown\u202e"
    image = shutil.copyfile(lfw_path("Tom_Ridge", 1), tmp_path / f"{text}\r\udce9.jpg")
    normalized_name = "김 Zoë]0;x known"
    for arguments in (["enroll", file, image, "--name", text], ["list", file]):
        assert normalized_name in run_command(*arguments).stdout
    expected = rf"김 Zoë\x1b]0;x\x07\nknown\u202e\r\udce9.jpg: {normalized_name}"
    assert expected in run_command("identify", file, image).stdout
    [fields] = run_command("identify", file, image, "--json").objects
    assert (fields["name"], fields["path"]) == (normalized_name, str(image))
    assert run_command("embed", image, "-o", tmp_path / "out.parquet").exit_code == 0


@pytest.mark.parametrize("command", ["enroll", "identify", "embed", "evaluate"])
def test_list_skipped_prints_paths_and_reasons(run_command, gallery, lfw_path, tmp_path, command):
    directory = tmp_path / "subjects"
    for name, number in [("Tom_Ridge", 1), ("Tom_Ridge", 2), ("Laura_Bush", 1), ("Laura_Bush", 2)]:
        (directory / name).mkdir(parents=True, exist_ok=True)
        shutil.copy(lfw_path(name, number), directory / name)
    (directory / "Tom_Ridge/notes.txt").write_text("notes")
    options = {"embed": ["-o", tmp_path / "out.parquet"], "evaluate": []}
    arguments = command, *options.get(command, [gallery.path]), directory
    default_output = run_command(*arguments).stderr
    assert "Skipped 1 file. Pass --list-skipped" in default_output
    assert "notes.txt" not in default_output
    listing = run_command(*arguments, "--list-skipped").stderr
    assert listing.count("Tom_Ridge/notes.txt: .txt is not an image extension") == 1
    assert "Skipped 1 file.\n" in listing


def test_model_mismatch_names_archived_model(
    run_command, iris_model, face_model, eye_image, tmp_path
):
    model, file = shutil.copytree(iris_model, tmp_path / "outputs/model"), tmp_path / "a.gallery"
    enroll = "enroll", file, eye_image, "--name", "Ada", "--model", model
    identify = "identify", file, eye_image, "--json", "--model"
    assert run_command(*enroll).exit_code == 0
    archived = archive_model(model, tmp_path / "models")
    shutil.rmtree(model)
    model.symlink_to(face_model)
    for result in (run_command(*enroll), run_command(*identify, model)):
        assert result.exit_code == 2
        assert f"Use the model in {archived}," in result.stderr
    assert run_command(*identify, archived).objects[0]["name"] == "Ada"
