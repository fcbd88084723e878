"""Reads checkpoints in the format of PyTorch before 1.6 into NumPy arrays, without PyTorch.

Such a file holds five pickles (magic number, version, platform, the saved object, storage keys),
then the element count and the bytes of each storage.
"""

import pickle
import zipfile
from collections import OrderedDict
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from veilmatch.errors import WeightsError

MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
STORAGE_DTYPES = {
    "BoolStorage": "?",
    "ByteStorage": "u1",
    "CharStorage": "i1",
    "ShortStorage": "<i2",
    "IntStorage": "<i4",
    "LongStorage": "<i8",
    "HalfStorage": "<f2",
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
}


def is_legacy_checkpoint(header: bytes) -> bool:
    """Return whether a file whose first 32 or more bytes are `header` has this format."""
    return MAGIC_NUMBER.to_bytes(10, "little") in header[:32]


def read_legacy_checkpoint(file: Path | zipfile.Path) -> Any:
    """Return the object saved in `file`, with a NumPy array in place of each tensor.

    Only built-in values, ordered dictionaries and tensors are unpickled; no code is executed.

    Raises:
        WeightsError: `file` is unreadable, truncated or holds any other type.
    """
    try:
        return _parse_checkpoint(file.read_bytes())
    except Exception as error:  # a corrupt pickle can raise almost any exception
        raise WeightsError(
            f"{file}: cannot be read as a legacy PyTorch checkpoint of plain tensors ({error})."
        ) from error


def _parse_checkpoint(content: bytes) -> Any:
    if not is_legacy_checkpoint(content):
        raise ValueError("the magic number is missing")
    stream = BytesIO(content)
    storages: dict[str, NDArray[Any]] = {}
    *_, saved_object, keys = (_Unpickler(stream, storages, len(content)).load() for _ in range(5))
    if sorted(keys) != sorted(storages):
        raise ValueError("the storage keys do not match the tensors")
    for key in keys:
        storage, count = storages[key], int.from_bytes(stream.read(8), "little")
        if count != storage.size or stream.readinto(storage.data) != storage.nbytes:
            raise EOFError("the file is truncated")
    return saved_object


class _Unpickler(pickle.Unpickler):
    """Resolves an allow-list of globals, and allocates the storages that tensors refer to."""

    def __init__(self, stream: BytesIO, storages: dict[str, NDArray[Any]], max_bytes: int) -> None:
        super().__init__(stream, encoding="latin-1")  # for strings that Python 2 wrote
        self.storages, self.available_bytes = storages, max_bytes

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *arguments: _view_storage(*arguments[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch" | "torch.cuda", _ if name in STORAGE_DTYPES:
                return STORAGE_DTYPES[name]
        raise pickle.UnpicklingError(f"{module}.{name} is not allowed")

    def persistent_load(self, pid: Any) -> NDArray[Any]:
        _, dtype, key, _, count, view = pid
        if dtype not in STORAGE_DTYPES.values() or view is not None:
            raise pickle.UnpicklingError("unsupported storage")
        if key not in self.storages:
            self.available_bytes -= count * np.dtype(dtype).itemsize
            if self.available_bytes < 0:
                raise EOFError("the file is truncated")
            self.storages[key] = np.zeros(count, dtype)
        return self.storages[key]


def _view_storage(
    storage: NDArray[Any], offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> NDArray[Any]:
    """Unlike `as_strided`, the `ndarray` constructor checks that the view is within bounds."""
    size = storage.itemsize
    return np.ndarray(shape, storage.dtype, storage, offset * size, [s * size for s in strides])
