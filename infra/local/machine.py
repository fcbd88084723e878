"""A simulated machine: a directory, a network address, an environment and a process tree."""

import os
import select
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from infra.local.network import Host, Namespace
from infra.local.scratch import ScratchDirectory

START_TIMEOUT_SECONDS = 240  # Ray starts slowly on a loaded host
EXCLUDED_VARIABLE_PREFIXES = ("AWS_", "RAY_", "XDG_", "WEED_", "HF_HOME", "TORCH_HOME")
# Mounts a tmpfs over the cluster's directory, then bind-mounts this machine's directory into it.
ISOLATE_FILESYSTEM_SCRIPT = """
set -e
machine=$(pwd -P)
mount -t tmpfs none "${machine%/*}"
mkdir "$machine"
mount --no-canonicalize --bind . "$machine"
cd "$machine"
mount --bind hosts /etc/hosts
hostname "${machine##*/}"
cd work
exec "$@"
"""


class Machine:
    def __init__(self, name: str, scratch: ScratchDirectory, host: Host) -> None:
        self.name, self.scratch, self.host = name, scratch, host
        self.folder = scratch.path / name
        self.log_path = self.folder / "machine.log"
        self._reaper: subprocess.Popen[bytes] | None = None
        self._exit_code: int | None = None
        for subdirectory in ("home", "cache", "work"):
            (self.folder / subdirectory).mkdir(parents=True)
        self.temporary_directory = scratch.create_short_link(self.folder / "tmp")

    @property
    def environment(self) -> dict[str, str]:
        inherited = os.environ.keys() - self.excluded_variables
        return {name: os.environ[name] for name in inherited} | self.variables

    @property
    def excluded_variables(self) -> list[str]:
        """The caller's variables that configure credentials, clusters, caches or proxies."""
        return [
            name
            for name in os.environ
            if name.startswith(EXCLUDED_VARIABLE_PREFIXES) or name.lower().endswith("_proxy")
        ]

    @property
    def variables(self) -> dict[str, str]:
        return {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.folder / "home"),
            "XDG_CACHE_HOME": str(self.folder / "cache"),
            "DVC_SITE_CACHE_DIR": str(self.folder / "cache/dvc"),
            "TMPDIR": str(self.temporary_directory),
            "GLOO_SOCKET_IFNAME": self.host.interface,
            "NCCL_SOCKET_IFNAME": self.host.interface,
        }

    def start(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        if self._reaper:
            raise RuntimeError(f"{self.name} is already running.")
        working_directory = self.folder / "work"
        if isinstance(self.host, Namespace):
            working_directory = self.folder
            hosts = f"127.0.0.1 localhost\n{self.host.address} {self.name}\n"
            (self.folder / "hosts").write_text(hosts)
            unshare = (
                "unshare",
                "--mount",
                "--uts",
                "sh",
                "-c",
                ISOLATE_FILESYSTEM_SCRIPT,
                self.name,
            )
            command = [*self.host.command_prefix, *unshare, *command]
        with self.log_path.open("ab") as log:
            self._exit_code = None
            self._reaper = subprocess.Popen(
                [sys.executable, Path(__file__).with_name("process_reaper.py"), *command],
                cwd=working_directory,
                env=self.environment | dict(variables),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                pass_fds=[self.scratch.cleanup_pipe_fd],
                start_new_session=True,  # only the parent gets Ctrl-C, and shuts down in order
            )

    def poll_exit_code(self) -> int | None:
        """Return the command's exit code, or None while it runs. Its daemons may outlive it."""
        pipe = self._reaper.stdout if self._reaper else None
        if pipe and self._exit_code is None and select.select([pipe], [], [], 0)[0]:
            self._exit_code = int(pipe.readline() or 1)
        return self._exit_code

    def has_succeeded(self) -> bool:
        return self.poll_exit_code() == 0

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        """Poll `is_ready`. Raises RuntimeError if the command fails or the start times out."""
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not is_ready():
            if self.poll_exit_code() or time.monotonic() > deadline:
                log_tail = self.log_path.read_text(errors="replace")[-3000:]
                raise RuntimeError(f"{self.name} did not start. End of its log:\n{log_tail}")
            time.sleep(0.2)

    def is_listening(self, port: int) -> bool:
        def connect() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex((self.host.address, port)) == 0

        return self.host.call(connect)

    def processes(self) -> list[psutil.Process]:
        if not self._reaper:
            return []
        running = []
        for process in psutil.Process(self._reaper.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE:
                    running.append(process)
        return running

    def kill(self) -> None:
        if reaper := self._reaper:
            self._reaper = None
            reaper.communicate()

    def destroy(self) -> None:
        self.kill()
        self.host.close()
        shutil.rmtree(self.folder, ignore_errors=True)
