"""Observed rates when both images have the same defect."""

from veilmatch.report.blocks import Cell, Section, Table
from veilmatch.report.results import JsonObject, Results
from veilmatch.report.style import format_percent, format_rate

MAX_RATIO = 2  # of an observed rate to its target, above which it is highlighted
INTRODUCTION = (
    "A defect in both images makes different subjects similar. A quality model lowers the score "
    "of such a pair, or gives no decision. Each condition is drawn on a sample of the test crops. "
    "FPIR is for galleries of up to 20 subjects who are enrolled under the same condition."
)


def build_conditions_section(results: Results) -> Section:
    title = "Both images degraded"
    if not (conditions := results.metrics.get("shared_conditions")):
        return Section(title, INTRODUCTION, [])
    clean = conditions["clean"]
    rates = list(clean["rates"])
    rows: dict[str, list[list[Cell]]] = {}
    for name, metrics in conditions.items():
        group = "Unlike any in calibration" if metrics["held_out"] else "Common conditions"
        rows.setdefault(group, []).append(_build_row(name, metrics))
    columns = [
        "Condition",
        *(f"FMR, target {format_rate(rate)}" for rate in rates),
        *(f"Genuine pairs accepted at {format_rate(rate)}" for rate in rates[-1:]),
        "FPIR",
        "Failed pairs",
        "Enrollments rejected",
    ]
    caption = (
        f"Each row has {clean['impostor_pairs']:,} impostor pairs. A rate above {MAX_RATIO} times "
        "its target is highlighted."
    )
    return Section(title, INTRODUCTION, [Table("By condition", columns, rows, caption)])


def _build_row(name: str, metrics: JsonObject) -> list[Cell]:
    rates = metrics["rates"]
    return [
        Cell(name.replace("_", " ").capitalize().replace("Jpeg", "JPEG")),
        *(_build_rate_cell(each["fmr"], float(rate)) for rate, each in rates.items()),
        *(_build_rate_cell(each["genuine_accepted"]) for each in [*rates.values()][-1:]),
        _build_rate_cell(metrics["fpir"], metrics.get("stated_fpir", 1)),
        _build_rate_cell(metrics["failed"]),
        _build_rate_cell(metrics["enrollments_rejected"]),
    ]


def _build_rate_cell(observed: float | None, target: float = 1) -> Cell:
    if observed is None:
        return Cell(reason="there are too few usable images, or calibration pairs, for this rate")
    return Cell(format_percent(observed), highlight="bad" if observed > MAX_RATIO * target else "")
