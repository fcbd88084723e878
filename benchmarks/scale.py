"""Measures how each stage's time and peak memory grow from one copy of LFW to ten.

    python -m benchmarks.scale LFW WORK [--photos N] [--dvc]

The network is tiny and untrained, so the results show the pipeline's overhead, and the error rates
are meaningless. It needs Linux, and an idle machine for its wall times.
To resume after an interruption, run it again with the same WORK.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import click
from ruamel.yaml import YAML

from benchmarks.measurement import measure_command
from veilmatch.errors import VeilmatchError
from veilmatch.io.discovery import find_images
from veilmatch.io.files import write_atomically
from veilmatch.io.progress import track_progress
from veilmatch_pipelines.cli.summary import format_table
from veilmatch_pipelines.params.schema import PARAMS_FILE
from veilmatch_pipelines.stages import STAGES
from veilmatch_pipelines.workspace import outputs
from veilmatch_pipelines.workspace.creation import init_workspace

COPY_COUNTS = (1, 10)
NETWORK = "test_resnet"  # timm's smallest
PARAM_OVERRIDES: dict[str, dict[str, Any]] = {
    "data": {"layout": "casia-webface"},  # subject directories; the central face is the labeled one
    "splits": {"validation": 0.1, "calibration": 0.2, "test": 0.2, "validation_calibrates": False},
    "features": {"variant": NETWORK},
    "backbone": {"variant": NETWORK},
    "graph": {"nodes": 16, "visibility": True},
    "visibility": {"steps": 10},
    "train": {"steps": 20, "validate_every": 10, "loss": {"distillation_weight": 1.0}},
    "tune": {"trials": 2, "steps": 3},
    "siamese": {"steps": 3, "width": 256, "z": {"choice": [1, 2]}},
    "open_set": {"gallery_sizes": [5, 20], "repeats": 3},
    "evaluate": {"occlusions": [0.3]},
}
DQT_MARKER = b"\xff\xdb"  # in a JPEG, followed by a length, a table id and 64 quantization steps
COLUMNS = (("seconds", "s", 1), ("cpu", "CPU s", 1), ("memory", "MiB", 2**20))  # key, label, unit

type StageMetrics = dict[str, dict[str, float]]


def perturb_jpeg(jpeg: bytes, copy_index: int) -> bytes:
    """Change one quantization step, so that each copy has different bytes and pixels."""
    offset = jpeg.index(DQT_MARKER) + 6 + copy_index
    return jpeg[:offset] + bytes([jpeg[offset] % 255 + 1]) + jpeg[offset + 1 :]


def create_dataset(files: list[Path], copy_count: int, output_directory: Path) -> None:
    if output_directory.exists():
        return
    temporary_directory = output_directory.with_suffix(".partial")
    shutil.rmtree(temporary_directory, ignore_errors=True)
    for file in track_progress(files, f"Copying {copy_count} times"):
        jpeg = file.read_bytes()
        if DQT_MARKER not in jpeg:
            raise click.UsageError(f"{file} is a corrupt JPEG. Download LFW again.")
        for copy_index in range(copy_count):
            subject_directory = temporary_directory / f"{file.parent.name}-{copy_index}"
            subject_directory.mkdir(parents=True, exist_ok=True)
            (subject_directory / file.name).write_bytes(perturb_jpeg(jpeg, copy_index))
    temporary_directory.rename(output_directory)


def write_weights(file: Path) -> None:
    """Write random weights in a subprocess, so that this process does not import PyTorch."""
    code = (
        "import sys, timm, torch; torch.manual_seed(0); "
        "torch.save(timm.create_model(sys.argv[1]).state_dict(), sys.argv[2])"
    )
    subprocess.run([sys.executable, "-c", code, NETWORK, file], check=True)


def create_workspace(workspace: Path, dataset_directory: Path, weights_file: Path) -> None:
    shutil.rmtree(workspace, ignore_errors=True)
    init_workspace(workspace, "quickstart", str(dataset_directory), str(weights_file))
    yaml = YAML()
    params = yaml.load(workspace / PARAMS_FILE)
    for section, values in PARAM_OVERRIDES.items():
        params[section].update(values)
    yaml.dump(params, workspace / PARAMS_FILE)


def reset_stage(stage: str, workspace: Path) -> None:
    """Delete the stage's outputs, as DVC does, and the cache entries of an interrupted attempt."""
    definition = YAML(typ="safe").load(workspace / "dvc.yaml")["stages"][stage]
    outs = [*definition["outs"], *definition.get("metrics", [])]
    stale = [workspace / (out if isinstance(out, str) else next(iter(out))) for out in outs]
    cached = {str(path.relative_to(workspace)) for path in (workspace / outputs.CACHE).rglob("*")}
    snapshot = workspace / f"{stage}.before.json"
    if snapshot.exists():
        stale += [workspace / name for name in cached.difference(json.loads(snapshot.read_bytes()))]
    else:
        save_json(sorted(cached), snapshot)
    for path in stale:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def get_disk_usage(directory: Path) -> int:
    """Return the size in bytes, counting hard links once."""
    stats = (path.lstat() for path in directory.rglob("*"))
    return sum({stat.st_ino: stat.st_size for stat in stats}.values())


