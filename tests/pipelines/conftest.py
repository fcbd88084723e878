import os

import pytest
from click.testing import CliRunner

from veilmatch.cli import main
from veilmatch_pipelines.workspace.creation import init_workspace


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """A new quickstart workspace, as the current directory."""
    init_workspace(tmp_path / "workspace")
    monkeypatch.chdir(tmp_path / "workspace")
    monkeypatch.setattr(os, "environ", os.environ.copy())
    return tmp_path / "workspace"


@pytest.fixture
def run_failing_stages(workspace):
    """Runs stages in this process, and returns the error message of the last."""

    def run_stages(*stages):
        for stage in stages:
            result = CliRunner().invoke(main, ["stage", stage])
        assert result.exit_code == 2, result.output
        assert "Traceback" not in result.output
        return result.stderr

    return run_stages
