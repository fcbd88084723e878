import json
import shutil

import pytest

from veilmatch.artifacts.archive import archive_model, find_model

FIRST_ID, SECOND_ID = "a" * 64, "b" * 64


def write_model(directory, model_id, thresholds="{}"):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "model.json").write_text(json.dumps({"format_version": 99, "id": model_id}))
    (directory / "thresholds.json").write_text(thresholds)
    (directory / "weights.safetensors").write_text(model_id)
    return directory


def test_archive_model_keeps_each_id(tmp_path):
    for model_id in (FIRST_ID, SECOND_ID):
        archived = archive_model(write_model(tmp_path / "model", model_id), tmp_path / "models")
        assert archived == tmp_path / "models" / model_id[:12]
    weights = sorted(file.read_text() for file in tmp_path.glob("models/*/weights.safetensors"))
    assert weights == [FIRST_ID, SECOND_ID]


def test_archive_model_copies_again_only_for_new_thresholds(tmp_path):
    model = write_model(tmp_path / "model", FIRST_ID)
    archived = archive_model(model, tmp_path / "models")
    inode = archived.stat().st_ino
    assert archive_model(model, tmp_path / "models").stat().st_ino == inode
    archive_model(write_model(model, FIRST_ID, "[1]"), tmp_path / "models")
    assert (archived / "thresholds.json").read_text() == "[1]"


@pytest.mark.parametrize("config", [None, "", "[]", '{"id": 1}', '{"id": "../../../../../x"}'])
def test_archive_model_ignores_directory_without_valid_id(tmp_path, config):
    if config is not None:
        (tmp_path / "model.json").write_text(config)
    assert archive_model(tmp_path, tmp_path / "models") is None
    assert not (tmp_path / "models").exists()


def test_failed_copy_leaves_archive_unchanged(tmp_path):
    model = write_model(tmp_path / "model", FIRST_ID)
    archived = archive_model(model, tmp_path / "models")
    (write_model(model, FIRST_ID, "[1]") / "broken").symlink_to("missing")
    with pytest.raises(OSError, match="broken"):
        archive_model(model, tmp_path / "models")
    assert list((tmp_path / "models").iterdir()) == [archived]
    assert (archived / "thresholds.json").read_text() == "{}"


def test_find_model_searches_hint_siblings_and_workspace_archive(tmp_path):
    current = tmp_path / "outputs" / "model"
    first = archive_model(write_model(current, FIRST_ID), tmp_path / "models")
    second = archive_model(write_model(current, SECOND_ID), tmp_path / "models")
    assert find_model(SECOND_ID, [current]) == current
    assert find_model(FIRST_ID, [tmp_path / "a" / "b" / "c", current]) == first
    assert find_model(FIRST_ID, [second]) == first
    assert find_model(FIRST_ID[:-1] + "0", [current]) is None
    shutil.rmtree(tmp_path / "outputs")
    assert find_model(SECOND_ID, [current]) == second