def save_json(value: Any, file: Path) -> None:
    with write_atomically(file) as temporary_path:
        outputs.write_json(temporary_path, value)


def format_results(small: StageMetrics, large: StageMetrics) -> str:
    columns = {"Stage": list(STAGES)}
    for key, label, unit in (*COLUMNS, ("disk", "disk MiB", 2**20)):
        for copy_count, metrics in zip(COPY_COUNTS, (small, large), strict=True):
            columns[f"{label} ×{copy_count}"] = [f"{metrics[s][key] / unit:,.0f}" for s in STAGES]
        if key != "disk":
            columns[f"{label} ratio"] = [f"{large[s][key] / small[s][key]:.2f}" for s in STAGES]
    return format_table(list(columns), list(map(list, zip(*columns.values(), strict=True))))


@click.command(help=__doc__)
@click.argument("lfw", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("work", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.option("--photos", "max_images", type=click.IntRange(1), help="Use the first N images.")
@click.option("--dvc", is_flag=True, help="Run through `dvc repro`, which includes its hashing.")
def main(lfw: Path, work: Path, max_images: int | None, dvc: bool) -> None:
    files = [file for file in find_images([lfw]).files if file.suffix == ".jpg"][:max_images]
    if not files:
        raise click.UsageError(f"LFW must be a directory with .jpg images; got {lfw}.")
    results_file, weights_file = work / "scale.json", work / "weights.pt"
    setup = {"photos": len(files), "dvc": dvc, "settings": PARAM_OVERRIDES}
    results: dict[str, Any] = {"setup": setup, "copies": {str(n): {} for n in COPY_COUNTS}}
    if results_file.exists():
        results = json.loads(results_file.read_bytes())
        if results["setup"] != setup:
            raise click.UsageError(f"{work} contains a run with other options. Use a new WORK.")
    elif work.exists() and any(work.iterdir()):
        raise click.UsageError(f"WORK must be a new or empty directory; got {work}.")
    save_json(results, results_file)

    command = ("dvc", "repro", "--force", "--single-item") if dvc else (".bin/veilmatch", "stage")
    for copy_count in COPY_COUNTS:
        metrics = results["copies"][str(copy_count)]
        dataset, workspace = work / f"photos-{copy_count}", work / f"workspace-{copy_count}"
        if not metrics:
            create_dataset(files, copy_count, dataset)
            if copy_count == COPY_COUNTS[0]:
                write_weights(weights_file)
            create_workspace(workspace, dataset, weights_file)
        for stage in [stage for stage in STAGES if stage not in metrics]:
            reset_stage(stage, workspace)
            initial_bytes, log_file = get_disk_usage(workspace), work / f"{stage}-{copy_count}.log"
            usage = measure_command(*command, stage, directory=workspace, log_file=log_file)
            metrics[stage] = {**usage, "disk": get_disk_usage(workspace) - initial_bytes}
            save_json(results, results_file)
            summary = f"{usage['seconds']:,.0f} s, {usage['memory'] / 2**20:,.0f} MiB"
            click.echo(f"{copy_count * len(files):,} images, {stage}: {summary}", err=True)

    click.echo(f"{len(files):,} images per copy. The results are in {results_file}.")
    click.echo(format_results(*results["copies"].values()))


if __name__ == "__main__":
    try:
        main()
    except VeilmatchError as error:
        click.echo(error, err=True)
        sys.exit(2)
