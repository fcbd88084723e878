"""Training curves and hyperparameter searches."""

from collections.abc import Sequence

from veilmatch.evaluation.settings import VALIDATION_FAR, VALIDATION_OCCLUSION
from veilmatch.report.blocks import Block, Cell, ChartGroup, Collapsible, LineStyle, Section, Table
from veilmatch.report.plots import Axis, Line, assign_styles, build_rate_axis, draw_chart
from veilmatch.report.results import JsonObject, Results
from veilmatch.report.style import BLUE, format_percent, format_rate, format_setting

STEP_AXIS = Axis("Step", (0, None), integer_ticks=True)
TPR_AXIS = build_rate_axis(f"TPR at {format_rate(VALIDATION_FAR)} FMR")
HISTORY_CHARTS = {
    "validation_tpr": ("Validation TPR", TPR_AXIS),
    "validation_eer": ("Validation EER", build_rate_axis("EER")),
    "node_spread": ("Node spread", Axis("Nearest-node distance / crop size", (0, None))),
    "loss": ("Total loss", Axis("Weighted sum")),
    "triplet": ("Triplet loss", Axis("Loss")),
    "cross_entropy": ("Cross-entropy", Axis("Loss")),
    "distillation": ("Distillation loss", Axis("Loss")),
}
SEARCHES = {
    "dgr": ("DGR", "validation_tpr", TPR_AXIS, format_percent, "Step"),
    "siamese": ("Siamese network", "validation_auc", Axis("mean AUC"), "{:.4f}".format, "Round"),
}
BEST_STYLE = LineStyle("Best trial", BLUE, width=2.4)
OTHER_STYLE = LineStyle("Other trials", "#a9b2be", width=1.2)


def build_training_section(results: Results) -> Section:
    methods = results.methods
    blocks: list[Block] = []
    if results.history:
        blocks.append(_draw_history(results, methods.main))
    if variants := [name for name in methods.variants if name in results.history]:
        blocks.append(Collapsible("DGR’s variants", [_draw_history(results, ["dgr", *variants])]))
    introduction = (
        "All networks trained on the same batches. Validation uses other subjects, with stripes "
        f"over {format_rate(VALIDATION_OCCLUSION)} of each probe. A node spread near zero means "
        "that the nodes have collapsed onto one point."
    )
    return Section("Training", introduction, blocks)


def _draw_history(results: Results, names: Sequence[str]) -> ChartGroup:
    all_styles = assign_styles(names, results.methods)
    styles = {name: style for name, style in all_styles.items() if name in results.history}
    charts = []
    for key, (title, axis) in HISTORY_CHARTS.items():
        lines = []
        for name, style in styles.items():
            if rows := [row for row in results.history[name] if key in row]:
                steps, values = ([row[column] for row in rows] for column in ("step", key))
                lines.append(Line(style, steps, values, "o" if len(rows) <= 12 else ""))
        if lines:
            charts.append(draw_chart(title, lines, STEP_AXIS, axis))
    return ChartGroup("", charts, list(styles.values()))


def build_tuning_section(results: Results) -> Section:
    blocks = [
        block
        for kind, trials in results.trials.items()
        if trials
        for block in _build_search_blocks(kind, trials, results.best_values[kind])
    ]
    introduction = (
        "Each trial is a short training run, scored on the validation set and stopped early if it "
        "underperforms. The best completed trial was selected, so its metric here is optimistic."
    )
    return Section("Tuning", introduction, blocks)


def _build_search_blocks(
    kind: str, trials: Sequence[JsonObject], best_values: JsonObject
) -> list[Block]:
    title, metric, axis, format_value, unit = SEARCHES[kind]
    ranked = sorted(
        enumerate(trials, 1),
        key=lambda entry: (-len(entry[1]["history"]), -entry[1]["history"][-1][metric]),
    )
    best_trial = next((trial for _, trial in ranked if trial["values"] == best_values), None)
    steps = [report["step"] for report in ranked[0][1]["history"]]
    rows, lines = [], []
    for number, trial in ranked:
        values = [report[metric] for report in trial["history"]]
        status = Cell("stopped early" if trial["stopped_early"] else "finished")
        rows.append(
            [
                Cell(f"Trial {number}"),
                *(Cell(format_setting(trial["values"][name])) for name in best_values),
                *(Cell(format_value(value)) for value in values),
                *[Cell("")] * (len(steps) - len(values)),
                Cell("best", highlight="good") if trial is best_trial else status,
            ]
        )
        style = BEST_STYLE if trial is best_trial else OTHER_STYLE
        lines.append(Line(style, steps[: len(values)], values, "o"))
    charts = [draw_chart("Each trial", lines, Axis(unit, integer_ticks=True), axis)]
    for name, value in best_values.items():
        if isinstance(value, int | float):
            points = [
                Line(
                    LineStyle("", BLUE if trial is best_trial else OTHER_STYLE.color, width=0),
                    [trial["values"][name]],
                    [trial["history"][-1][metric]],
                    "x" if trial["stopped_early"] else "o",
                )
                for _, trial in ranked
            ]
            x = Axis("Value", integer_ticks=isinstance(value, int))
            charts.append(draw_chart(name, points, x, axis))
    columns = ["Trial", *best_values, *(f"{unit} {step}" for step in steps), "Status"]
    caption = "A hyperparameter’s chart shows each trial’s last metric. Crosses stopped early."
    return [
        Table(f"{title}: validation {axis.label}", columns, {"": rows}),
        ChartGroup("", charts, [BEST_STYLE, OTHER_STYLE], caption),
    ]
