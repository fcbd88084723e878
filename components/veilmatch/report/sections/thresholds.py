"""Target and observed rates at the model's own, calibrated thresholds."""

from veilmatch.report.blocks import Cell, Highlight, Section, Table
from veilmatch.report.results import Condition, JsonObject, Results, format_gallery_size
from veilmatch.report.sections.cells import build_observed_cell
from veilmatch.report.style import format_percent, format_rate

NO_DEFAULT_THRESHOLD = "The calibration set is too small for a default threshold"
IMPOSTOR_CONDITIONS = {
    "clean": "Clean impostors",
    "masked_strangers": "Masked impostors",
    "same_mask": "The same mask on both images",
}


def build_thresholds_section(results: Results) -> Section:
    clean, trait = results.conditions[0].metrics, results.subject
    introduction = (
        "The model’s thresholds were calibrated on other subjects, so these are the rates that a "
        "user gets. FMR is the fraction of decided impostor pairs accepted, and FNMR the fraction "
        f"of genuine pairs rejected. The test set has {clean['people']:,} subjects, "
        f"{clean['genuine_pairs']:,} genuine pairs and {clean['impostor_pairs']:,} impostor pairs. "
        "In an occluded condition, a band of noise covers the given fraction of each probe."
    )
    introduction += results.describe_sample("listed_pairs", "The test uses", "listed pairs")
    introduction += results.describe_sample("compared_photos", "Impostor pairs come from", "images")
    if failed_count := clean["failed_photos"]:
        introduction += f" Images with no usable {trait} ({failed_count:,}) never match."
    counts = {c.label.lower(): c.metrics["hidden_photos"] for c in results.main_conditions}
    if any(counts.values()):
        listing = ", ".join(f"{count:,} ({label})" for label, count in counts.items())
        introduction += f" Probes too occluded for DGR to compare count as rejected: {listing}."
    tables = [
        *_build_default_table(results),
        _build_target_table(results),
        *_build_impostor_table(results),
    ]
    return Section("Target and observed rates", introduction, tables)


def _build_default_table(results: Results) -> list[Table]:
    rows, reason = [], "the test set has too few impostor pairs to measure this rate"
    if not (clean := results.conditions[0].default_threshold):
        return []
    for condition in results.conditions:
        if default := condition.default_threshold:
            fnmr = default["false_reject_rate"]
            cells = map(Cell, (condition.label, format_percent(1 - fnmr), format_percent(fnmr)))
            fmr_cell = build_observed_cell(default["false_accept_rate"], default["far"], reason)
            rows.append([*cells, fmr_cell])
    title = f"Default threshold: {clean['threshold']:.4g}, target FMR {format_rate(clean['far'])}"
    columns = ["Condition", "Genuine pairs accepted", "FNMR", "Observed FMR"]
    return [Table(title, columns, {"": rows})]


def _build_target_table(results: Results) -> Table:
    def build_cells(condition: Condition, rate: str) -> list[Cell]:
        metrics = condition.metrics
        fnmr, reason = metrics["false_reject_rate"][rate], metrics["reasons"].get(rate, "")
        return [
            build_observed_cell(metrics["false_accept_rate"][rate], float(rate), reason),
            Cell(reason=reason) if fnmr is None else Cell(format_percent(fnmr)),
        ]

    rows = [
        [Cell(c.label), *(cell for rate in results.rates for cell in build_cells(c, rate))]
        for c in results.conditions
    ]
    columns = ["Condition", *["Observed FMR", "FNMR"] * len(results.rates)]
    targets = [f"Target FMR {format_rate(rate)}" for rate in results.rates]
    return Table("By target rate", columns, {"": rows}, column_groups=targets)


def _build_impostor_table(results: Results) -> list[Table]:
    if not (conditions := results.metrics.get("stated_rates")):
        return []

    def build_cell(rates: JsonObject) -> Cell:
        observed, target = rates["realised"], rates["stated"]
        if observed is None:
            return Cell(reason=rates["reason"])
        highlight: Highlight = "bad" if observed > target else ""
        return Cell(format_percent(observed), f"target {format_rate(target)}", highlight)

    rows = [
        [
            Cell(IMPOSTOR_CONDITIONS[name]),
            *map(build_cell, (*metrics["pairs"].values(), *metrics["galleries"].values())),
            Cell(format_percent(metrics["failed"])),
        ]
        for name, metrics in conditions.items()
    ]
    columns = [
        "Condition",
        *(f"FMR, target {format_rate(rate)}" for rate in conditions["clean"]["pairs"]),
        *(f"FPIR, {format_gallery_size(size)}" for size in conditions["clean"]["galleries"]),
        "Failed pairs",
    ]
    caption = (
        "FPIR is the fraction of impostor searches accepted, averaged over random galleries. The "
        "mask is synthetic, and differs from those used in training and calibration."
    ) + results.describe_sample("stated_rate_photos", "This table uses", "test images")
    return [Table("Impostors with and without masks", columns, {"": rows}, caption)]
