"""Thread pools for per-image work."""

import os
import subprocess
import sys

import pytest

from veilmatch.runtime import threads

FORK_SCRIPT = """
import os, signal, time, torch
from veilmatch.runtime.threads import map_in_threads

def run_parallel_work():
    map_in_threads(time.sleep, [0.01] * 4)
    assert torch.ones(1_000_000).sum() == 1_000_000

torch.set_num_threads(2)
run_parallel_work()
if not os.fork():
    signal.alarm(20)
    run_parallel_work()
    os._exit(0)
assert os.wait()[1] == 0
"""


def test_map_preserves_order(monkeypatch):
    monkeypatch.setattr(threads, "get_thread_count", lambda: 3)
    assert threads.map_in_threads(abs, range(0, -50, -1)) == list(range(50))


@pytest.mark.parametrize(("limit", "expected"), [("3", 3), ("0", 7), ("", 7), ("many", 7)])
def test_thread_count_without_pytorch(monkeypatch, limit, expected):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 7)
    assert threads.get_thread_count() == expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires fork")
def test_forked_child_does_not_deadlock():
    subprocess.run([sys.executable, "-c", FORK_SCRIPT], check=True, timeout=120)
