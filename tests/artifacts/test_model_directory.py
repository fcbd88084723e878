"""Model format 2."""

import errno
import json
import shutil
import sys
from copy import deepcopy
from pathlib import Path

import pytest

from format1_models import FIXTURES, open_migrated_model
from veilmatch import Recognizer
from veilmatch.artifacts.model_config import compute_fingerprint
from veilmatch.errors import ModelError
from veilmatch.model_folder import Model

FILE_READERS = {
    "model.json": lambda model: model,
    "thresholds.json": lambda model: model.calibration,
    "cohort.safetensors": lambda model: model.normalizer,
    "impostors.safetensors": lambda model: model.impostors,
    "weights.safetensors": lambda model: model.network,
    "encoder.onnx": lambda model: Recognizer.load(model.directory, "cpu", exact=True),
    "detector.pnet.onnx": Model.load_cropper,
    "detector.rnet.onnx": Model.load_cropper,
    "detector.onet.onnx": Model.load_cropper,
    "backbone.onnx": lambda model: model.copy_to(model.directory.with_name("copy")),
    "backbone.safetensors": lambda model: model.copy_to(model.directory.with_name("copy")),
}
SETTING_CHANGES = {
    "modality": lambda fields: fields.update(modality="iris"),
    "aligner": lambda fields: fields["preprocessing"].update(aligner="other"),
    "crop": lambda fields: fields["preprocessing"]["crop"].update(width=112),
    "matching": lambda fields: fields["design"]["matching"].update(global_weight=0.123),
    "gate": lambda fields: fields["gate"].update(shared_node_cosine=0.99),
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return open_migrated_model("face", tmp_path_factory)


@pytest.fixture
def directory(original, tmp_path):
    return shutil.copytree(original.directory, tmp_path / "model")


def edit_config(directory, edit):
    fields = json.loads((directory / "model.json").read_bytes())
    edit(fields)
    (directory / "model.json").write_text(json.dumps(fields))


def truncate_file(file):
    file.write_bytes(file.read_bytes()[:-10])


def test_every_file_has_a_checksum(original):
    names = {file.name for file in original.directory.iterdir()}
    assert names == {"model.json", *original.config.sha256} == set(FILE_READERS)


@pytest.mark.parametrize("name", FILE_READERS)
@pytest.mark.parametrize("corrupt", [Path.unlink, truncate_file])
def test_corrupt_or_missing_file_is_named(directory, name, corrupt):
    corrupt(directory / name)
    with pytest.raises(ModelError, match=f"{name} is missing or corrupt|it has no {name}"):
        FILE_READERS[name](Model.open(directory))


@pytest.mark.parametrize("name", ["model.json", "encoder.onnx"])
def test_permission_error_is_not_reported_as_corruption(directory, name, monkeypatch):
    open_path = Path.open

    def deny_access(path, *args, **kwargs):  # file modes do not restrict root
        if path.name == name:
            raise PermissionError(errno.EACCES, "Permission denied")
        return open_path(path, *args, **kwargs)

    monkeypatch.setattr(Path, "open", deny_access)
    monkeypatch.setattr(Path, "read_bytes", lambda path: path.open("rb").read())
    with pytest.raises(ModelError, match=f"{name}: permission denied.*chmod"):
        Recognizer.load(directory, "cpu")


@pytest.mark.parametrize(
    "content",
    ["", "[]", "null", "{}", '{"format_version": "2"}', '{"format_version": 2}', "\udcff"],
    ids=ascii,
)
def test_invalid_config_is_reported_as_corrupt(tmp_path, content):
    (tmp_path / "model.json").write_text(content, errors="surrogateescape")
    with pytest.raises(ModelError, match=r"model\.json is missing or corrupt"):
        Model.open(tmp_path)


@pytest.mark.parametrize("name", ["absent", "model.json"])
def test_path_that_is_not_a_model_directory_raises(original, name):
    with pytest.raises(ModelError, match="is not a model directory"):
        Model.open(original.directory / name)


@pytest.mark.parametrize("setting", SETTING_CHANGES)
def test_edited_setting_is_rejected(directory, setting):
    edit_config(directory, SETTING_CHANGES[setting])
    with pytest.raises(ModelError, match="not those that the model was calibrated with"):
        Model.open(directory)


def test_fingerprint_covers_weights_cohort_preprocessing_and_gate(original):
    fields, checksums = original.config.model_dump(mode="json"), original.config.sha256
    expected = original.config.fingerprint
    assert compute_fingerprint(fields, checksums) == expected
    for edit in SETTING_CHANGES.values():
        edit(edited := deepcopy(fields))
        assert compute_fingerprint(edited, checksums) != expected
    covered = {n for n in checksums if compute_fingerprint(fields, checksums | {n: ""}) != expected}
    assert covered == {"weights.safetensors", "cohort.safetensors"}


def test_later_format_version_asks_for_an_upgrade(directory):
    edit_config(directory, lambda fields: fields.update(format_version=3, new_key=1))
    with pytest.raises(ModelError, match=r"format version 3.*up to 2\. Upgrade veilmatch"):
        Model.open(directory)


def test_unknown_aligner_asks_for_an_upgrade(directory):
    def replace_aligner(fields):
        fields["preprocessing"]["aligner"] = "other"
        fields["fingerprint"] = compute_fingerprint(fields, fields["sha256"])

    edit_config(directory, replace_aligner)
    with pytest.raises(ModelError, match=r"aligner 'other'.*Upgrade veilmatch"):
        Model.open(directory).load_cropper()


def test_files_contain_no_local_paths(original):
    local_paths = FIXTURES.parents[2], sys.prefix, original.directory.parent, "site-packages"
    for file in original.directory.iterdir():
        content = file.read_bytes()
        assert [path for path in local_paths if str(path).encode() in content] == [], file.name
