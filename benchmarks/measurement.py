"""Runs a command on every core, and measures the time and memory of its process tree."""

import os
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

import click
import psutil

THREAD_LIMIT_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
)
MIN_SAMPLE_INTERVAL_SECONDS = 0.1
VEILMATCH_COMMAND = (sys.executable, "-m", "veilmatch")


class ResourceUsage(TypedDict):
    seconds: float  # wall time
    cpu: float  # seconds
    memory: int  # peak, in bytes


def measure_command(
    *command: object, directory: Path, log_file: Path, sample_usage: bool = True, **variables: str
) -> ResourceUsage:
    """Run `command` in `directory`, with the environment `variables` and no thread limits.

    Sampling `cpu` and `memory` costs up to a tenth of a core; without `sample_usage`, both are 0.
    Raises ClickException, with the end of `log_file`, if the command fails.
    """
    arguments = list(map(str, command))
    environment = {k: v for k, v in os.environ.items() if k not in THREAD_LIMIT_VARIABLES}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    start = time.perf_counter()
    with (
        log_file.open("wb") as log,
        subprocess.Popen(
            arguments, cwd=directory, env=environment | variables, stdout=log, stderr=log
        ) as process,
    ):
        try:
            cpu_seconds, peak_bytes = _sample_until_exit(process) if sample_usage else (0, 0)
            process.wait()
        except KeyboardInterrupt:  # the command also received SIGINT, and is stopping its children
            process.wait()
            raise
    if process.returncode:
        tail = "\n".join(log_file.read_text(errors="replace").splitlines()[-15:])
        raise click.ClickException(f"{shlex.join(arguments)} failed. {log_file} ends:\n{tail}")
    return {"seconds": time.perf_counter() - start, "cpu": cpu_seconds, "memory": peak_bytes}


def _sample_until_exit(process: subprocess.Popen[bytes]) -> tuple[float, int]:
    """Return the CPU seconds and the peak memory of `process` and its descendants."""
    root = psutil.Process(process.pid)
    tree, peak_bytes = {root}, 0  # an orphaned process stays in `tree`
    cpu_seconds: dict[psutil.Process, float] = {}
    while process.poll() is None:
        start, memory_infos = time.perf_counter(), []
        with suppress(psutil.Error):
            tree.update(root.children(recursive=True))
        tree = {member for member in tree if member.is_running()}
        for member in tree:
            with suppress(psutil.Error):
                memory_infos.append(member.memory_info())
                cpu_seconds[member] = sum(member.cpu_times()[:2])
        # Shared libraries are counted once.
        private_bytes = sum(info.rss - info.shared for info in memory_infos)
        shared_bytes = max((info.shared for info in memory_infos), default=0)
        peak_bytes = max(peak_bytes, private_bytes + shared_bytes)
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(MIN_SAMPLE_INTERVAL_SECONDS, 9 * (time.perf_counter() - start)))
    return sum(cpu_seconds.values()), peak_bytes
