import json
import os
import shutil
import stat
from pathlib import Path

import pytest
from click.testing import CliRunner

from format1_models import FIXTURES, open_migrated_model, read_files
from veilmatch import Recognizer
from veilmatch.artifacts.format1 import migrate_weight_name
from veilmatch.cli import main
from veilmatch.core.config import DgrConfig
from veilmatch.errors import ModelError, OutputError
from veilmatch.export import migration, model_writer
from veilmatch.graph.dgr import Dgr
from veilmatch.model_folder import Model
from veilmatch.preprocess import CROPPERS

ORIGINAL = FIXTURES / "iris" / "model"
# The keys of `Dgr.state_dict()` at commit 1bbba68, without the backbone's, for four designs.
RELEASED_NETWORKS = json.loads(Path(__file__).with_name("format1_weight_names.json").read_bytes())


@pytest.fixture(scope="module")
def migrated(tmp_path_factory):
    return open_migrated_model("iris", tmp_path_factory)


@pytest.fixture
def source(tmp_path):
    return shutil.copytree(ORIGINAL, tmp_path / "source")


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def reuse_graphs(migrated, monkeypatch):
    """Replace the ONNX export, which takes most of a migration's time, with its earlier result."""
    graphs = [(file.name, file.read_bytes()) for file in migrated.directory.glob("*.onnx")]
    monkeypatch.setattr(model_writer, "_export_graphs", lambda *_: graphs)


@pytest.mark.parametrize("released", RELEASED_NETWORKS)
def test_every_released_weight_name_is_mapped(released):
    design = DgrConfig.model_validate(released["design"])
    state = Dgr(design, CROPPERS[released["modality"]].get_crop_spec()).state_dict()
    expected = [name for name in state if not name.startswith("encoder.backbone.")]
    assert sorted(map(migrate_weight_name, released["keys"])) == sorted(expected)


def test_migration_keeps_id_thresholds_and_impostors(migrated):
    original = read_files(ORIGINAL)
    assert migrated.config.format_version == 2
    assert migrated.id == json.loads(original["model.json"])["id"] != migrated.config.fingerprint
    table = json.loads(original["thresholds.json"])
    assert list(migrated.calibration.rates) == table["rates"]
    assert list(migrated.calibration.thresholds) == table["thresholds"]
    impostors = migrated.verify_file("impostors.safetensors").read_bytes()
    assert impostors == original["strangers.safetensors"]
    assert not migrated.config.demonstration


def test_read_only_source_is_unchanged_and_output_is_reproducible(migrated, source, empty_cache):
    for path in (*source.iterdir(), source):
        path.chmod(0o555)
    modified_at = source.stat().st_mtime_ns
    model = Model.open(source)
    assert model.directory == source
    assert model.storage_directory.is_relative_to(empty_cache)
    assert stat.S_IMODE(model.storage_directory.parent.stat().st_mode) == 0o700
    assert read_files(source) == read_files(ORIGINAL)
    assert source.stat().st_mtime_ns == modified_at
    assert read_files(model.storage_directory) == read_files(migrated.directory)


def test_cache_is_reused_for_a_copy_at_another_path(migrated, source, monkeypatch):
    monkeypatch.setattr(migration, "migrate_model", lambda *_: pytest.fail("migrated again"))
    assert Model.open(source).storage_directory == migrated.directory


@pytest.mark.parametrize("name", sorted(set(read_files(ORIGINAL)) - {"model.json"}))
@pytest.mark.parametrize("corrupt", [Path.unlink, lambda file: file.write_bytes(b"{}")])
def test_corrupt_source_file_is_named_and_nothing_is_cached(source, empty_cache, name, corrupt):
    corrupt(source / name)
    with pytest.raises(ModelError, match=f"source/{name} is missing or corrupt"):
        Model.open(source)
    assert not list(empty_cache.rglob("model.json"))


def test_edited_source_settings_are_rejected(source):
    fields = json.loads((source / "model.json").read_bytes())
    fields["design"]["matching"]["min_visible"] = 0.01
    (source / "model.json").write_text(json.dumps(fields))
    with pytest.raises(ModelError, match=r"source/model\.json.*not those that the model was"):
        Model.open(source)


@pytest.mark.usefixtures("empty_cache", "reuse_graphs")
@pytest.mark.parametrize("name", ["encoder.onnx", "model.json"])
def test_corrupt_cache_error_names_the_directory_to_delete(source, name):
    cached = Model.open(source).storage_directory
    (cached / name).write_bytes(b"corrupt")
    with pytest.raises(ModelError, match=f"migrated copy of {source} is corrupt. Delete {cached},"):
        Recognizer.load(source, "cpu")
    shutil.rmtree(cached)
    assert Recognizer.load(source, "cpu").model.storage_directory == cached


def test_unwritable_cache_error_names_the_variable(source, empty_cache):
    empty_cache.touch()
    with pytest.raises(ModelError, match="Set XDG_CACHE_HOME to a writable directory"):
        Model.open(source)


@pytest.mark.usefixtures("empty_cache", "reuse_graphs")
def test_demonstration_notice_in_model_card_becomes_a_flag(source, caplog):
    assert not Model.open(source).config.demonstration
    (source / "README.md").write_text(card := "# Model\n\nThis model is a demonstration. No more.")
    model = Recognizer.load(source, "cpu").model
    assert model.config.demonstration
    assert (model.storage_directory / "README.md").read_text() == card
    assert "is a demonstration model" in caplog.text


@pytest.mark.usefixtures("empty_cache", "reuse_graphs")
@pytest.mark.parametrize("umask", [0o022, 0o007], ids=oct)
def test_written_and_copied_files_honor_umask(source, tmp_path, umask):
    previous_umask = os.umask(umask)
    try:
        model = Model.open(source)
        model.copy_to(tmp_path / "copy")
    finally:
        os.umask(previous_umask)
    for directory in (model.storage_directory, tmp_path / "copy"):
        assert stat.S_IMODE(directory.stat().st_mode) == 0o777 & ~umask
        modes = {stat.S_IMODE(file.stat().st_mode) for file in directory.iterdir()}
        assert modes == {0o666 & ~umask}


def test_migrate_command_writes_a_format_2_directory(migrated, source, tmp_path):
    output_directory = tmp_path / "new" / "model"
    arguments = ["migrate", "--model", str(source), "-o", str(output_directory)]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert read_files(output_directory) == read_files(migrated.directory)
    assert Model.open(output_directory).storage_directory == output_directory


@pytest.mark.parametrize("target", [".", "model.json"])
def test_copy_never_replaces_existing_files(source, target):
    with pytest.raises(OutputError, match="not an empty directory"):
        Model.open(source).copy_to(source / target)
    assert read_files(source) == read_files(ORIGINAL)
