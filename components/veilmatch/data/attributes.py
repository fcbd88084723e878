"""Per-image attributes, such as a CSV manifest's other columns, by which metrics are grouped."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from veilmatch.data.tables import TEXT
from veilmatch.errors import DataError, SettingsError, truncate_text
from veilmatch.io.text import fold_heading, fold_name

ATTRIBUTES_TYPE = pa.map_(pa.string(), pa.string())
ATTRIBUTE_SCHEMA = pa.schema({"key": TEXT, "attributes": ATTRIBUTES_TYPE})
NO_GROUP = -1


def list_attribute_names(attributes: pa.ChunkedArray) -> list[str]:
    """Return the names that have a value in any row, sorted."""
    return sorted({name for chunk in attributes.chunks for name in chunk.keys.unique().to_pylist()})


@dataclass(frozen=True, eq=False)
class GroupLabels:
    """The value of one attribute for each of a set of images."""

    column: str
    names: list[str]
    indices: NDArray[np.intp]  # into `names`, or `NO_GROUP`

    @classmethod
    def build(cls, table: pa.Table, column: str, keys: NDArray[np.object_]) -> Self:
        """Look up `column` for the images `keys` in `table`, which has `ATTRIBUTE_SCHEMA`.

        Raises SettingsError if there is no such column, and DataError if its values are unusable.
        """
        column = _resolve_column(column, list_attribute_names(table["attributes"]))
        rows = pc.index_in(pa.array(keys, TEXT), table["key"])
        values = pc.map_lookup(table["attributes"].take(rows), column, "first")
        names = sorted(values.drop_null().unique().to_pylist())
        if not names:
            raise DataError(f"Cannot group by {column!r}: it is empty for every test image.")
        spellings: dict[str, str] = {}
        for name in names:
            if (other := spellings.setdefault(fold_name(name), name)) != name:
                raise DataError(
                    f"Cannot group by {column!r}: the manifest has both {truncate_text(other)!r} "
                    f"and {truncate_text(name)!r} in that column. Use one spelling."
                )
        indices = pc.index_in(values, pa.array(names)).fill_null(NO_GROUP)
        return cls(column, names, indices.to_numpy().astype(np.intp))


def _resolve_column(column: str, names: list[str]) -> str:
    for name in sorted(names, key=lambda name: name != column):
        if fold_heading(name) == fold_heading(column):
            return name
    hint = (
        f"Choose from {truncate_text(', '.join(names))}."
        if names
        else "List the images in a CSV manifest, and add that column."
    )
    raise SettingsError(
        f"Cannot group by {truncate_text(column)!r}: the dataset has no such attribute. {hint}"
    )
