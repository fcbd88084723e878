"""Identifies the worker errors that a retry would repeat, inside the wrappers that Ray adds."""

from collections.abc import Iterator
from contextlib import contextmanager

from veilmatch.errors import SettingsError, VeilmatchError

# PyTorch raises a plain RuntimeError when host memory, cuBLAS or cuDNN cannot allocate.
OUT_OF_MEMORY_MESSAGES = ("out of memory", "DefaultCPUAllocator", "_ALLOC_FAILED")
WRAPPED_ERROR_ATTRIBUTES = ("cause", "controller_failure", "health_check_failure")


def find_permanent_error(error: BaseException) -> VeilmatchError | None:
    """Return the error to report if `error` is or wraps a VeilmatchError or an out-of-memory error.

    Divergence is a VeilmatchError.
    """
    for cause in _list_causes(error):
        if isinstance(cause, VeilmatchError):
            return cause
        if _is_out_of_memory(cause):
            detail = str(cause).strip().partition("\n")[0].rstrip(".") or type(cause).__name__
            return SettingsError(
                f"A worker ran out of memory: {detail}. Use nodes with more memory or, for "
                "training, lower train.people_per_batch or tune.parallel_trials."
            )
    return None


@contextmanager
def unwrap_ray_errors() -> Iterator[None]:
    """Re-raise a worker's permanent error without the tracebacks that Ray wraps around it."""
    try:
        yield
    except Exception as error:
        if permanent_error := find_permanent_error(error):
            raise permanent_error from None
        raise


def _list_causes(error: BaseException) -> Iterator[BaseException]:
    """Yield the errors that `error` wraps, innermost first, and then `error`."""
    wrapped = [getattr(error, name, None) for name in WRAPPED_ERROR_ATTRIBUTES]
    if not isinstance(error, VeilmatchError):
        wrapped.append(error.__cause__)
    for cause in (*wrapped, *getattr(error, "worker_failures", {}).values()):
        if isinstance(cause, BaseException):
            yield from _list_causes(cause)
    yield error


def _is_out_of_memory(error: BaseException) -> bool:
    from ray.exceptions import OutOfMemoryError  # Ray's memory monitor has killed the worker

    return isinstance(error, MemoryError | OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(t in str(error) for t in OUT_OF_MEMORY_MESSAGES)
    )
