"""A sampling profiler, which Python imports in every process with this directory on PYTHONPATH.

It logs the time spans in which the process is active: in veilmatch's code, not in an import or Ray.
"""

import os
import sys
import threading
import time
from pathlib import Path
from types import FrameType

SAMPLE_INTERVAL_SECONDS = 0.02
OVERHEAD_PREFIXES = (
    "importlib.",
    "ray.",
    "veilmatch_pipelines.execution.cleanup_watchdog.",
    "veilmatch_pipelines.execution.executor.",
    "veilmatch_pipelines.execution.session.",
)
PREFIXES = (*OVERHEAD_PREFIXES, "veilmatch.", "veilmatch_pipelines.")


def is_active(frame: FrameType | None) -> bool:
    modules = []  # innermost first
    while frame:
        modules.append(f"{frame.f_globals.get('__name__')}.")
        frame = frame.f_back
    if any("importlib._bootstrap" in module or "_frozen_importlib" in module for module in modules):
        return False
    innermost = next((module for module in modules if module.startswith(PREFIXES)), None)
    return innermost is not None and not innermost.startswith(OVERHEAD_PREFIXES)


def record_spans(output_directory: str) -> None:
    with Path(output_directory, str(os.getpid())).open("a", buffering=1, encoding="utf-8") as log:
        start = None
        while True:
            time.sleep(SAMPLE_INTERVAL_SECONDS)
            end = time.time() if any(map(is_active, sys._current_frames().values())) else None
            if start and end:
                log.write(f"{start} {end}\n")
            start = end


if directory := os.environ.get("VEILMATCH_BENCH_SPANS"):
    threading.Thread(target=record_spans, args=[directory], daemon=True).start()
