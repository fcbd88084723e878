"""Terminal output: results go to standard output, and diagnostics to standard error."""

import json
import math
import re
import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import click

# Control characters, line separators, bidirectional controls and undecodable bytes.
UNSAFE_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def print_message(
    text: str, verdict: str = "", color: str | None = None, *, err: bool = False
) -> None:
    """Print `verdict` in `color`, then `text` on one line with control characters escaped."""
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    text = UNSAFE_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)
    text = text.encode(encoding, "backslashreplace").decode(encoding)
    prefix = click.style(verdict, fg=color, bold=True) + " " if verdict else ""
    click.echo(prefix + text, err=err)


def print_notice(text: str) -> None:
    print_message(text, err=True)


def print_warning(text: str) -> None:
    print_message(text, "Warning:", "yellow", err=True)


def print_json(value: Mapping[str, Any]) -> None:
    click.echo(json.dumps(value, allow_nan=False))


def format_percent(rate: float) -> str:
    return f"{Decimal(f'{rate * 100:.3g}'):f}%"  # never in scientific notation


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_score(score: float, threshold: float) -> str:
    """Format both values with enough digits to show which is larger."""
    margin = abs(score - threshold)
    digits = min(8, max(3, math.ceil(-math.log10(margin)))) if margin else 3
    return f"score {score:.{digits}f}, threshold {threshold:.{digits}f}"


def add_option_hint(reason: str | None, code: str | None) -> str:
    return f"{reason} Use --face." if code == "several" else str(reason)
