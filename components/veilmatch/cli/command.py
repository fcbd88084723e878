"""The base class of commands: error reporting, exit codes, logging and signal handling."""

import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

import click
from click.exceptions import Exit, NoArgsIsHelpError

from veilmatch.cli.terminal import (
    add_option_hint,
    format_count,
    print_json,
    print_message,
    print_notice,
    print_warning,
)
from veilmatch.errors import UnsupportedRate, UnusablePhoto, VeilmatchError, truncate_message

EXIT_FAILURE = 2
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141
LIST_SKIPPED = "--list-skipped"  # a key of the context's `meta`


class Command(click.Command):
    """Reports errors with exit code 2, because 1 means a non-match in `verify`."""

    null_result: ClassVar[Mapping[str, None]] = {}
    """The null fields of the JSON object that reports an error. If empty, no object is printed."""

    shows_traceback: ClassVar[bool] = False

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        as_json = "--json" in args
        try:
            with truncate_usage_errors():
                return super().parse_args(ctx, args)
        except click.UsageError as error:
            if as_json and self.null_result:
                print_json({**self.null_result, "reason": error.format_message()})
            raise

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _print_log_records(ctx.meta.get(LIST_SKIPPED, False)), _exit_on_termination():
                return super().invoke(ctx)
        except Exit, click.UsageError:
            raise
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
            raise Exit(EXIT_BROKEN_PIPE) from None
        except KeyboardInterrupt:
            self._fail(ctx, "Interrupted.", EXIT_INTERRUPTED)
        except UnusablePhoto as error:
            reason = add_option_hint(str(error), error.code)
            self._fail(ctx, reason, EXIT_FAILURE, path=error.label, code=error.code)
        except UnsupportedRate as error:
            self._fail(ctx, str(error), EXIT_FAILURE, lowest_rate=error.lowest)
        except (VeilmatchError, OSError) as error:
            self._fail(ctx, str(error), EXIT_FAILURE)
        except Exception as error:
            reason = f"Unexpected {type(error).__name__}: {error}"
            if self.shows_traceback or os.environ.get("VEILMATCH_DEBUG"):
                traceback.print_exc()
            else:
                reason += " (set VEILMATCH_DEBUG=1 for a traceback)"
            self._fail(ctx, reason, EXIT_FAILURE)

    def _fail(self, ctx: click.Context, reason: str, exit_code: int, **details: object) -> None:
        reason = truncate_message(reason)
        try:
            print_message(
                " ".join(line.strip() for line in reason.split("\n")), "Error:", "red", err=True
            )
            if self.null_result and ctx.params.get("as_json"):
                print_json({**self.null_result, "reason": reason, **details})
        finally:  # even if printing fails
            raise Exit(exit_code)


@contextmanager
def truncate_usage_errors() -> Iterator[None]:
    """Truncate the arguments that click repeats in its errors."""
    try:
        yield
    except NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        error.message = truncate_message(error.message)  # type: ignore[misc]
        raise


def print_skipped_count(file_count: int) -> None:
    is_listed = click.get_current_context().meta[LIST_SKIPPED]
    hint = "" if is_listed else " Pass --list-skipped for the paths and reasons."
    print_notice(f"Skipped {format_count(file_count, 'file')}.{hint}")


class _TerminalHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if file_count := getattr(record, "skipped_count", 0):
            print_skipped_count(file_count)
        else:
            print_line = print_warning if record.levelno >= logging.WARNING else print_notice
            print_line(record.getMessage())


@contextmanager
def _print_log_records(lists_skipped_files: bool) -> Iterator[None]:
    log, handler = logging.getLogger("veilmatch"), _TerminalHandler()
    skipped_log = logging.getLogger("veilmatch.skipped")
    level, propagate = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    skipped_log.setLevel(logging.DEBUG if lists_skipped_files else logging.NOTSET)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate
        skipped_log.setLevel(logging.NOTSET)


@contextmanager
def _exit_on_termination() -> Iterator[None]:
    """Unwind on SIGTERM and SIGHUP, so that temporary files with templates are deleted."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    signals = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
    signals = [s for s in signals if is_main_thread and signal.getsignal(s) is signal.SIG_DFL]
    for each in signals:
        signal.signal(each, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for each in signals:
            signal.signal(each, signal.SIG_DFL)
