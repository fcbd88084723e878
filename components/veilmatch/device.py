"""PyTorch devices and numeric precision."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache

import torch
from torch import Tensor, nn

from veilmatch.core.batch import ArrayBatch
from veilmatch.errors import SettingsError

_precision_lock = threading.RLock()


def get_default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def resolve_device(name: str | torch.device | None) -> torch.device:
    """Return the device `name`, or the default for None. Raises SettingsError if it is unusable."""
    try:
        device = get_default_device() if name is None else torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise SettingsError(
            f"The device {str(name)!r} cannot be used here. Choose cpu, or a GPU such as cuda:0."
        ) from error
    return device


def is_host(device: torch.device) -> bool:
    """Return whether Python can read the values of `device` without waiting for queued work."""
    return device.type == "cpu"


def get_batch_size(device: torch.device) -> int:
    """Return the batch size for inference. On a CPU, small batches stay in the cache."""
    return 256 if device.type == "cuda" else 16


@cache
def supports_bfloat16(device_type: str) -> bool:
    """Return whether support is native: emulated bfloat16 is several times slower than float32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return device_type == "cpu" and any(capabilities.get(k) for k in ("avx512_bf16", "amx_bf16"))


def mixed_precision(device: torch.device, enabled: bool = True) -> AbstractContextManager[object]:
    """Return a context that computes in bfloat16 where `device` supports it."""
    return torch.autocast(device.type, torch.bfloat16, enabled and supports_bfloat16(device.type))


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Compute in IEEE float32, as onnxruntime does. By default, cuDNN rounds inputs to TF32."""
    backends = torch.backends.cudnn.conv, torch.backends.cuda.matmul  # type: ignore[attr-defined]
    with _precision_lock, mixed_precision(device, enabled=False):  # the flags are process-wide
        previous_values = [backend.fp32_precision for backend in backends]
        try:
            for backend in backends:
                backend.fp32_precision = "ieee"
            yield
        finally:
            for backend, value in zip(backends, previous_values, strict=True):
                backend.fp32_precision = value


def pin_for_device(values: Tensor, device: torch.device) -> Tensor:
    """Return host `values` in memory from which `device` can copy asynchronously."""
    if device.type != "cuda":
        return values
    with torch.cuda.device(device):  # a new thread would start on the first GPU
        return values.pin_memory()


def copy_to_device(values: Tensor, device: torch.device) -> Tensor:
    """Copy host `values` without waiting for the device's queued work, as `Tensor.to` would."""
    return pin_for_device(values, device).to(device, non_blocking=True)


def move_to_device[M: nn.Module](module: M, device: torch.device) -> M:
    """Move `module` to `device`, with its convolutions in the faster channels-last format."""
    for layer in module.to(device).modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)
    return module


def to_tensors[B: ArrayBatch](batch: B, device: torch.device | str = "cpu") -> B:
    """Return `batch` with its NumPy arrays or tensors as tensors on `device`."""
    return batch.map(lambda values: torch.as_tensor(values, device=device))
