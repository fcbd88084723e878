"""Commands that list, import, calibrate and copy models."""

import shlex
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from veilmatch.cli.command import Command
from veilmatch.cli.options import (
    PATH,
    accept_license_option,
    aligned_option,
    call_with_consent,
    json_option,
    layout_option,
    list_skipped_option,
    load_recognizer,
    model_option,
)
from veilmatch.cli.terminal import (
    format_count,
    format_percent,
    print_json,
    print_message,
    print_warning,
)

if TYPE_CHECKING:
    from veilmatch.matching.thresholds import ThresholdTable

output_directory_option = partial(
    click.option, "-o", "--output", type=PATH, metavar="DIR", help="A new or empty directory."
)


@click.command("models", cls=Command, short_help="List the pretrained models.")
@json_option
def list_models(as_json: bool) -> None:
    """List the pretrained models that --model accepts by name."""
    from veilmatch.artifacts.catalog import CATALOG, DEFAULT_MODEL

    row_format = "{:<22}{:>7}  {:<16}{:<10}{:<8}{}"
    if not as_json:
        print_message(
            row_format.format("Name", "Size", "License", "Detector", "Cached", "Calibrated")
        )
    for name, entry in CATALOG.items():
        fields = {
            "name": name,
            "megabytes": entry.download.megabytes,
            "license": entry.license.name,
            "detector": entry.detector,
            "cached": entry.is_cached,
            "calibrated": entry.is_calibrated,
        }
        if as_json:
            print_json(fields | {"default": name == DEFAULT_MODEL, "url": entry.download.url})
        else:
            fields["name"] = name + " (default)" * (name == DEFAULT_MODEL)
            fields["megabytes"] = f"{entry.download.megabytes} MB"
            cells = (("no", "yes")[v] if isinstance(v, bool) else v for v in fields.values())
            print_message(row_format.format(*cells))


@click.command("import-model", cls=Command, short_help="Make a model from ONNX files, offline.")
@click.argument("source", type=PATH)
@output_directory_option(
    help="A new or empty directory.  [default: the cache, for a catalog model]"
)
@click.option(
    "--detector",
    type=click.Choice(["scrfd", "mtcnn"]),
    help="The face detector.  [default: scrfd if SOURCE has it]",
)
@accept_license_option
def import_files(source: str, output: str | None, detector: str | None) -> None:
    """Make a model from SOURCE: a directory or zip of ONNX files, or one recognizer file."""
    from veilmatch.pretrained.importer import import_model

    model = call_with_consent(partial(import_model, source, output, detector=detector))
    option = f"--model {shlex.quote(output or model.directory.name)}"
    print_message(f"Wrote {model.directory}. Use it with {option}.")
    if not model.is_calibrated:
        print_message(
            f"It has no thresholds yet. Run `veilmatch calibrate IMAGES {option} -o NEW`, or use "
            "`--dataset lfw` in place of IMAGES."
        )


@click.command(cls=Command, short_help="Set a model's thresholds from labeled images.")
@click.argument("images", type=PATH, required=False)
@output_directory_option(required=True)
@click.option(
    "--dataset",
    type=click.Choice(["lfw"], case_sensitive=False),
    help="Use LFW's subjects outside its test folds. It is downloaded unless IMAGES is a copy.",
)
@layout_option
@click.option("--max-photos", type=int, metavar="N", help="The sample's size.  [default: 2000]")
@list_skipped_option
@model_option
@aligned_option
@json_option
def calibrate(
    images: str | None, output: str, model: str | None, as_json: bool, **options: Any
) -> None:
    """Copy a model, with thresholds from IMAGES, which has one subdirectory per subject.

    The model's id does not change, so its galleries stay valid.
    """
    table = load_recognizer(model, "cpu").calibrate(images, output, **options)
    if as_json:
        fields = table.model_dump(include={"people", "impostor_pairs", "far", "fpir"})
        limits = {"lowest_far": table.min_far, "max_references": table.count_max_references()}
        print_json({"output": output} | fields | limits)
    else:
        print_message(f"Wrote {output}.")
        _print_supported_rates(table)


@click.command(cls=Command, short_help="Copy a model to a new directory, in the current format.")
@output_directory_option(required=True)
@model_option
def migrate(output: str, model: str | None) -> None:
    """Copy a model in the current format, which needs no PyTorch. Its galleries stay valid."""
    from veilmatch.model_folder import Model

    call_with_consent(partial(Model.open, model)).copy_to(output)
    print_message(f"Wrote {output}.")


def _print_supported_rates(table: ThresholdTable) -> None:
    from veilmatch.matching.thresholds import DEFAULT_REFERENCE_COUNT

    print_message(
        f"{table.people:,} subjects gave {table.impostor_pairs:,} impostor pairs, which support:"
    )
    lowest, default = format_percent(table.min_far), format_percent(table.far)
    print_message(f"  verify at an FMR of {lowest} or more (default: {default})")
    for fpir in sorted({0.01, table.fpir, 0.1}):
        label = format_percent(fpir) + " (default)" * (fpir == table.fpir)
        references = format_count(table.count_max_references(fpir), "reference")
        print_message(f"  identify at an FPIR of {label} among up to {references}")
    if table.count_max_references(0.01) < DEFAULT_REFERENCE_COUNT:
        print_warning(
            "That is too few for an FPIR of 1% among 20 subjects. Use at least 350 images of "
            "100 subjects, or --dataset lfw."
        )
