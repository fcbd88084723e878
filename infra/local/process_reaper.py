"""`process_reaper.py COMMAND...` runs a command and kills its descendants when stdin closes.

The kernel closes that pipe even if the parent process is killed. The command's output goes to
stderr and its exit code to stdout.
"""

import ctypes
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil

PR_SET_CHILD_SUBREAPER = 36


def reap_children(command: subprocess.Popen[bytes]) -> None:
    with suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            if pid == command.pid:
                with suppress(BrokenPipeError):
                    os.write(1, b"%d\n" % os.waitstatus_to_exitcode(status))


def main() -> None:
    # As a subreaper, this process adopts orphaned daemons and job drivers.
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        sys.exit("PR_SET_CHILD_SUBREAPER requires Linux 3.4 or later.")
    command = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL, stdout=sys.stderr)
    threading.Thread(target=reap_children, args=[command], daemon=True).start()
    sys.stdin.read()
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.05)


if __name__ == "__main__":
    main()
