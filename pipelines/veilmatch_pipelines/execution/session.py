"""Ray's environment variables, and the private Ray instance of a local stage."""

import os
import secrets
import shlex
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from veilmatch_pipelines.execution.cleanup_watchdog import list_descendants, run_cleanup_watchdog

OBJECT_STORE_BYTES = 2**30
LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DEDUP_LOGS": "0",
    "RAY_DISABLE_WORKER_LOG_PREFIX": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_TRAIN_ENABLE_PRINT_PATCH": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "TORCH_CPP_LOG_LEVEL": "ERROR",
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_task_oom_retries": "0",  # by default, a task that runs out of memory is retried for ever
    # Workers reuse the memory of large tensors instead of page-faulting it in at every step.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
}


def configure_private_ray() -> None:
    """Restrict Ray and the collectives to loopback. Ray reads these variables on import."""
    os.environ.update(
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # despite its name, selects loopback on Linux too
        RAY_enable_worker_prestart="0",  # prestarted workers lack the runtime_env and stay unused
        RAY_prestart_worker_first_driver="0",
        RAY_TRAIN_HEALTH_CHECK_INTERVAL_S="0.5",  # `ray.train.report` blocks for up to one interval
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        GLOO_SOCKET_IFNAME=LOOPBACK_INTERFACE,
        NCCL_SOCKET_IFNAME=LOOPBACK_INTERFACE,
    )


@contextmanager
def run_private_ray(cpu_count: int, gpu_count: int) -> Iterator[str]:
    """Run a single-node Ray instance. Yield its temporary directory, which is deleted with it."""
    import ray

    home, existing_processes = str(Path.home()), list_descendants()
    # Ray creates Unix sockets here, and their paths are limited to about 100 bytes.
    with tempfile.TemporaryDirectory(
        prefix="veilmatch", dir="/tmp", ignore_cleanup_errors=True
    ) as directory:
        # Without this file in its home directory, a head node queries cloud metadata addresses.
        Path(directory, "ray_bootstrap_config.yaml").write_text("{}", encoding="utf-8")
        os.environ["HOME"] = directory
        try:
            ray.init(
                address="local",
                num_cpus=cpu_count,
                num_gpus=gpu_count,
                include_dashboard=False,
                object_store_memory=OBJECT_STORE_BYTES,
                logging_level="warning",
                _temp_dir=directory,
                # Ray starts workers through a shell, and does not quote the executable's path.
                runtime_env={
                    "env_vars": {"HOME": home},
                    "py_executable": shlex.quote(sys.executable),
                },
            )
        finally:
            os.environ["HOME"] = home
        with run_cleanup_watchdog(directory, existing_processes):
            try:
                yield directory
            finally:
                ray.shutdown()


@contextmanager
def propagate_interrupt() -> Iterator[None]:
    """Undo Ray Train's SIGINT handler, which exits with status 0."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as error:
        raise KeyboardInterrupt from error
    finally:
        signal.signal(signal.SIGINT, handler)
