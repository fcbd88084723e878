"""Progress bars on standard error."""

import sys
import threading
from collections.abc import Iterable

from tqdm import tqdm

# The default multiprocessing lock starts a resource tracker process in every worker.
tqdm.set_lock(threading.RLock())


def track_progress[T](items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    """Wrap `items` in a progress bar that appears after 2 s on a terminal, or 20 s in a log."""
    delay, interval = (2, 0.2) if sys.stderr.isatty() else (20, 30)
    return tqdm(items, label, total, delay=delay, mininterval=interval, maxinterval=3600)
