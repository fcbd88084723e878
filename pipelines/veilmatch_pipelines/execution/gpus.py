"""Finds the GPUs that CUDA can use. NVML, which PyTorch and Ray count with, also lists others."""

import json
import os
import platform
import subprocess
import sys
from functools import cache

from veilmatch.errors import SettingsError

VISIBLE_DEVICES_VARIABLE = "CUDA_VISIBLE_DEVICES"


@cache
def select_usable_gpus() -> tuple[int, str]:
    """Hide this machine's unusable GPUs. Return the usable count, and why the others are not."""
    import torch

    if not (device_count := torch.cuda.device_count()):
        return 0, ""
    # A subprocess, because the probe leaves a CUDA context in the memory of each GPU.
    command = [sys.executable, "-P", "-m", __name__, str(device_count)]
    probe = subprocess.run(command, capture_output=True, text=True)
    errors: list[str | None] = [f"the probe exited with code {probe.returncode}"] * device_count
    if probe.returncode == 0:
        errors = json.loads(probe.stdout.splitlines()[-1])
    visible_devices = os.environ.get(VISIBLE_DEVICES_VARIABLE)
    device_ids = visible_devices.split(",") if visible_devices else map(str, range(device_count))
    error_by_id = dict(zip(device_ids, errors, strict=False))
    usable_ids = [device_id for device_id, error in error_by_id.items() if not error]
    reason = " ".join(
        f"CUDA cannot use GPU {device_id}: {error}."
        for device_id, error in error_by_id.items()
        if error
    )
    if reason:
        os.environ[VISIBLE_DEVICES_VARIABLE] = ",".join(usable_ids)
        print(f"{reason} Using {len(usable_ids)} of {device_count} GPUs.", file=sys.stderr)
    return len(usable_ids), reason


def require_assigned_gpu() -> None:
    """Raise SettingsError if Ray has assigned this worker a GPU that CUDA cannot use."""
    import ray

    if gpu_ids := ray.get_gpu_ids():
        # Ray Train makes the GPUs of all of a node's workers visible to each of them.
        visible_ids = os.environ[VISIBLE_DEVICES_VARIABLE].split(",")
        if error := _probe_gpu(visible_ids.index(str(gpu_ids[0]))):
            raise SettingsError(
                f"CUDA cannot use GPU {gpu_ids[0]} of the node {platform.node()}: {error}. "
                "Repair or remove the node, or set resources.gpus to 0."
            )


def _probe_gpu(index: int) -> str | None:
    """Run a kernel on the device `index`. Return the first line of the error, if it fails."""
    import torch

    try:
        torch.ones(1, device=f"cuda:{index}").add_(1).item()
    except (RuntimeError, AssertionError) as error:  # a CPU-only build raises AssertionError
        return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return None


if __name__ == "__main__":
    print(json.dumps([_probe_gpu(index) for index in range(int(sys.argv[1]))]))
