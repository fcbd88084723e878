"""Every compared pair and its scores, as a Parquet file."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from veilmatch.data.attributes import NO_GROUP, GroupLabels
from veilmatch.evaluation.scoring import EncodedSet, score_pairs
from veilmatch.evaluation.verification import VerificationProtocol

FORMAT_VERSION = 1
METADATA_KEY = b"veilmatch.scores"
ROW_GROUP_SIZE = 65_536
SCORE_COLUMNS = {"dgr": "score", "backbone": "backbone_score"}
SIDES = ("first", "second")  # the reference and the probe


def write_scores(
    file: Path,
    protocol: VerificationProtocol,
    references: Mapping[str, EncodedSet],
    probes: Mapping[str, EncodedSet],
    groups: GroupLabels | None,
    metadata: Mapping[str, Any],
) -> None:
    """Score the protocol's pairs block by block, and write one row for each."""
    labels = protocol.labels
    texts = {"": labels.keys, "_identity": labels.identities, "_subject": labels.subjects}
    if groups:
        names = np.array(groups.names, object)[groups.indices]
        texts["_group"] = np.where(groups.indices == NO_GROUP, np.array(None), names)
    arrays = {suffix: pa.array(values, pa.string()) for suffix, values in texts.items()}
    schema = pa.schema(
        {side + suffix: pa.string() for suffix in arrays for side in SIDES}
        | {"same": pa.bool_(), "fold": pa.int32()}
        | dict.fromkeys(SCORE_COLUMNS.values(), pa.float32()),
        {METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION, **metadata})},
    )
    with pq.ParquetWriter(file, schema) as writer:
        for table in _iter_tables(protocol, references, probes):
            for batch in table.to_batches(ROW_GROUP_SIZE):
                columns = dict(zip(batch.column_names, batch.columns, strict=True)) | {
                    side + suffix: values.take(batch[side])
                    for suffix, values in arrays.items()
                    for side in SIDES
                }
                writer.write_table(pa.table(columns, schema=schema))


def _iter_tables(
    protocol: VerificationProtocol,
    references: Mapping[str, EncodedSet],
    probes: Mapping[str, EncodedSet],
) -> Iterator[pa.Table]:
    """Yield blocks in which `first` and `second` are row indices, not keys."""
    streams = [protocol.iter_scores(references[name], probes[name]) for name in SCORE_COLUMNS]
    for blocks in zip(*streams, strict=True):
        pairs, _, is_genuine = blocks[0]
        yield pa.table(
            dict(zip(SIDES, pairs.T, strict=True))
            | {"same": np.full(len(pairs), is_genuine), "fold": pa.nulls(len(pairs), pa.int32())}
            | dict(zip(SCORE_COLUMNS.values(), (block.scores for block in blocks), strict=True))
        )
    if table := protocol.fold_pairs:
        pairs = np.column_stack([table[side] for side in SIDES])
        for name, column in SCORE_COLUMNS.items():
            scores = score_pairs(references[name], probes[name], pairs)
            table = table.append_column(column, [scores])
        yield table


def is_score_file(file: Path) -> bool:
    try:
        return METADATA_KEY in (pq.read_schema(file).metadata or {})
    except OSError, pa.ArrowException:
        return False
