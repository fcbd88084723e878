"""TensorBoard curves that a worker writes while it trains."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from veilmatch_pipelines.storage.base import Storage

DIRECTORY = "tensorboard"  # below the storage's root
MAX_NAME_LENGTH = 120


def get_curve_directory(run_name: str) -> str:
    """Return a run's directory in the storage. Call it on the driver, which DVC starts."""
    experiment = _sanitize_name(os.environ.get("DVC_EXP_NAME", ""))
    return "/".join(filter(None, [DIRECTORY, experiment, run_name]))


@dataclass(eq=False)
class CurveWriter:
    """Writes one TensorBoard run for each series, such as a method or a trial, in `directory`.

    It can be sent to a worker until its first row. Rows are flushed, so closing is optional.
    """

    storage: Storage
    directory: str
    _writers: dict[str, Any] = field(default_factory=dict, init=False)
    _staging: TemporaryDirectory[str] | None = field(default=None, init=False)

    def write_row(self, series: str, row: Mapping[str, Any]) -> None:
        """Publish the numbers in `row` at `row["step"]`."""
        from torch.utils.tensorboard import SummaryWriter

        # TensorBoard follows a local file only if it is appended to. An S3 object is replaced.
        if type(self.storage) is not Storage and not self._staging:
            self._staging = TemporaryDirectory(prefix="veilmatch-curves-")
        root = Path(self._staging.name if self._staging else self.storage.root)
        directory, step = root / self.directory / _sanitize_name(series), row["step"]
        if not (writer := self._writers.get(series)):
            # `purge_step` hides the points that an interrupted attempt wrote after its checkpoint.
            writer = self._writers[series] = SummaryWriter(str(directory), purge_step=step)
        for name, value in row.items():
            if name != "step" and isinstance(value, int | float):
                writer.add_scalar(name, value, step)
        writer.flush()
        for file in directory.iterdir() if self._staging else ():
            self.storage.write_bytes(file.relative_to(root).as_posix(), file.read_bytes())

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()
        if self._staging:
            self._staging.cleanup()


def _sanitize_name(name: str) -> str:
    return re.sub(r"[^\w.,=+-]", "_", name, flags=re.ASCII)[:MAX_NAME_LENGTH]
