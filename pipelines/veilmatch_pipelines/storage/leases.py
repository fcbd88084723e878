"""Leases in S3, which let one job or one `prune` at a time use a prefix, from any machine.

Each party writes its own lease before it lists the others', so at least one sees the other.
"""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from veilmatch.errors import VeilmatchError
from veilmatch_pipelines.storage.s3 import S3Storage

LEASES_DIRECTORY = "leases"
RENEWAL_INTERVAL_SECONDS: float = 30
WATCHDOG_INTERVAL_SECONDS = 1
EXPIRY_SECONDS = 300  # as other parties count it
VALIDITY_SECONDS: float = 270  # as the holder counts it; longer than the outage that a job survives


class Lease:
    """A lease of one `kind`, "job" or "prune"."""

    def __init__(self, storage: S3Storage, kind: str) -> None:
        self.storage, self.kind = storage, kind
        self.name = f"{LEASES_DIRECTORY}/{kind}-{uuid.uuid4().hex}"
        self._deadline = 0.0  # by the wall clock, which advances while a machine is suspended

    @contextmanager
    def hold(self, on_expiry: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Write and renew the lease. Once it has expired, a thread calls `on_expiry` repeatedly."""
        released = threading.Event()

        def renew_lease() -> None:
            while not released.wait(RENEWAL_INTERVAL_SECONDS) and self._is_valid():
                with suppress(Exception):  # the holder's own requests report an outage
                    deadline = self._write_object()
                    if self._is_valid():  # otherwise another party may have taken over
                        self._deadline = deadline

        def watch_deadline() -> None:  # on its own thread, because a renewal can block for minutes
            while not released.wait(WATCHDOG_INTERVAL_SECONDS):
                if not self._is_valid():
                    on_expiry()

        self._deadline = self._write_object()
        renewer = threading.Thread(target=renew_lease, daemon=True)
        renewer.start()
        threading.Thread(target=watch_deadline, daemon=True).start()
        try:
            yield
        except Exception:
            self.require_valid()  # `on_expiry` may have caused the error
            raise
        finally:
            released.set()
            with suppress(Exception):  # an undeleted lease expires
                renewer.join()
                self.storage.delete_files([self.name])

    def require_valid(self) -> None:
        """Raise VeilmatchError if the lease has expired."""
        if not self._is_valid():
            raise VeilmatchError(
                f"The lease on {self.storage.url} was not renewed for {VALIDITY_SECONDS:g} "
                "seconds, so another job may now hold it. Check the connection to S3, and retry."
            )

    def has_competitor(self, kind: str) -> bool:
        """Return whether another lease of this `kind` is unexpired, by the clock of S3."""
        leases = self.storage.list_objects(LEASES_DIRECTORY)
        now = leases.pop(self.name)["LastModified"]
        return any(
            name.startswith(f"{LEASES_DIRECTORY}/{kind}-")
            and (now - lease["LastModified"]).total_seconds() < EXPIRY_SECONDS
            for name, lease in leases.items()
        )

    def _is_valid(self) -> bool:
        return time.time() < self._deadline

    def _write_object(self) -> float:
        """Return the new deadline, which counts from before the request."""
        deadline = time.time() + VALIDITY_SECONDS
        self.storage.write_json(self.name, self.kind)
        return deadline
