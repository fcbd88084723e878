"""Reads, validates and writes weights files. Reading never executes code from the file."""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from veilmatch.errors import WeightsError
from veilmatch.io.files import write_atomically
from veilmatch.io.legacy_checkpoint import is_legacy_checkpoint, read_legacy_checkpoint


class _SkipInitializers(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if getattr(function, "__module__", None) == nn.init.__name__:
            return kwargs["tensor"]
        return function(*args, **kwargs or {})


def skip_initialization() -> AbstractContextManager[object]:
    """Skip `nn.init` for layers built in this thread. The caller must then load their weights."""
    return _SkipInitializers()


def read_state(file: Path) -> dict[str, Tensor]:
    """Return the state dict in a safetensors or PyTorch file, without training wrappers.

    Raises WeightsError if `file` cannot be opened, is corrupt or holds no named tensors.
    """
    try:
        stream = file.open("rb")
    except OSError as error:
        remedy = "permissions" if isinstance(error, PermissionError) else "path"
        raise WeightsError(
            f"{file}: cannot open the weights ({error.strerror}). Check the file's {remedy}."
        ) from error
    try:
        with stream:
            stored = _deserialize(stream)
    except Exception as error:  # corrupt files raise nearly every exception type
        raise WeightsError(
            f"{file}: is corrupt, or is not a safetensors or PyTorch file of plain tensors. "
            "Download or copy it again."
        ) from error

    if isinstance(stored, Mapping):
        stored = stored.get("state_dict", stored)
    state = {
        str(name).removeprefix("module."): torch.as_tensor(value)
        for name, value in (stored.items() if isinstance(stored, Mapping) else ())
        if isinstance(value, Tensor | np.ndarray)
    }
    if not state:
        raise WeightsError(f"{file}: holds no named tensors. Use a file with a `state_dict`.")
    return state


def load_state(
    module: nn.Module,
    state: Mapping[str, Tensor],
    source: Path | str,
    *,
    ignore: tuple[str, ...] = (),
) -> None:
    """Load `state` into `module`, or change nothing and raise WeightsError that names `source`.

    Names that start with a prefix in `ignore` are skipped on both sides. An empty buffer, whose
    shape training determines, is resized to the shape in `state`.
    """
    expected = {k: v for k, v in module.state_dict().items() if not k.startswith(ignore)}
    actual = {k: v for k, v in state.items() if not k.startswith(ignore)}
    mismatches = {
        # Files from early PyTorch releases lack this counter, which affects no output.
        "missing": [k for k in expected if k not in actual and "num_batches_tracked" not in k],
        "unexpected": [k for k in actual if k not in expected],
        "of the wrong shape": [
            f"{k} is {tuple(v.shape)}, not {tuple(expected[k].shape)}"
            for k, v in actual.items()
            if k in expected and expected[k].shape not in (v.shape, (0,))
        ],
    }
    if any(mismatches.values()):
        details = "; ".join(_describe_tensors(*item) for item in mismatches.items() if item[1])
        raise WeightsError(
            f"{source}: these weights were made for another network: {details}. "
            "Use weights for this backbone, or select the backbone that they belong to."
        )
    if non_finite := [k for k, v in actual.items() if not _is_finite(v)]:
        raise WeightsError(
            f"{source}: the weights are corrupt: {_describe_tensors('not finite', non_finite)}. "
            "Download or train them again."
        )
    for name, value in actual.items():
        if expected[name].shape == (0,):
            module.get_buffer(name).resize_(value.shape)
    module.load_state_dict(actual, strict=False)


def load_weights(module: nn.Module, file: Path) -> None:
    load_state(module, read_state(file), file)


def save_weights(module: nn.Module, file: Path) -> None:
    """Write the state dict of `module` to `file` as safetensors, atomically."""
    state = {name: value.detach().cpu().contiguous() for name, value in module.state_dict().items()}
    with write_atomically(file) as temporary_path:
        temporary_path.write_bytes(save(state))  # save_file ignores the umask: its mode is 0600


def _deserialize(stream: BinaryIO) -> object:
    header = stream.read(32)
    if header[8:9] == b"{":  # safetensors: eight bytes of length, then a JSON object
        return load_file(stream.name)
    if is_legacy_checkpoint(header):  # which `weights_only=True` does not read
        return read_legacy_checkpoint(Path(stream.name))
    stream.seek(0)
    return torch.load(stream, map_location="cpu", weights_only=True)


def _is_finite(values: Tensor) -> bool:
    """Check the sum first: if it is finite so are all values, and it is ten times faster."""
    return math.isfinite(values.sum()) or bool(values.isfinite().all())


def _describe_tensors(kind: str, names: list[str]) -> str:
    count = "1 tensor is" if len(names) == 1 else f"{len(names)} tensors are"
    return f"{count} {kind} ({', '.join(names[:2])}{', ...' if len(names) > 2 else ''})"
