"""Table cells that several sections use."""

from collections.abc import Sequence

from veilmatch.report.blocks import Cell
from veilmatch.report.results import EER, Condition
from veilmatch.report.style import format_percent, format_points

GAIN_HEADING = "DGR’s gain"
GAIN_CAPTION = (
    "A gain is in percentage points, with a paired 95% interval: ▲ DGR is significantly better, "
    "▼ significantly worse."
)


def build_metric_cell(
    condition: Condition, method: str, metric: str, compared: Sequence[str], *, fnmr: bool = False
) -> Cell:
    """Show a value and its interval, bold if the best of `compared`. `fnmr` gives 1 − TPR."""
    metrics, value = condition.metrics[method], condition.get_value(method, metric)
    if value is None:
        return Cell(reason=metrics["reasons"][metric])
    values = {condition.get_value(name, metric) or 0 for name in compared}
    is_best = len(values) > 1 and value == (min if metric == EER else max)(values)
    low, high = metrics["intervals"][metric]
    if fnmr and metric != EER:
        value, low, high = 1 - value, 1 - high, 1 - low
    return Cell(format_percent(value), format_interval(low, high), "best" if is_best else "")


def format_interval(low: float, high: float) -> str:
    return f"{format_percent(low)[:-1]}–{format_percent(high)[:-1]}"


def build_gain_cell(condition: Condition, method: str, metric: str) -> Cell:
    if method == "dgr" or (gain := condition.compute_gain(method, metric)) is None:
        return Cell("")
    text, low, high = map(format_points, gain)
    if not gain.sign:
        return Cell(text, f"{low} to {high}")
    if gain.sign > 0:
        return Cell(f"▲ {text}", f"{low} to {high}", "good")
    return Cell(f"▼ {text}", f"{low} to {high}", "bad")


def build_observed_cell(observed: float | None, target: float, reason: str = "") -> Cell:
    """Compare an observed FMR or FPIR with its target. `reason` explains a missing value."""
    if observed is None:
        return Cell(reason=reason)
    if observed <= target:
        return Cell(format_percent(observed), "within target")
    return Cell(format_percent(observed), f"{observed / target:.3g} × target", "bad")
