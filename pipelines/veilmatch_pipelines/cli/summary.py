"""The headline metrics of a finished run, as text."""

import json

from veilmatch.cli.tables import align_columns
from veilmatch.errors import VeilmatchError
from veilmatch.evaluation.groups import describe_ratio
from veilmatch.report.style import format_percent, format_rate
from veilmatch_pipelines.workspace import outputs


def format_summary() -> str:
    """Return the rates at the model's default thresholds, then the hindsight metrics.

    Raises VeilmatchError if the working directory has no `metrics.json`.
    """
    try:
        metrics = json.loads(outputs.METRICS.read_bytes())
    except FileNotFoundError:
        raise VeilmatchError(
            f"{outputs.METRICS} does not exist. Run `dvc repro` in a workspace first."
        ) from None
    default_pairs, default_searches, hindsight_pairs, hindsight_searches = [], [], [], []
    for condition, methods in metrics["verification"].items():
        default = methods.get("default_threshold")
        rates = (
            (default["far"], default["false_accept_rate"], 1 - default["false_reject_rate"])
            if default
            else (None, None, None)
        )
        default_pairs.append([condition, *_format_default_rates(*rates)])
        for name, each in methods.items():
            if isinstance(each, dict) and "eer" in each:
                values = each["eer"], *map(each["tpr_at_fpr"].get, ("0.01", "0.001"))
                hindsight_pairs.append([condition, name, *map(_format_observed, values)])
    for size, methods in metrics["open_set"].items():
        for name, each in (methods or {}).items():
            tpir = _format_observed(each["tpir_at_fpir"]["0.01"])
            hindsight_searches.append([size, name, f"{each['auc']:.3f}", tpir])
            if "stated_fpir" in each:
                rates = each["stated_fpir"], each["fpir"], each["tpir"]
                default_searches.append([size, *_format_default_rates(*rates)])
    sections = {
        "At the model's default thresholds (the rates that a user gets)": [
            (["Verification", "Target FMR", "Observed FMR", "Genuine accepted"], default_pairs),
            (["Gallery", "Target FPIR", "Observed FPIR", "TPIR"], default_searches),
        ],
        "At hindsight thresholds (chosen on the test set; only for comparing methods)": [
            (["Verification", "Method", "EER", "TPR at FMR 1%", "at 0.1%"], hindsight_pairs),
            (["Gallery", "Method", "AUC", "TPIR at FPIR 1%"], hindsight_searches),
        ],
    }
    parts = []
    for title, tables in sections.items():
        if texts := [format_table(header, rows) for header, rows in tables if rows]:
            parts += [title, *texts]
    if by_group := metrics["verification"].get("clean", {}).get("by_group"):
        parts += [
            f"Worst {key.upper()} ratio by {by_group['column']}, clean: {describe_ratio(ratio)}"
            for key, ratio in by_group.get("worst_ratio", {}).items()
        ]
    note = "A dash marks a rate that was not measured; the report gives the reason."
    return "\n\n".join([*parts, note, f"Report: {outputs.REPORT.absolute()}"])


def _format_default_rates(target: float | None, *observed: float | None) -> list[str]:
    return ["-" if target is None else format_rate(target), *map(_format_observed, observed)]


def _format_observed(rate: float | None) -> str:
    return "-" if rate is None else format_percent(rate)


def format_table(header: list[str], rows: list[list[str]]) -> str:
    """Align the first two columns left and the others right. No `rows` gives ""."""
    return "\n".join(align_columns([header, *rows], label_count=2)) if rows else ""
