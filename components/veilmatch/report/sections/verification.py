"""1:1 verification at hindsight thresholds: DGR against its backbone and the baselines."""

from collections.abc import Sequence

import numpy as np

from veilmatch.matching.thresholds import MIN_ERRORS
from veilmatch.report.blocks import Block, Cell, ChartGroup, Collapsible, Section, Table
from veilmatch.report.plots import Line, assign_styles, build_rate_axis, build_tpr_axis, draw_chart
from veilmatch.report.results import EER, Condition, Results, format_metric_name
from veilmatch.report.sections.cells import (
    GAIN_CAPTION,
    GAIN_HEADING,
    build_gain_cell,
    build_metric_cell,
)
from veilmatch.report.style import format_rate


def build_verification_section(results: Results) -> Section:
    introduction = (
        "From here on, metrics use hindsight thresholds unless marked otherwise: each threshold is "
        "chosen on the test scores. They compare methods, and are not the rates that a user gets."
    )
    if results.methods.control != "backbone":
        introduction += " The stock backbone is the pretrained network with cosine similarity."
    if results.methods.control:
        introduction += (
            " The equally trained backbone had DGR’s data, steps and score normalization, "
            "but no graph."
        )
    blocks: list[Block] = [_build_tpr_table(results, results.main_conditions)]
    if others := results.other_conditions:
        blocks.append(Collapsible("Other conditions", [_build_tpr_table(results, others)]))
    fnmr = Collapsible("As FNMR, like the DGR paper’s iris results", [_build_fnmr_table(results)])
    return Section("Verification", introduction, [*blocks, *_build_accuracy_table(results), fnmr])


def _build_tpr_table(results: Results, conditions: Sequence[Condition]) -> Table:
    names, metrics, ranking = results.methods.main, [EER, *results.rates], results.ranking_metric
    groups = {
        condition.label: [
            [
                Cell(results.methods.get_label(name)),
                *(build_metric_cell(condition, name, metric, names) for metric in metrics),
                build_gain_cell(condition, name, ranking),
            ]
            for name in names
        ]
        for condition in conditions
    }
    suffix = "in EER" if ranking == EER else f"at {format_rate(ranking)}"
    caption = (
        "TPR is the fraction of genuine pairs accepted at the given FMR (higher is better). EER is "
        "the rate at which FMR equals FNMR (lower is better). The best value is bold. Ranges are "
        f"95% confidence intervals from a bootstrap over subjects. {GAIN_CAPTION}"
    )
    columns = ["Method", *map(format_metric_name, metrics), f"{GAIN_HEADING} {suffix}"]
    return Table("At hindsight thresholds", columns, groups, caption)


def _build_fnmr_table(results: Results) -> Table:
    names, metrics = results.methods.main, [*results.rates, EER]
    groups = {
        condition.label: [
            [
                Cell(results.methods.get_label(name)),
                *(build_metric_cell(condition, name, each, names, fnmr=True) for each in metrics),
            ]
            for name in names
        ]
        for condition in results.main_conditions
    }
    columns = ["Method", *(f"FNMR at {format_rate(rate)} FMR" for rate in results.rates), "EER"]
    return Table("", columns, groups, "FNMR is 100% minus TPR.")


def _build_accuracy_table(results: Results) -> list[Table]:
    conditions = results.main_conditions
    if "accuracy" not in conditions[0].metrics["dgr"]:
        return []
    rows = [
        [
            Cell(results.methods.get_label(name)),
            *(
                Cell(f"{each['accuracy']:.2%}", f"± {each['accuracy_deviation'] * 100:.2f}")
                for each in (condition.metrics[name] for condition in conditions)
            ),
        ]
        for name in results.methods.main
    ]
    caption = "Mean and standard deviation. Each fold’s threshold is chosen on the other nine."
    columns = ["Method", *(condition.label for condition in conditions)]
    return [Table("Ten-fold accuracy", columns, {"": rows}, caption)]


