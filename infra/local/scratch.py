"""A cluster's temporary directories, which are removed even if the parent process is killed."""

import os
import subprocess
import tempfile
from pathlib import Path


class ScratchDirectory:
    def __init__(self, parent_directory: Path) -> None:
        parent_directory.mkdir(parents=True, exist_ok=True)
        self.path = Path(tempfile.mkdtemp(prefix="cluster-", dir=parent_directory.resolve()))
        self._link_directory = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))
        self._cleanup_process = subprocess.Popen(
            ["xargs", "-0", "rm", "-rf", "--", self.path, self._link_directory],
            stdin=subprocess.PIPE,
            cwd="/",
            start_new_session=True,
        )
        assert self._cleanup_process.stdin
        # The directories are removed once every process has closed this descriptor.
        self.cleanup_pipe_fd = self._cleanup_process.stdin.fileno()

    def register_for_cleanup(self, path: Path) -> None:
        os.write(self.cleanup_pipe_fd, bytes(path) + b"\0")

    def create_short_link(self, directory: Path) -> Path:
        """Create `directory` and return a symlink to it, short enough for Unix socket paths."""
        directory.mkdir(exist_ok=True)
        link = self._link_directory / str(len(list(self._link_directory.iterdir())))
        link.symlink_to(directory)
        return link

    def close(self) -> None:
        self._cleanup_process.communicate()
