"""`veilmatch verify` in a new process, from start to exit, with its files in the page cache."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measurement import VEILMATCH_COMMAND
from benchmarks.speed.harness import WARMUP_ROUND, BenchmarkContext, Ratio

PEER_SCRIPT = Path(__file__).with_name("peer_facenet.py")
# A child's ru_maxrss starts at its parent's, so it is read through a small intermediate process.
PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL)
unit = 1 if sys.platform == "darwin" else 1024
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit)
"""


def run(context: BenchmarkContext) -> Iterator[Ratio]:
    files = context.list_images("lfw")
    options = "--model", context.require_path("face_model"), "--device", "cpu", "--face", "largest"
    commands = (
        (*VEILMATCH_COMMAND, "verify", *options, *["--exact"] * context.exact),
        (sys.executable, PEER_SCRIPT, context.require_path("facenet_weights")),
    )

    def verify_pair(command: tuple[object, ...], round_index: int) -> str:
        arguments = list(map(str, (*command, files[2 * round_index], files[2 * round_index + 1])))
        result = subprocess.run(arguments, capture_output=True, text=True)
        if not result.stdout:  # exit status 1 is a non-match, not an error
            raise RuntimeError(f"{arguments} printed no result: {result.stderr}")
        return result.stdout

    def run_round(command: tuple[object, ...], round_index: int) -> int:
        verify_pair(command, round_index)
        return 1

    ours, theirs = context.time_workloads(*(partial(run_round, command) for command in commands))
    our_bytes, their_bytes = (
        int(verify_pair((sys.executable, "-Sc", PEAK_MEMORY_SCRIPT, *command), WARMUP_ROUND))
        for command in commands
    )
    yield Ratio(
        work="`veilmatch verify` from a cold start",
        ours=ours,
        peer="a facenet-pytorch script",
        theirs=theirs,
        checks=f"peak memory {our_bytes / 2**20:,.0f} MiB; baseline {their_bytes / 2**20:,.0f} MiB",
    )
