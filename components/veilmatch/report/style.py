"""Colors and text formats of the plots, the explanation figure and the HTML report."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

TEXT_COLOR, MUTED_COLOR, BORDER_COLOR = "#1c2430", "#596473", "#dde2e8"
# The Okabe-Ito palette, which is safe for the common color vision deficiencies.
BLUE, ORANGE, GREEN, PINK = "#0072b2", "#e69f00", "#009e73", "#cc79a7"
SKY, VERMILION = "#56b4e9", "#d55e00"
FONT = "DejaVu Sans"  # ships with matplotlib


def format_rate(rate: float | str) -> str:
    """Format a configured rate, or its key in the metrics, exactly: "0.001" gives "0.1%"."""
    return f"{float(rate) * 100:z.6f}".rstrip("0").rstrip(".") + "%"


def format_frequency(rate: float | str) -> str:
    """Format a rate as a frequency, with no-break spaces: 0.001 gives "1 in 1,000"."""
    trials = 1 / float(rate)
    text = f"1 in {trials:,.0f}" if trials >= 10 else f"1 in {trials:.2g}"
    return text.replace(" ", "\N{NO-BREAK SPACE}")


def format_percent(rate: float) -> str:
    """Format an observed rate with enough digits that only 0 and 1 give 0% and 100%."""
    margin = min(rate, 1 - rate)
    digits = 1 if margin <= 0 else max(1, 1 - math.floor(math.log10(margin * 100)))
    return f"{rate * 100:.{digits}f}%"


def format_points(difference: float) -> str:
    """Format a difference of two rates as signed percentage points."""
    digits = 2 if 0 < abs(difference) < 0.001 else 1
    return f"{difference * 100:+z.{digits}f}".replace("-", "−")


def format_list(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].removesuffix('.')}."


def format_setting(value: object) -> str:
    """Format a value as in YAML, with floats rounded to four significant digits."""
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def flatten_settings(section: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested settings under dotted keys such as "graph.nodes"."""
    flat: dict[str, Any] = {}
    for key, value in section.items():
        is_nested = isinstance(value, Mapping) and value
        flat |= flatten_settings(value, f"{prefix}{key}.") if is_nested else {prefix + key: value}
    return flat
