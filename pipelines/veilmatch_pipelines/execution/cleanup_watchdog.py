"""Kills a private Ray instance's processes and deletes its directory when the driver exits.

Ray's agents would outlive a killed driver by a minute, and its directory would never be deleted.
"""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def run_cleanup_watchdog(directory: str, excluded: list[psutil.Process]) -> Iterator[None]:
    """Start a process that cleans up `directory` and all current descendants but `excluded`."""
    pids = [str(process.pid) for process in set(list_descendants()) - set(excluded)]
    command = [sys.executable, "-P", __file__, directory, *pids]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield


def list_descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def _clean_up_on_exit(directory: str, *pids: str) -> None:
    processes = []  # psutil does not signal a later process that reuses a pid
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            processes.append(psutil.Process(int(pid)))
    sys.stdin.read()  # returns when the driver closes the pipe or dies
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    _clean_up_on_exit(*sys.argv[1:])
