"""The client of training_worker.py."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

WORKER_SCRIPT = Path(__file__).with_name("training_worker.py")


@dataclass(frozen=True)
class Worker:
    """A subprocess that writes one line of JSON for each line that it reads."""

    process: subprocess.Popen[str]

    def send_request(self, request: Any) -> None:
        print(json.dumps(request), file=self.process.stdin, flush=True)

    def read_response(self) -> Any:
        if not (line := self.process.stdout.readline()):
            raise RuntimeError(f"{self.process.args} exited with status {self.process.wait()}.")
        return json.loads(line)


@contextmanager
def start_training_worker(*arguments: object, **variables: str) -> Iterator[Worker]:
    """Run the worker with these arguments and environment variables, until the context exits."""
    with subprocess.Popen(
        [sys.executable, "-u", "-P", WORKER_SCRIPT, *map(str, arguments)],
        env=os.environ | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield Worker(process)
        except BaseException:
            process.terminate()  # it may be blocked on another rank
            raise