def build_curves_section(results: Results) -> Section:
    def draw_both(conditions: Sequence[Condition]) -> list[Block]:
        names = results.methods.main
        return [draw_curves(results, names, conditions, det=det) for det in (False, True)]

    blocks = draw_both(results.main_conditions)
    if others := results.other_conditions:
        blocks.append(Collapsible("Other conditions", draw_both(others)))
    introduction = (
        "A higher threshold lowers the FMR and raises the FNMR. In a shaded area, each point rests "
        f"on fewer than {MIN_ERRORS} false matches."
    )
    return Section("ROC and DET curves", introduction, blocks)


def draw_curves(
    results: Results, names: Sequence[str], conditions: Sequence[Condition], *, det: bool
) -> ChartGroup:
    """Draw ROC curves, or DET curves if `det`: one chart for each condition, with equal axes."""
    styles, counts = assign_styles(names, results.methods), conditions[0].metrics
    curves = {condition: results.verification_curves[condition.name] for condition in conditions}
    min_fnmr = max(0.5 / counts["genuine_pairs"], 1e-4)  # a logarithmic axis has no zero
    x = build_rate_axis("FMR", 1 / counts["impostor_pairs"], 1, log=True)
    y = (
        build_rate_axis("FNMR", 0.85 * min_fnmr, 1, log=True)
        if det
        else build_tpr_axis(
            "TPR", min(float(c[name].tpr.min()) for c in curves.values() for name in names)
        )
    )
    charts, min_reliable_fmr = [], MIN_ERRORS / counts["impostor_pairs"]
    for condition, each in curves.items():
        lines = [
            Line(style, each[n].fpr, np.maximum(1 - each[n].tpr, min_fnmr) if det else each[n].tpr)
            for n, style in styles.items()
        ]
        charts.append(draw_chart(condition.label, lines, x, y, min_reliable_fmr))
    title = "DET: lower is better" if det else "ROC: higher is better"
    caption = "Rates below the axis range are drawn on the bottom edge." if det else ""
    return ChartGroup(title, charts, list(styles.values()), caption)


def build_sweep_section(results: Results) -> Section:
    conditions = results.unmasked_conditions
    styles, charts = assign_styles(results.methods.main, results.methods), []
    for metric in [*results.measurable_rates[:2], EER] if len(conditions) > 1 else []:
        intervals = [condition.metrics["dgr"]["intervals"][metric] for condition in conditions]
        lines = [
            Line(
                style,
                [condition.fraction for condition in conditions],
                np.array([condition.get_value(name, metric) for condition in conditions]),
                "o",
                tuple(np.transpose(intervals)) if name == "dgr" else None,
            )
            for name, style in styles.items()
        ]
        x, y = map(build_rate_axis, ("Occluded fraction", "EER" if metric == EER else "TPR"))
        charts.append(draw_chart(format_metric_name(metric), lines, x, y))
    group = ChartGroup("", charts, list(styles.values()), "The band is DGR’s 95% interval.")
    introduction = f"Hindsight metrics as noise occludes more of the {results.subject}."
    return Section("Occlusion sweep", introduction, [group] if charts else [])


def build_masking_section(results: Results) -> Section:
    names, metrics = results.methods.main, list(dict.fromkeys([EER, results.ranking_metric]))
    unmasked = {condition.fraction: condition for condition in results.unmasked_conditions}

    def build_cells(condition: Condition | None, name: str) -> list[Cell]:
        if condition is None:
            return [Cell(reason="this fraction is not in evaluate.occlusions")] * len(metrics)
        return [build_metric_cell(condition, name, metric, names) for metric in metrics]

    groups = {
        f"{format_rate(condition.fraction)} of the {results.subject}": [
            [
                Cell(results.methods.get_label(name)),
                *build_cells(unmasked.get(condition.fraction), name),
                *build_cells(condition, name),
            ]
            for name in names
        ]
        for condition in results.conditions
        if condition.masked
    }
    columns = ["Method", *[format_metric_name(metric) for metric in metrics] * 2]
    table = Table("", columns, groups, column_groups=["Left as noise", "Masked out"])
    introduction = (
        "“Masked out” sets the occluded band to black and marks it invalid, as a perfect occlusion "
        "detector would. DGR is designed not to need such a mask."
    )
    return Section("Masking strategy", introduction, [table] if groups else [])
