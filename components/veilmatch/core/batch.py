"""Batches of arrays that are indexed and concatenated together, in NumPy or PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from array_api_compat import array_namespace, is_torch_array
from numpy.typing import NDArray

type Array = Any
"""A NumPy array in inference and in public results; a tensor in training and on a GPU."""


def get_namespace(values: Array) -> Any:
    """Return the array API namespace of `values`.

    NumPy implements the API itself, and its compatibility wrapper takes 0.2 s to import.
    """
    return np if isinstance(values, np.ndarray) else array_namespace(values)


def to_numpy(values: Array) -> NDArray[Any]:
    """Return `values` as a NumPy array, without a copy if they are on the CPU."""
    return np.asarray(values.detach().cpu() if is_torch_array(values) else values)


@dataclass(frozen=True, eq=False)
class ArrayBatch:
    """A dataclass whose array fields all have the same length on axis 0."""

    def get_arrays(self) -> dict[str, Array]:
        """Return the array fields by name, in the order of their declaration."""
        return {name: value for name, value in vars(self).items() if hasattr(value, "shape")}

    def map(self, function: Callable[[Array], Array]) -> Self:
        """Return a copy with `function` applied to each array field."""
        return replace(self, **{name: function(each) for name, each in self.get_arrays().items()})

    def __len__(self) -> int:
        return len(next(iter(self.get_arrays().values())))

    def __getitem__(self, index: Any) -> Self:
        """Select rows by slice, list, array or mask. A scalar index gives a batch of one."""
        is_scalar = isinstance(index, int) or getattr(index, "ndim", None) == 0
        selection = [int(index)] if is_scalar else index
        return self.map(lambda values: values[selection])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Concatenate one or more batches along axis 0."""
        columns = {name: [getattr(part, name) for part in parts] for name in parts[0].get_arrays()}
        arrays = {name: get_namespace(each[0]).concat(each) for name, each in columns.items()}
        return replace(parts[0], **arrays)


class BatchAccumulator[B: ArrayBatch]:
    """Copies batches into one allocation of `capacity` rows.

    Keeping many small results between a network's large temporaries would fragment the heap.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.row_count = 0

    def add(self, part: B) -> None:
        if self.row_count + len(part) > self.capacity:
            raise ValueError(f"the batches exceed the capacity of {self.capacity} rows")
        if not self.row_count:
            self._buffer = part.map(self._allocate)
        for name, values in part.get_arrays().items():
            getattr(self._buffer, name)[self.row_count : self.row_count + len(part)] = values
        self.row_count += len(part)

    @property
    def batch(self) -> B:
        """The rows that have been added, of which there must be at least one."""
        return self._buffer[: self.row_count]

    def _allocate(self, like: Array) -> Array:
        shape = (self.capacity, *like.shape[1:])
        return get_namespace(like).empty(shape, dtype=like.dtype, device=like.device)
