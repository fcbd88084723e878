"""Commands that enroll into a gallery and search it, with a model."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from veilmatch.cli.command import Command
from veilmatch.cli.options import (
    PATH,
    FractionType,
    face_option,
    images_argument,
    json_option,
    list_skipped_option,
    load_recognizer,
    model_options,
)
from veilmatch.cli.terminal import (
    add_option_hint,
    format_count,
    format_percent,
    format_score,
    print_json,
    print_message,
    print_notice,
    print_warning,
)
from veilmatch.errors import DataError

if TYPE_CHECKING:
    from veilmatch import Enrolment, Identification

gallery_argument = click.argument("gallery", type=PATH)


@click.command(cls=Command, short_help="Add reference images to a gallery.")
@gallery_argument
@click.argument("images", metavar="[PATH]...", type=PATH, nargs=-1)
@click.option("--name", metavar="NAME", help="The subject of all the images.")
@click.option(
    "--from",
    "old_gallery",
    type=PATH,
    metavar="GALLERY",
    help="Enroll the references of this gallery again, from their source files.",
)
@click.option(
    "--force", is_flag=True, help="Add an image even if it is almost certainly another subject."
)
@face_option()
@list_skipped_option
@model_options
@json_option
def enroll(
    gallery: str,
    images: tuple[str, ...],
    name: str | None,
    old_gallery: str | None,
    force: bool,
    face: Any,
    model: str | None,
    device: str | None,
    as_json: bool,
) -> None:
    """Add reference images to the GALLERY file, which is created if it does not exist.

    \b
    One subject:    veilmatch enroll staff.gallery a.jpg b.jpg --name "Ada Lovelace"
    Many subjects:  veilmatch enroll staff.gallery subjects/  (one subdirectory per subject)
    Another model:  veilmatch enroll new.gallery --from staff.gallery --model NEW
    """
    if old_gallery is None and not images:
        raise click.UsageError("Missing argument 'PATH...' or option '--from'.")
    if old_gallery is not None and (images or name is not None or face != "dominant"):
        raise click.UsageError("--from cannot be combined with PATH, --name or --face.")
    recognizer = load_recognizer(model, device, streams_results=as_json)
    if old_gallery is None:
        enrollments = recognizer.iter_enroll(gallery, images, name, face=face, force=force)
    else:
        enrollments = recognizer.iter_reenroll(gallery, old_gallery, force=force)
    results = []
    try:
        for result in enrollments:
            results.append(result)
            if as_json:
                print_json(result.as_dict())
    finally:  # references that were committed before an error remain in the gallery
        for result in results:
            _print_enrollment_warning(result)
    if all(result.status == "failed" for result in results):
        raise DataError("No image is usable, so nothing was enrolled.")
    (print_notice if as_json else print_message)(_format_enrollment_summary(results, gallery))


@click.command(cls=Command, short_help="Search a gallery for each face or eye (1:N).")
@gallery_argument
@images_argument
@click.option(
    "--fpir",
    type=FractionType(),
    help="The target false-positive identification rate, as 0.01 or 1%.  [default: the model's]",
)
@click.option(
    "--scorer",
    type=click.Choice(["graph", "siamese"]),
    help="Graph matching, or a Siamese network fitted to the gallery.  [default: the model's]",
)
@click.option(
    "--top-k",
    type=click.IntRange(min=1),
    metavar="N",
    help="Also list the N best-scoring subjects. The decision is unchanged.",
)
@face_option("all", allow_all=True)
@list_skipped_option
@model_options
@json_option
def identify(
    gallery: str,
    images: tuple[str, ...],
    model: str | None,
    device: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Search the GALLERY for each face or eye in these images and directories.

    Each result is known (with a name), unknown, or failed (with a reason).
    """
    recognizer = load_recognizer(model, device, streams_results=True)
    status_counts: Counter[str] = Counter()
    for result in recognizer.iter_identify(gallery, images, **options):
        if result.note and not status_counts:
            print_notice(result.note)
        status_counts[result.status] += 1
        if as_json:
            print_json(result.as_dict())
        else:
            _print_identification(result, recognizer.model.crop_spec.subject)
            _print_candidates(result)
    if status_counts.total() == status_counts["failed"]:
        raise DataError("Every search failed.")
    if status_counts.total() > 1:
        print_notice(
            ", ".join(f"{status_counts[s]:,} {s}" for s in ("known", "unknown", "failed")) + "."
        )


def _print_enrollment_warning(result: Enrolment) -> None:
    if result.status == "failed":
        print_warning(add_option_hint(result.reason, result.code))
    elif result.resembles and result.status == "duplicate":
        print_warning(
            f"{result.path} is already enrolled as {result.resembles}, so it was not added to "
            f"{result.name}. To rename a subject, use `veilmatch rename`."
        )
    elif result.resembles:
        print_warning(
            f"{result.path} was added to {result.name}, but it also matches {result.resembles}. "
            "Check that they are different subjects."
        )


def _format_enrollment_summary(results: list[Enrolment], gallery: str) -> str:
    status_counts: Counter[str] = Counter(result.status for result in results)
    names = {str(result.name) for result in results if result.status == "added"}
    subjects = next(iter(names)) if len(names) == 1 else f"{len(names):,} subjects"
    added = f"{format_count(status_counts['added'], 'image')} of {subjects}" if names else "nothing"
    others = [
        f"; {status_counts[status]:,} {label}"
        for status, label in (("duplicate", "already enrolled"), ("failed", "failed"))
        if status_counts[status]
    ]
    return f"Added {added} to {gallery}{''.join(others)}."


def _print_candidates(result: Identification) -> None:
    for rank, candidate in enumerate(result.candidates or (), 1):
        suffix = ", reaches the threshold" if candidate.reaches_threshold else ""
        print_message(f"{rank:>9}. {candidate.name}  (score {candidate.score:.3f}{suffix})")


def _print_identification(result: Identification, subject: str) -> None:
    if result.score is None or result.box is None:
        print_message(add_option_hint(result.reason, result.code), "failed ", "red")
        return
    box = ",".join(f"{edge:.0f}" for edge in result.box)
    text = (
        f"{result.path}: {result.name or 'not enrolled'}  ({subject} {result.face} at {box}; "
        f"{format_score(result.score, result.threshold)} at FPIR {format_percent(result.fpir)})"
    )
    print_message(text, f"{result.status:<7}", "green" if result else "yellow")
