"""Commands that use a model and no gallery."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import click
from click.exceptions import Exit

from veilmatch.cli.command import Command, print_skipped_count
from veilmatch.cli.options import (
    PATH,
    FractionType,
    face_option,
    far_option,
    images_argument,
    json_option,
    layout_option,
    list_skipped_option,
    load_recognizer,
    model_options,
    output_options,
)
from veilmatch.cli.tables import align_columns
from veilmatch.cli.terminal import (
    format_count,
    format_percent,
    format_score,
    print_json,
    print_message,
    print_notice,
)

if TYPE_CHECKING:
    from veilmatch import Verification

EXIT_NON_MATCH = 1


class ComparisonCommand(Command):
    null_result: ClassVar[Mapping[str, None]] = dict.fromkeys(("same", "score", "threshold", "far"))


@click.command(cls=ComparisonCommand, short_help="Compare two images (1:1).")
@click.argument("first", metavar="A", type=PATH)
@click.argument("second", metavar="B", type=PATH)
@far_option
@face_option(pair=True)
@model_options
@json_option
def verify(
    first: str,
    second: str,
    far: float | None,
    face: Any,
    model: str | None,
    device: str | None,
    as_json: bool,
) -> None:
    """Decide whether images A and B show the same subject.

    The exit code is 0 for a match, 1 for a non-match, and 2 for an error.
    """
    result = load_recognizer(model, device).verify(first, second, far=far, face=face)
    if as_json:
        print_json(result.as_dict())
    else:
        _print_verification(result)
    if not result.same:
        raise Exit(EXIT_NON_MATCH)


@click.command(cls=ComparisonCommand, short_help="Plot which regions of two images matched.")
@click.argument("first", metavar="A", type=PATH)
@click.argument("second", metavar="B", type=PATH)
@output_options("FILE.png")
@far_option
@face_option(pair=True)
@model_options
@json_option
def explain(
    first: str,
    second: str,
    output: str,
    force: bool,
    far: float | None,
    face: Any,
    model: str | None,
    device: str | None,
    as_json: bool,
) -> None:
    """Plot which regions of images A and B matched, and which were excluded."""
    result = (
        load_recognizer(model, device)
        .explain(first, second, output, far=far, face=face, force=force)
        .verification
    )
    if as_json:
        print_json(result.as_dict() | {"output": output})
    else:
        _print_verification(result)
        print_message(f"Wrote {output}.")


@click.command(cls=Command, short_help="Write the templates of many images as Parquet.")
@images_argument
@output_options("FILE.parquet")
@face_option(allow_all=True)
@list_skipped_option
@model_options
@json_option
def embed(
    images: tuple[str, ...],
    output: str,
    force: bool,
    face: Any,
    model: str | None,
    device: str | None,
    as_json: bool,
) -> None:
    """Write the templates of these images and directories as Parquet.

    An unusable image gets a row with the reason.
    """
    counts = load_recognizer(model, device).embed_to_file(images, output, face=face, force=force)
    if as_json:
        print_json({"output": output, "templates": counts["ok"], "failed": counts["failed"]})
    else:
        failed = f" {format_count(counts['failed'], 'image')} failed." if counts["failed"] else ""
        print_message(f"Wrote {format_count(counts['ok'], 'template')} to {output}.{failed}")


@click.command(cls=Command, short_help="Measure error rates on a labeled directory.")
@click.argument("directory", type=PATH)
@click.option("--pairs", type=PATH, metavar="FILE", help="The pairs to compare.  [default: all]")
@click.option(
    "--occlude",
    type=FractionType(),
    default=0,
    metavar="FRACTION",
    help="Occlude this fraction of each probe with noise, as 0.3 or 30%.",
)
@layout_option
@click.option(
    "--max-photos",
    type=int,
    metavar="N",
    help="Compare a sample of this many images, all against all.  [default: 3000]",
)
@click.option(
    "--group-by",
    metavar="COLUMN",
    help="Also report FMR and FNMR for each value in this column of a CSV manifest.",
)
@click.option(
    "--scores", type=PATH, metavar="FILE.parquet", help="Also write every compared pair's scores."
)
@click.option("--force", is_flag=True, help="Let --scores replace a file of another kind.")
@list_skipped_option
@model_options
@json_option
def evaluate(
    directory: str, model: str | None, device: str | None, as_json: bool, **options: Any
) -> None:
    """Measure the error rates of a model, and of its backbone alone, on a labeled DIRECTORY.

    DIRECTORY may also be a CSV manifest.
    """
    metrics = load_recognizer(model, device).evaluate(directory, **options)
    if as_json:
        print_json(metrics)
    else:
        _print_metrics(metrics, options["occlude"])
        if options["scores"] is not None:
            print_message(f"Wrote {options['scores']}.")


@click.command(cls=Command, short_help="Write the network as ONNX, for other runtimes.")
@output_options("FILE.onnx")
@model_options
def export(output: str, force: bool, model: str | None, device: str | None) -> None:
    """Write the network as ONNX, for other runtimes."""
    load_recognizer(model, device).export(output, force=force)
    print_message(f"Wrote {output}.")


def _print_verification(result: Verification) -> None:
    verdict, color = ("Same person:", "green") if result.same else ("Different people:", "yellow")
    rate = f"at FMR {format_percent(result.far)}"
    print_message(f"{format_score(result.score, result.threshold)} {rate}.", verdict, color)


def _print_metrics(metrics: Mapping[str, Any], occlude: float) -> None:
    def print_row(label: str, *cells: str | float | None) -> None:
        texts = (c if isinstance(c, str) else "n/a" if c is None else f"{c:.2%}" for c in cells)
        print_message(f"{label:<36}" + "".join(f"{cell:>15}" for cell in texts))

    print_message(
        f"{metrics['photos']:,} images of {format_count(metrics['people'], 'subject')}"
        + (f", probes {format_percent(occlude)} occluded" if occlude else "")
        + f": {metrics['genuine_pairs']:,} genuine and {metrics['impostor_pairs']:,} impostor pairs"
    )
    dgr, backbone = metrics["dgr"], metrics["backbone"]
    print_message("")
    print_row("", "This model", "Backbone")
    print_row("Equal error rate", dgr["eer"], backbone["eer"])
    for rate, value in dgr["tpr_at_fpr"].items():
        label = f"True match rate at FMR {format_percent(float(rate))}"
        print_row(label, value, backbone["tpr_at_fpr"][rate])
    if "accuracy" in dgr:
        print_row("Ten-fold accuracy", dgr["accuracy"], backbone["accuracy"])
    print_message("")
    print_row("At the model's thresholds", "Observed FMR", "FNMR")
    for rate, value in metrics["false_accept_rate"].items():
        print_row(f"--far {format_percent(float(rate))}", value, metrics["false_reject_rate"][rate])
    if reasons := dict.fromkeys([*dgr["reasons"].values(), *metrics["reasons"].values()]):
        print_message("")
        for reason in reasons:
            print_message(f"n/a: {reason}")
    if by_group := metrics.get("by_group"):
        print_message("")
        _print_group_metrics(by_group)
    if failures := metrics["failures"]:
        causes = ", ".join(f"{n} {code.replace('_', ' ')}" for code, n in failures.items())
        print_notice(f"Images that failed, and count as non-matches: {causes}.")
    if metrics["photos"] < metrics["photos_in_folder"]:
        print_notice(f"Compared {metrics['photos']:,} of {metrics['photos_in_folder']:,} images.")
    if metrics["skipped_files"]:
        print_skipped_count(metrics["skipped_files"])


def _print_group_metrics(metrics: Mapping[str, Any]) -> None:
    from veilmatch.evaluation.groups import describe_ratio  # imports NumPy and PyArrow

    def format_rate(rate: Mapping[str, Any]) -> list[str]:
        if not rate["pairs"]:
            return ["n/a", "no pairs"]
        value, low, high = map(format_percent, (rate["rate"], *rate["interval"]))
        return [f"{value} ({low} to {high})", f"{rate['errors']:,} of {rate['pairs']:,}"]

    if "reason" in metrics:
        print_message(f"No rates by {metrics['column']}. {metrics['reason']}")
        return
    target = format_percent(metrics["target_fmr"])
    print_message(f"By group, at the default threshold (target FMR {target}), with 95% intervals")
    rows = [[metrics["column"], "Subjects", "FMR", "False matches", "FNMR", "False non-matches"]]
    rows += [
        [name, f"{group['subjects']:,}", *format_rate(group["fmr"]), *format_rate(group["fnmr"])]
        for name, group in metrics["groups"].items()
    ]
    for line in align_columns(rows):
        print_message(line)
    for key, worst_ratio in metrics["worst_ratio"].items():
        print_message(f"Worst {key.upper()} ratio: {describe_ratio(worst_ratio)}")
    if count := metrics["ungrouped_images"]:
        print_notice(f"In no group, as the column is empty: {format_count(count, 'image')}.")
