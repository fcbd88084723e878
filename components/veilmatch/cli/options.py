"""Arguments and options that several commands use."""

import sys
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any

import click
from click.shell_completion import CompletionItem

from veilmatch.cli.command import LIST_SKIPPED
from veilmatch.cli.terminal import print_notice
from veilmatch.errors import LicenseNotAccepted

if TYPE_CHECKING:
    from veilmatch import Recognizer

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

# The library validates paths, so that one unreadable image does not abort a batch.
PATH = click.Path(readable=False)
ACCEPT_LICENSE, ALIGNED, EXACT = "--accept-license", "--aligned", "--exact"


class FractionType(click.ParamType[float]):
    name = "rate"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        text = str(value).strip()
        try:
            return float(Decimal(text.removesuffix("%")) / (100 if text.endswith("%") else 1))
        except ArithmeticError, ValueError:
            self.fail(f"must be a fraction (0.01) or a percentage (1%); got {text!r}.", param)


class FaceChoiceType(click.ParamType[Any]):
    name = "face"

    def __init__(self, *extra_words: str, pair: bool = False) -> None:
        self.words = ("dominant", "largest", "central", *extra_words)
        self.pair = pair

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        parts = [part.strip().lower() for part in str(value).split(",")]
        choices = [int(part) if part.isdecimal() and int(part) else part for part in parts]
        is_valid = all(isinstance(choice, int) or choice in self.words for choice in choices)
        if not is_valid or len(choices) > 1 + self.pair:
            self.fail(f"must be {', '.join(self.words)} or a number from 1; got {value!r}.", param)
        return choices[0] if len(choices) == 1 else tuple(choices)

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return [CompletionItem(word) for word in self.words if word.startswith(incomplete)]


def face_option(
    default: str = "dominant", *, allow_all: bool = False, pair: bool = False
) -> Decorator:
    return click.option(
        "--face",
        type=FaceChoiceType("all") if allow_all else FaceChoiceType(pair=pair),
        default=default,
        show_default=True,
        metavar="CHOICE",
        help="Which of several faces or eyes to use: dominant (fails unless one is), largest, "
        f"central, {'all, ' * allow_all}or its number from the left."
        + (" Use 2,1 for one choice per image." if pair else ""),
    )


def output_options(example: str) -> Decorator:
    output = click.option(
        "-o", "--output", type=PATH, required=True, metavar=example, help="The output file."
    )
    force = click.option(
        "--force", is_flag=True, help="Replace a file that is not a result of this command."
    )
    return lambda command: output(force(command))


def _create_flag(name: str, description: str) -> Decorator:
    """Return a flag whose value is stored in the context's `meta`, under `name`."""
    return click.option(
        name,
        is_flag=True,
        expose_value=False,
        callback=lambda ctx, _, value: ctx.meta.update({name: value}),
        help=description,
    )


accept_license_option = _create_flag(
    ACCEPT_LICENSE, "Accept a pretrained model's license, and download the model if necessary."
)
aligned_option = _create_flag(ALIGNED, "The images are aligned crops: skip detection.")
list_skipped_option = _create_flag(LIST_SKIPPED, "List each file that is skipped, with the reason.")


def model_option(command: Callable[..., Any]) -> Callable[..., Any]:
    model = click.option(
        "--model",
        type=PATH,
        metavar="NAME|DIR",
        help="A pretrained model or a model directory.  [default: $VEILMATCH_MODEL, else "
        "outputs/model if it exists, else buffalo_sc]",
    )
    return model(accept_license_option(command))


def model_options(command: Callable[..., Any]) -> Callable[..., Any]:
    device = click.option(
        "--device", metavar="NAME", help="cpu or cuda:N.  [default: a GPU if any]"
    )
    exact = _create_flag(EXACT, "On a CPU, use the float32 graph instead of the faster 8-bit one.")
    return model_option(device(exact(aligned_option(command))))


layout_option = click.option(
    "--layout",
    metavar="NAME",
    help="The dataset layout, such as lfw or iitd.  [default: one subdirectory per subject]",
)
far_option = click.option(
    "--far",
    type=FractionType(),
    help="The target false match rate (FMR), as 0.001 or 0.1%.  [default: the model's]",
)
images_argument = click.argument("images", metavar="PATH...", type=PATH, nargs=-1, required=True)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object per line."
)


def load_recognizer(
    model: str | None, device: str | None, *, streams_results: bool = False
) -> Recognizer:
    # A progress bar would be interleaved with results on the same terminal.
    quiet = streams_results and sys.stdout.isatty()
    flags = click.get_current_context().meta
    from veilmatch import Recognizer

    options = {"exact": flags.get(EXACT, False), "aligned": flags[ALIGNED]}
    load = partial(Recognizer.load, model, device, show_progress=not quiet, **options)
    return call_with_consent(load)


def call_with_consent[T](function: Callable[..., T]) -> T:
    """Call `function` with `accept_license`, from the flag or, on a terminal, from a prompt."""
    try:
        return function(accept_license=click.get_current_context().meta[ACCEPT_LICENSE])
    except LicenseNotAccepted as error:
        if not ask_for_consent(error.notice):
            raise
    return function(accept_license=True)


def ask_for_consent(notice: str) -> bool:
    """Show `notice` and return the user's answer, or False if there is no terminal."""
    if not _is_interactive():
        return False
    for line in notice.splitlines():
        print_notice(line)
    try:
        return click.confirm("Accept the license and download?", err=True)
    except click.Abort:
        raise KeyboardInterrupt from None


def _is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()
