"""Templates in bulk, as a Parquet file."""

import json
import logging
from collections import Counter
from collections.abc import Iterable
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from veilmatch.core.results import Embedding
from veilmatch.core.template import Template
from veilmatch.errors import DataError
from veilmatch.io.output import PathLike
from veilmatch.io.text import escape_surrogates

FORMAT_VERSION = 1
METADATA_KEY = b"veilmatch"
ROW_GROUP_SIZE = 512
LABEL_COLUMNS = {
    "path": pa.string(),
    "status": pa.string(),
    "reason": pa.string(),
    "face": pa.int32(),
    "box": pa.list_(pa.float32()),
}

log = logging.getLogger(__name__)


def write_templates(file: Path, embeddings: Iterable[Embedding], example: Template) -> Counter[str]:
    """Write `embeddings` with the model id and shapes of `example`. Return row counts by status."""
    shapes = {name: list(values.shape[1:]) for name, values in example.get_arrays().items()}
    metadata = {"format_version": FORMAT_VERSION, "model_id": example.model_id, "shapes": shapes}
    columns = LABEL_COLUMNS | dict.fromkeys(shapes, pa.list_(pa.float32()))
    schema = pa.schema(columns, {METADATA_KEY: json.dumps(metadata)})
    counts = Counter(ok=0, failed=0)
    with pq.ParquetWriter(file, schema, use_dictionary=False) as writer:
        for rows in batched(map(_to_row, embeddings), ROW_GROUP_SIZE, strict=False):
            writer.write_table(pa.Table.from_pylist(rows, schema))
            counts.update(row["status"] for row in rows)
    file.chmod(0o600)
    return counts


def read_templates(file: PathLike) -> tuple[list[str], Template]:
    """Return the paths and templates in a file that `embed` wrote, without its failed rows.

    Raises DataError if `file` is missing, corrupt or in another format.
    """
    try:
        table = pq.read_table(Path(file).expanduser(), filters=[("status", "==", "ok")])
        metadata = json.loads(table.schema.metadata[METADATA_KEY])
        if metadata["format_version"] > FORMAT_VERSION:
            raise DataError(f"{file} was written by a later veilmatch. Upgrade veilmatch.")
        fields = {
            name: np.array(table[name].combine_chunks().flatten()).reshape(len(table), *shape)
            for name, shape in metadata["shapes"].items()
        }
        return table["path"].to_pylist(), Template(**fields, model_id=metadata["model_id"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DataError(
            f"{file} is missing, corrupt or not a template file. Write it with `embed`."
        ) from error


def is_template_file(file: Path) -> bool:
    try:
        return METADATA_KEY in (pq.read_schema(file).metadata or {})
    except OSError, ValueError:
        return False


def _to_row(embedding: Embedding) -> dict[str, Any]:
    row: dict[str, Any] = {"path": escape_surrogates(embedding.path)}
    if embedding.template is None:
        log.warning("%s", embedding.failure)
        return row | {"status": "failed", "reason": escape_surrogates(str(embedding.failure))}
    fields = {name: values.ravel() for name, values in embedding.template.get_arrays().items()}
    return row | {"status": "ok", "face": embedding.face, "box": embedding.box} | fields
