"""Thread pools for per-image work. onnxruntime and OpenCV release the GIL."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache


def get_thread_count() -> int:
    """Return PyTorch's thread count if it is loaded, else `OMP_NUM_THREADS` or the CPU count."""
    if get_num_threads := getattr(sys.modules.get("torch"), "get_num_threads", None):
        return get_num_threads()
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return (limit.isdecimal() and int(limit)) or os.process_cpu_count() or 1


def map_in_threads[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Apply `function` to `items`, preserving their order. Calls must not be nested."""
    thread_count = get_thread_count()
    if thread_count == 1 or len(items) < 2:
        return [function(item) for item in items]
    return list(_get_pool(thread_count).map(function, items))


@cache
def _get_pool(thread_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count, "veilmatch")


def _reset_after_fork() -> None:
    """A child inherits no threads: it would deadlock on its parent's executor or OpenMP pool."""
    _get_pool.cache_clear()
    if set_num_threads := getattr(sys.modules.get("torch"), "set_num_threads", None):
        set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
