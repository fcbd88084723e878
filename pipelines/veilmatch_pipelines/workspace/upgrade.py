"""Protects and upgrades a workspace that an earlier release created."""

import re
from itertools import count
from pathlib import Path

from veilmatch.artifacts.archive import ARCHIVE_NAME, archive_model
from veilmatch.errors import SettingsError
from veilmatch_pipelines.workspace import outputs
from veilmatch_pipelines.workspace.presets import PIPELINE_TEMPLATE

PIPELINE_FILE = Path("dvc.yaml")


def archive_current_model(workspace: Path = outputs.WORKSPACE) -> None:
    """Copy the workspace's model, if any, to its model archive, and make Git ignore the archive."""
    archive_model(workspace / outputs.MODEL, workspace / ARCHIVE_NAME)
    ignore_file, pattern = workspace / ".gitignore", f"/{ARCHIVE_NAME}/".encode()
    if ignore_file.exists() and pattern not in (content := ignore_file.read_bytes()).split():
        ignore_file.write_bytes(content.rstrip(b"\n") + b"\n" + pattern + b"\n")


def require_current_pipeline() -> None:
    """Raise SettingsError if `pipeline_version` in dvc.yaml is not the installed template's."""
    if PIPELINE_FILE.exists() and _read_version(PIPELINE_FILE) != _read_version(PIPELINE_TEMPLATE):
        raise SettingsError(
            f"{PIPELINE_FILE} was written by another release of veilmatch. Run `veilmatch init .` "
            "in the workspace to upgrade it, then repeat the command. Settings keep their values, "
            f"and any trained model is kept in {ARCHIVE_NAME}/."
        )


def renew_pipeline(workspace: Path) -> Path | None:
    """Replace a dvc.yaml that differs from the template, and return the path of its backup."""
    file = workspace / PIPELINE_FILE
    if file.read_bytes() == PIPELINE_TEMPLATE.read_bytes():
        return None
    backups = (workspace / f"{PIPELINE_FILE}.{number}.bak" for number in count(1))
    backup = file.rename(next(path for path in backups if not path.exists()))
    file.write_bytes(PIPELINE_TEMPLATE.read_bytes())
    return backup


def _read_version(file: Path) -> list[bytes]:
    return re.findall(rb"\bpipeline_version: *(\d+)", file.read_bytes())
