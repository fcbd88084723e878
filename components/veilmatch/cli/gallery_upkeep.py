"""Commands that list, modify and copy a gallery without a model."""

from typing import TYPE_CHECKING

import click

from veilmatch.cli.command import Command
from veilmatch.cli.galleries import gallery_argument
from veilmatch.cli.options import PATH, json_option
from veilmatch.cli.terminal import format_count, print_json, print_message, print_notice

if TYPE_CHECKING:
    from veilmatch import Person, Reference


@click.command("list", cls=Command, short_help="List the subjects in a gallery.")
@gallery_argument
@click.option("--references", is_flag=True, help="List each reference, with its id and source.")
@json_option
def list_subjects(gallery: str, references: bool, as_json: bool) -> None:
    """List the subjects in the GALLERY, with their latest enrollment date and image count."""
    from veilmatch import Gallery, Person

    rows = Gallery(gallery).references() if references else Gallery(gallery).people()
    for row in rows:
        if as_json:
            print_json(row.as_dict())
        else:
            print_message(
                _format_subject(row) if isinstance(row, Person) else _format_reference(row)
            )
    subject_count = len({row.name for row in rows})
    image_count = sum(row.photos if isinstance(row, Person) else 1 for row in rows)
    print_notice(f"{format_count(subject_count, 'subject')}, {format_count(image_count, 'image')}.")


@click.command(cls=Command, short_help="Rename a subject in a gallery.")
@gallery_argument
@click.argument("old")
@click.argument("new")
@json_option
def rename(gallery: str, old: str, new: str, as_json: bool) -> None:
    """Rename the subject OLD in the GALLERY to NEW, which must not be another subject's name."""
    from veilmatch.gallery.store import Gallery, validate_subject_name

    new = validate_subject_name(new)
    image_count = Gallery(gallery).rename(old, new)
    if as_json:
        print_json({"old_name": old, "name": new, "photos": image_count})
    else:
        print_message(f"Renamed {old} to {new} ({format_count(image_count, 'image')}).")


@click.command(cls=Command, short_help="Erase a subject or one reference from a gallery.")
@gallery_argument
@click.argument("name")
@click.option(
    "--reference",
    type=int,
    metavar="ID",
    help="Erase only this reference. `list --references` shows the ids.",
)
@json_option
def forget(gallery: str, name: str, reference: int | None, as_json: bool) -> None:
    """Erase the subject NAME from the GALLERY, leaving no residual data in the file."""
    from veilmatch import Gallery

    image_count = Gallery(gallery).forget(name, reference=reference)
    if as_json:
        details = {} if reference is None else {"reference": reference}
        print_json({"name": name, "photos": image_count, **details})
    elif reference is None:
        print_message(f"Forgot {name} ({format_count(image_count, 'image')}).")
    else:
        print_message(f"Forgot reference {reference} of {name}.")


@click.command(cls=Command, short_help="Copy a gallery, even while it is in use.")
@gallery_argument
@click.argument("file", type=PATH)
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@json_option
def backup(gallery: str, file: str, force: bool, as_json: bool) -> None:
    """Write a consistent copy of the GALLERY to FILE, with the same permissions."""
    from veilmatch import Gallery

    image_count = Gallery(gallery).backup(file, force=force)
    if as_json:
        print_json({"output": file, "photos": image_count})
    else:
        print_message(f"Copied {gallery} to {file} ({format_count(image_count, 'image')}).")


def _format_subject(subject: Person) -> str:
    unit = "image " if subject.photos == 1 else "images"
    return f"{subject.enrolled[:10]} {subject.photos:>4} {unit}  {subject.name}"


def _format_reference(reference: Reference) -> str:
    source = f"{reference.path} (face {reference.face})" if reference.path else "(no source path)"
    return f"{reference.id:>6}  {reference.enrolled[:10]}  {reference.name}  {source}"
