"""DGR against its variants: ablations and node counts."""

from collections.abc import Mapping

from veilmatch.report.blocks import Block, Cell, Collapsible, Section, Table
from veilmatch.report.results import EER, Results, format_metric_name
from veilmatch.report.sections.cells import (
    GAIN_CAPTION,
    GAIN_HEADING,
    build_gain_cell,
    build_metric_cell,
)
from veilmatch.report.sections.verification import draw_curves


def build_ablations_section(results: Results) -> Section:
    methods = results.methods
    rows = {"dgr": Cell("DGR", "full model")}
    if methods.control:
        rows[methods.control] = Cell("No graph", "the equally trained backbone")
    rows |= {n: Cell(methods.get_label(n), methods.describe_changes(n)) for n in methods.ablations}
    introduction = (
        "Each row changes the listed settings of DGR. Intervals cover the sampling of test "
        "subjects, but not the variance between training runs."
    )
    return Section(
        "Ablations", introduction, _build_comparison(results, rows) if methods.ablations else []
    )


def build_node_count_section(results: Results) -> Section:
    names, rows = results.methods.node_count_variants, {}
    compared = ["dgr", *names] if names else []
    for name in sorted(compared, key=lambda name: results.designs[name].graph.nodes):
        graph = results.designs[name].graph
        dimension = results.vector_size + graph.enabled * graph.nodes * graph.node_size
        label = f"{graph.nodes} nodes{' (DGR)' if name == 'dgr' else ''}"
        rows[name] = Cell(label, f"dimension {dimension:,}")
    introduction = (
        "More nodes give finer detail and a larger template. The dimension counts node features "
        f"and the {results.vector_size:,} values of the global vector, for one view."
    )
    return Section(
        "Number of nodes", introduction, _build_comparison(results, rows) if names else []
    )


def _build_comparison(results: Results, rows: Mapping[str, Cell]) -> list[Block]:
    conditions, names = results.main_conditions, list(rows)

    def build_table(metric: str) -> Table:
        body = [
            [
                heading,
                *(
                    cell
                    for c in conditions
                    for cell in (
                        build_metric_cell(c, name, metric, names),
                        build_gain_cell(c, name, metric),
                    )
                ),
            ]
            for name, heading in rows.items()
        ]
        columns = ["Variant", *["EER" if metric == EER else "TPR", GAIN_HEADING] * len(conditions)]
        column_groups = [condition.label for condition in conditions]
        return Table(
            f"Hindsight {format_metric_name(metric)}",
            columns,
            {"": body},
            GAIN_CAPTION,
            column_groups,
        )

    details: list[Block] = [] if results.ranking_metric == EER else [build_table(EER)]
    details.append(draw_curves(results, names, conditions, det=True))
    return [build_table(results.ranking_metric), Collapsible("EER and DET curves", details)]
