"""InsightFace's `.bin` test sets: a pickle of (encoded images, whether each adjacent pair matches).

The unpickler resolves no real global, so a file cannot run code. NumPy arrays, in which some
copies store their images and labels, are read as plain bytes.
"""

import pickle
import threading
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from veilmatch.errors import DataError, truncate_text

SUFFIX = ".bin"
FOLD_COUNT = 10  # consecutive and of equal size, as InsightFace's evaluation splits them

_cache_lock = threading.Lock()


@dataclass(frozen=True, eq=False)
class PairBin:
    images: list[bytes]
    pairs: list[tuple[int, int, bool]]
    """Two indices into `images`, and the label. Of identical images, only the first is used."""


def is_pair_bin(file: Path) -> bool:
    return file.suffix.lower() == SUFFIX


def format_image_key(file: Path, index: int) -> str:
    return f"{file.name}:{index}"


def read_pair_bin(file: Path) -> PairBin:
    """Read `file`, or return the cached latest result. Raises `DataError` if it is invalid."""
    stat = file.stat()
    with _cache_lock:
        return _load_pair_bin(file.absolute(), stat.st_size, stat.st_mtime_ns)


@lru_cache(1)
def _load_pair_bin(file: Path, *_version: int) -> PairBin:
    with file.open("rb") as stream:
        try:
            return _parse_content(_RestrictedUnpickler(stream, encoding="bytes").load())
        except Exception as error:  # a corrupt pickle can raise almost any exception
            raise DataError(
                f"{file}: cannot be read as an InsightFace test set "
                f"({truncate_text(str(error) or type(error).__name__, 120)}). "
                "Copy or download it again."
            ) from error


def _parse_content(content: Any) -> PairBin:
    match content:
        case [list() | tuple() as encoded, list() | tuple() | _Array() as labels]:
            labels = list(_to_bytes(labels) if isinstance(labels, _Array) else labels)
        case _:
            raise ValueError("expected a list of images and a list of labels")
    if not labels or len(encoded) != 2 * len(labels):
        raise ValueError(f"it has {len(encoded)} images for {len(labels)} pairs")
    if not all(isinstance(label, int) and label in (0, 1) for label in labels):
        raise ValueError("a label is neither true nor false")
    images = list(map(cache(_to_bytes), encoded))  # repeated references share their memory
    first_indices: dict[bytes, int] = {}
    indices = [first_indices.setdefault(image, index) for index, image in enumerate(images)]
    return PairBin(images, list(zip(indices[::2], indices[1::2], map(bool, labels), strict=True)))


class _Array:
    """Stands in for a NumPy array or dtype, and keeps only the array's data."""

    def __init__(self, data: object = None, *_: object) -> None:
        self.data = data

    def __setstate__(self, state: tuple[object, ...]) -> None:
        self.data = state[-1]


def _to_bytes(value: object) -> bytes:
    match value.data if isinstance(value, _Array) else value:
        case bytes() | bytearray() as data:
            return bytes(data)
        case str() as text:  # how Python 3 writes bytes in protocol 2
            return text.encode("latin-1")
    raise ValueError(f"expected encoded bytes; got {type(value).__name__}")


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        match module.replace("._core.", ".core."), name:
            case "_codecs", "encode":
                return lambda text, _: text
            case (
                ("numpy", "ndarray" | "dtype")
                | ("numpy.core.multiarray", "_reconstruct")
                | ("numpy.core.numeric", "_frombuffer")
            ):
                return lambda *arguments: _Array(*arguments)  # a file could modify the class itself
            case "numpy.core.multiarray", "scalar":
                return lambda _, data: int.from_bytes(_to_bytes(data[:8]), "little")
        raise pickle.UnpicklingError(f"{module}.{name} is not allowed")
