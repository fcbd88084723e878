"""Batched conversion between Python rows and Arrow tables, which bounds memory use."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import batched
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

ROW_BATCH_SIZE = 4096
TEXT = pa.large_string()  # millions of paths exceed the 2 GiB limit of `pa.string()`


def build_table(rows: Iterable[tuple[Any, ...]], schema: pa.Schema) -> pa.Table:
    batches = (
        pa.record_batch(list(zip(*batch, strict=True)), schema=schema)
        for batch in batched(rows, ROW_BATCH_SIZE, strict=False)
    )
    return pa.Table.from_batches(batches, schema)


def iterate_rows(table: pa.Table, *names: str) -> Iterator[tuple[Any, ...]]:
    for batch in table.select(names).to_batches(ROW_BATCH_SIZE):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def select_repeated_rows(table: pa.Table, name: str, *other_names: str) -> pa.Table:
    """Return the named columns and the `row` index of rows whose `name` value is not unique."""
    counts = pc.value_counts(table[name])
    values = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    indexed = table.select([name, *other_names]).append_column("row", [np.arange(len(table))])
    return indexed.filter(pc.is_in(table[name], values, skip_nulls=True))


def join_columns(left: pa.Table, right: pa.Table) -> pa.Table:
    return pa.table(left.columns + right.columns, left.column_names + right.column_names)


def replace_column(table: pa.Table, name: str, values: pa.ChunkedArray | pa.Array) -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), name, values)


def replace_cells(table: pa.Table, name: str, cells: Mapping[int, str]) -> pa.Table:
    """Return `table` with the text column `name` set to `cells[row]` in each row of `cells`."""
    if not cells:
        return table
    mask = np.zeros(len(table), bool)
    mask[list(cells)] = True
    values = pa.array([cells[row] for row in sorted(cells)], TEXT)
    return replace_column(table, name, pc.replace_with_mask(table[name], mask, values))
