"""The output paths of the stages, relative to the workspace. `dvc.yaml` lists the same paths."""

import csv
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from veilmatch.artifacts.archive import ARCHIVE_NAME
from veilmatch.io.text import escape_formula

# `dvc exp run --temp` and `--queue` run in a temporary copy, and name the original in DVC_ROOT.
_DVC_ROOT = Path(os.environ.get("DVC_ROOT", ".")).resolve()
WORKSPACE = _DVC_ROOT if Path.cwd().is_relative_to(_DVC_ROOT / ".dvc" / "tmp") else Path()

CACHE = WORKSPACE / ".cache"  # downloads and checkpoints, which must survive a stage's rerun
DOWNLOADS = CACHE / "downloads"
OUTPUTS = Path("outputs")
MODEL_ARCHIVE = WORKSPACE / ARCHIVE_NAME  # every calibrated model, by id; not a DVC output

SPLITS = ("train", "validation", "calibration", "test")

FINGERPRINTS = OUTPUTS / "fingerprints.json"
RAW = OUTPUTS / "raw"
MANIFEST = OUTPUTS / "manifest"
BACKBONE_WEIGHTS = OUTPUTS / "weights" / "backbone" / "weights.safetensors"
FEATURE_WEIGHTS = OUTPUTS / "weights" / "features" / "weights.safetensors"
TOPOLOGIES = {n: OUTPUTS / "weights" / n / "topology.json" for n in ("backbone", "features")}
DETECTOR_WEIGHTS = OUTPUTS / "weights" / "detector" / "scrfd.onnx"
CROPS = OUTPUTS / "crops"  # one directory of shards for each split
REJECTED = OUTPUTS / "rejected.csv"
DUPLICATES = OUTPUTS / "duplicates.csv"
SPLITS_CHECKED = OUTPUTS / "splits_checked"
FEATURES = OUTPUTS / "features"  # the same directories and shards as CROPS
VISIBILITY = OUTPUTS / "visibility" / "weights.safetensors"
BEST_DGR = OUTPUTS / "tune" / "dgr.json"
BEST_SIAMESE = OUTPUTS / "tune" / "siamese.json"
TRIALS = OUTPUTS / "tune" / "trials.json"
NETWORKS = OUTPUTS / "networks"  # one safetensors file for each method
HISTORY = OUTPUTS / "history.csv"
SIAMESE_SCORES = OUTPUTS / "siamese"
MODEL = OUTPUTS / "model"
METRICS = OUTPUTS / "metrics.json"
SUMMARY = OUTPUTS / "summary.json"  # the DVC metrics file
VERIFICATION_CURVES = OUTPUTS / "plots" / "verification"  # one CSV file for each condition
OPEN_SET_CURVES = OUTPUTS / "plots" / "open_set"  # one CSV file for each gallery size
EXAMPLES = OUTPUTS / "examples.json"
ERRORS = OUTPUTS / "errors.json"
REPORT = OUTPUTS / "report.html"


def create_directory(directory: Path) -> None:
    """Create `directory` with a placeholder file, because DVC does not restore an empty one."""
    directory.mkdir(parents=True, exist_ok=True)
    if directory.parent == VERIFICATION_CURVES.parent:  # `dvc plots` parses every file in these
        directory = directory.parent
    (directory / ".keep").write_text("DVC does not restore empty directories.\n", encoding="utf-8")


def write_json(file: Path, value: Any) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps(value, indent=2, allow_nan=False, ensure_ascii=False)
    file.write_text(text + "\n", encoding="utf-8")


def write_csv(
    file: Path, columns: Sequence[str], rows: Sequence[Mapping[str, Any]], encoding: str = "utf-8"
) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", encoding=encoding, newline="") as stream:
        writer = csv.DictWriter(stream, columns)
        writer.writeheader()
        writer.writerows(
            {name: escape_formula(v) if isinstance(v, str) else v for name, v in row.items()}
            for row in rows
        )
