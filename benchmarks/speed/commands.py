"""The time and peak memory of whole commands, on a small and a large input, using every core."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.measurement import VEILMATCH_COMMAND, ResourceUsage, measure_command
from benchmarks.speed.embed_large import write_large_image
from benchmarks.speed.harness import BenchmarkContext, format_duration
from veilmatch_pipelines.params.schema import PARAMS_FILE
from veilmatch_pipelines.workspace import outputs
from veilmatch_pipelines.workspace.creation import init_workspace

IMAGE_COUNTS = (200, 2000)
MAX_IMAGES_PER_SUBJECT = 4


@dataclass(frozen=True)
class CommandResult:
    work: str
    inputs: list[str]
    usages: list[ResourceUsage]

    header = (
        "| Command | Small input | Time | Memory | Large input | Time | Memory |\n"
        "|---|---|---|---|---|---|---|"
    )

    def format_row(self) -> str:
        cells = [
            f"{label} | {format_duration(usage['seconds'])} | {usage['memory'] / 2**30:.1f} GiB"
            for label, usage in zip(self.inputs, self.usages, strict=True)
        ]
        return f"| `{self.work}` | {' | '.join(cells)} |"


def run(context: BenchmarkContext) -> Iterator[CommandResult]:
    face_model, iris_model = context.require_path("face_model"), context.require_path("iris_model")
    root, files = context.temporary_directory, context.list_images("lfw")
    counts = [max(IMAGE_COUNTS[0], context.scale_count(count)) for count in IMAGE_COUNTS]
    labels = [f"{count:,} images" for count in counts]
    datasets = {  # by workspace
        root / f"workspace{index}": _link_dataset(files, count, root / f"dataset{index}")
        for index, count in enumerate(counts)
    }

    def run_command(directory: Path, *arguments: object) -> ResourceUsage:
        command = *VEILMATCH_COMMAND, *arguments
        return measure_command(*command, directory=directory, log_file=context.log_file)

    weights_file = context.require_path("facenet_weights")
    for workspace, dataset in datasets.items():
        init_workspace(workspace, "faces", str(dataset), str(weights_file))
        run_command(workspace, "stage", "download")
    for stage in ("preprocess", "features"):
        yield CommandResult(stage, labels, [run_command(each, "stage", stage) for each in datasets])
    for name, *options in (("evaluate",), ("enroll", "--face", "central", "subjects.gallery")):
        usages = [
            run_command(workspace, name, *options, dataset, "--model", face_model)
            for workspace, dataset in datasets.items()
        ]
        yield CommandResult(name, labels, usages)

    rng = np.random.default_rng(0)
    large_files = [write_large_image(file, files, root / file.name, rng) for file in files[:2]]
    options = ["--model", str(face_model), "--face", "largest", "-o", "explanation.png"]
    usages = [run_command(root, "explain", *pair, *options) for pair in (files[:2], large_files)]
    yield CommandResult("explain", ["250-pixel images", "12 megapixels"], usages)

    models = {"iris": iris_model, "face": face_model}
    usages = [
        run_command(root, "export", "--model", model, "-o", f"{modality}.onnx")
        for modality, model in models.items()
    ]
    yield CommandResult("export", ["the iris model", "the face model"], usages)
    workspaces = [_link_workspace(context.get_workspace(each), root / each) for each in models]
    usages = [run_command(workspace, "stage", "report") for workspace in workspaces]
    yield CommandResult("report", ["the iris run", "the face run"], usages)


def _link_dataset(files: list[Path], image_count: int, output_directory: Path) -> Path:
    """Symlink `image_count` of `files`, from the subjects that have the most images."""
    subjects = {file.parent for file in files}
    ranked = sorted(subjects, key=lambda subject: (-len(list(subject.iterdir())), subject))
    for subject in ranked[: image_count // MAX_IMAGES_PER_SUBJECT]:
        (output_directory / subject.name).mkdir(parents=True)
        for file in sorted(subject.iterdir())[:MAX_IMAGES_PER_SUBJECT]:
            (output_directory / subject.name / file.name).symlink_to(file)
    return output_directory


def _link_workspace(workspace: Path, output_directory: Path) -> Path:
    """Symlink the inputs of the `report` stage, so that the original report is not overwritten."""
    (output_directory / outputs.OUTPUTS).mkdir(parents=True)
    for path in (workspace / PARAMS_FILE, workspace / "dvc.yaml", *workspace.glob("outputs/*")):
        if path != workspace / outputs.REPORT:
            (output_directory / path.relative_to(workspace)).symlink_to(path)
    return output_directory
