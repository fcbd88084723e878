"""The format-1 fixtures, migrated once for each test session."""

from pathlib import Path

import pytest

from veilmatch.model_folder import Model

FIXTURES = Path(__file__).parent / "fixtures" / "format1"


def get_session_cache(tmp_path_factory):
    """Return the value of XDG_CACHE_HOME under which this session's migrations are cached."""
    return str(tmp_path_factory.getbasetemp() / "migration-cache")


def open_migrated_model(modality, tmp_path_factory):
    """Return the format-2 copy of a fixture. Tests must not modify its files."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", get_session_cache(tmp_path_factory))
        return Model.open(Model.open(FIXTURES / modality / "model").storage_directory)


def read_files(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir()}
