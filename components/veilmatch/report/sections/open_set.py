"""Open-set 1:N identification."""

from collections.abc import Sequence
from dataclasses import replace

from veilmatch.report.blocks import Block, Cell, ChartGroup, Section, Table
from veilmatch.report.methods import Z_STUDY
from veilmatch.report.plots import Line, assign_styles, build_rate_axis, build_tpr_axis, draw_chart
from veilmatch.report.results import JsonObject, Results, format_gallery_size
from veilmatch.report.sections.cells import build_observed_cell
from veilmatch.report.style import format_percent, format_rate

AUC = "auc"
CAPTION = (
    "AUC, shown with its standard deviation over the galleries, is the probability that an "
    "enrolled subject outscores an impostor. TPIR is the fraction of enrolled subjects’ probes "
    "that are accepted and correctly identified, and FPIR the fraction of impostor probes accepted."
)


def build_open_set_section(results: Results) -> Section:
    sizes = results.metrics["open_set"]
    if not results.galleries:
        reasons = results.metrics["reasons"]["open_set"] if sizes else {}
        rows = [[Cell(format_gallery_size(size)), Cell(reason=reasons[size])] for size in sizes]
        blocks: list[Block] = [Table("", ["Gallery", "AUC"], {"": rows})] if rows else []
        return Section("Open set", "The test set is too small for any gallery.", blocks)
    introduction = (
        "Some subjects are enrolled, and all others are impostors. Each metric is the mean over "
        f"{results.repeats} random galleries. "
    ) + (
        "DGR and its backbone use their own scores; the other methods use pretrained features."
        if results.conditions
        else "All methods use pretrained features."
    )
    introduction += results.describe_sample(
        "open_set_photos", "Galleries and probes come from", "test images"
    )
    all_names = list(next(iter(results.galleries.values())))
    names = [name for name in all_names if not name.startswith(Z_STUDY)]
    blocks = [_build_default_table(results)] if "dgr" in names else []
    for title, is_fraction in (("count (EP-II)", False), ("fraction (EP-I)", True)):
        if subset := {s: each for s, each in sizes.items() if s.endswith("%") == is_fraction}:
            blocks.append(_build_table(results, f"By enrolled {title}", names, subset, CAPTION))
    if z_names := [name for name in all_names if name not in names]:
        caption = "z is the number of partners sampled for each image. All train for equal steps."
        rows = _build_rows(results, z_names, sizes, AUC)
        columns = ["Method", *map(format_gallery_size, sizes)]
        blocks.append(Table("AUC by z", columns, {"": rows}, caption))
    for condition, galleries in list(results.galleries_by_condition.items())[1:]:
        title = f"{condition.label} probes against clean galleries"
        blocks.append(_build_table(results, title, list(next(iter(galleries.values()))), galleries))
    return Section("Open set", introduction, [*blocks, _draw_curves(results, names)])


def _build_table(
    results: Results, title: str, names: Sequence[str], galleries: JsonObject, caption: str = ""
) -> Table:
    groups = {"AUC": _build_rows(results, names, galleries, AUC)}
    for rate in next(iter(results.galleries.values()))[names[0]]["tpir_at_fpir"]:
        rows = _build_rows(results, names, galleries, rate)
        groups[f"Hindsight TPIR at {format_rate(rate)} FPIR"] = rows
    return Table(title, ["Method", *map(format_gallery_size, galleries)], groups, caption)


def _build_rows(
    results: Results, names: Sequence[str], galleries: JsonObject, metric: str
) -> list[list[Cell]]:
    """`metric` is "auc", or the key of an FPIR for its TPIR."""

    def build_cell(name: str, size: str) -> Cell:
        if not (gallery := galleries[size]):
            return Cell(reason=results.metrics["reasons"]["open_set"][size])
        values = {
            n: gallery[n][AUC] if metric == AUC else gallery[n]["tpir_at_fpir"][metric]
            for n in names
        }
        if (value := values[name]) is None:
            return Cell(reason=gallery[name]["reasons"][metric])
        cell = Cell(format_percent(value))
        if metric == AUC:
            cell = Cell(f"{value:.4f}", f"± {gallery[name]['auc_deviation']:.4f}")
        distinct = {each or 0 for each in values.values()}
        is_best = len(distinct) > 1 and value == max(distinct)
        return replace(cell, highlight="best") if is_best else cell

    get_label = results.methods.get_label
    return [[Cell(get_label(n)), *(build_cell(n, size) for size in galleries)] for n in names]


def _build_default_table(results: Results) -> Table:
    def build_cells(dgr: JsonObject) -> list[Cell]:
        if (target := dgr["stated_fpir"]) is None:
            return [Cell(reason=dgr["reason"])] * 3
        fpir_cell = build_observed_cell(dgr["fpir"], target)
        return [Cell(format_rate(target)), fpir_cell, Cell(format_percent(dgr["tpir"]))]

    groups = {
        f"{condition.label} probes": [
            [Cell(format_gallery_size(size)), *build_cells(gallery["dgr"])]
            for size, gallery in galleries.items()
        ]
        for condition, galleries in results.galleries_by_condition.items()
    }
    columns = ["Gallery", "Target FPIR", "Observed FPIR", "TPIR"]
    return Table("DGR at the model’s default threshold", columns, groups)


def _draw_curves(results: Results, names: Sequence[str]) -> ChartGroup:
    styles = assign_styles(names, results.methods)
    curves = {size: results.open_set_curves[size] for size in results.galleries}
    min_tpr = min(float(each[name].tpr.min()) for each in curves.values() for name in names)
    charts = [
        draw_chart(
            format_gallery_size(size),
            [Line(style, *each[name]) for name, style in styles.items()],
            build_rate_axis("FPIR", each[names[0]].fpr[0], 1, log=True),
            build_tpr_axis("Enrolled subjects accepted", min_tpr),
        )
        for size, each in curves.items()
    ]
    return ChartGroup("ROC: higher is better", charts, list(styles.values()))
