"""Renders the other stages' outputs as one HTML page."""

import csv
import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from veilmatch.core.config import DgrConfig
from veilmatch.data.manifest import Manifest
from veilmatch.data.shards import CropStore
from veilmatch.data.tables import TEXT
from veilmatch.evaluation.roc import Curve
from veilmatch.model_folder import Model
from veilmatch.report.examples import draw_examples
from veilmatch.report.page import render_report
from veilmatch.report.results import Results
from veilmatch.report.thumbnails import draw_thumbnails
from veilmatch_pipelines.params.schema import CONTROL_METHOD, DERIVED_FIELDS, Params
from veilmatch_pipelines.workspace import outputs


def run(params: Params) -> None:
    params = params.with_tuned_values(outputs.BEST_DGR).with_tuned_values(outputs.BEST_SIAMESE)
    manifest = Manifest.read(outputs.MANIFEST, ("identity", "subject", "split"))
    results = Results(
        title=params.report.title,
        note=params.report.note,
        subject=params.crop_spec.subject,
        metrics=json.loads(outputs.METRICS.read_bytes()),
        verification_curves=_read_curves(outputs.VERIFICATION_CURVES),
        open_set_curves=_read_curves(outputs.OPEN_SET_CURVES),
        siamese=params.siamese,
        repeats=params.open_set.repeats,
        trials=json.loads(outputs.TRIALS.read_bytes()),
        best_values={
            "dgr": json.loads(outputs.BEST_DGR.read_bytes()),
            "siamese": json.loads(outputs.BEST_SIAMESE.read_bytes()),
        },
        splits=manifest.count_by_split(),
        rejected=_read_key_rows(outputs.REJECTED, "key"),
        duplicates=_read_key_rows(outputs.DUPLICATES, "test_key", "other_key"),
        skipped=manifest.skipped,
        settings=params.model_dump(
            mode="json", exclude=DERIVED_FIELDS | {"report": True, "resources": True}
        ),
    )
    if params.train.enabled:
        results = _add_model_results(results, params)
    outputs.REPORT.write_text(render_report(results), encoding="utf-8", newline="\n")
    print(f"The report is {outputs.REPORT.absolute()}")


def _add_model_results(results: Results, params: Params) -> Results:
    model = Model.open(outputs.MODEL)
    designs = params.get_model_specs() | params.get_scorings()
    # Without pretrained weights, the metrics name the equally trained network "backbone".
    aliases = {} if params.backbone.pretrained else {CONTROL_METHOD: "backbone"}
    errors = json.loads(outputs.ERRORS.read_bytes())
    if params.report.images:
        store, pairs = CropStore.open(outputs.CROPS / "test"), outputs.EXAMPLES.read_bytes()
        results = replace(
            results,
            examples=draw_examples(model, store, json.loads(pairs)),
            thumbnails=draw_thumbnails(store, model.crop_spec, errors),
        )
    return replace(
        results,
        designs={
            aliases.get(name, name): design
            for name, design in designs.items()
            if isinstance(design, DgrConfig)
        },
        history={
            aliases.get(name, name): rows
            for name, rows in _read_rows_by_method(outputs.HISTORY).items()
        },
        frozen_backbone=params.train.freeze == "backbone",
        vector_size=model.impostors.vectors.shape[-1],
        errors=errors,
        model_id=model.id,
    )


def _read_key_rows(file: Path, *key_columns: str) -> list[dict[str, str]]:
    """Return the rows of a CSV file, without the apostrophe that escapes a key as a formula."""
    rows = _read_rows(file)
    quoted = pa.array([row[c] for row in rows for c in key_columns if row[c].startswith("'")], TEXT)
    if not quoted:
        return rows
    keys = Manifest.read(outputs.MANIFEST, ["key"]).photos["key"]
    escaped_keys = set(quoted.filter(pc.invert(pc.is_in(quoted, keys))).to_pylist())
    return [row | {c: row[c][1:] for c in key_columns if row[c] in escaped_keys} for row in rows]


def _read_curves(directory: Path) -> dict[str, dict[str, Curve]]:
    return {
        file.stem: {
            method: Curve(*np.transpose([(row["fpr"], row["tpr"]) for row in rows]))
            for method, rows in _read_rows_by_method(file).items()
        }
        for file in directory.glob("*.csv")
    }


def _read_rows_by_method(file: Path) -> dict[str, list[dict[str, float]]]:
    methods = defaultdict(list)
    for row in _read_rows(file):
        method = row.pop("method")
        methods[method].append({name: float(value) for name, value in row.items() if value})
    return dict(methods)


def _read_rows(file: Path) -> list[dict[str, str]]:
    with file.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))
