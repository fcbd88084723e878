"""The report: one self-contained HTML file with no scripts."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from veilmatch.report import summary
from veilmatch.report.results import Results
from veilmatch.report.sections import (
    conditions,
    errors,
    groups,
    inputs,
    open_set,
    thresholds,
    training,
    variants,
    verification,
)
from veilmatch.report.style import format_sentence
from veilmatch.report.unmeasured import omit_unmeasured

MODEL_SECTIONS = (
    thresholds.build_thresholds_section,
    conditions.build_conditions_section,
    groups.build_groups_section,
    errors.build_errors_section,
    verification.build_verification_section,
    verification.build_sweep_section,
    verification.build_curves_section,
    verification.build_masking_section,
    inputs.build_examples_section,
    variants.build_ablations_section,
    variants.build_node_count_section,
)
COMMON_SECTIONS = (
    open_set.build_open_set_section,
    training.build_training_section,
    training.build_tuning_section,
    inputs.build_data_section,
    inputs.build_settings_section,
)


def render_report(results: Results) -> str:
    """Return the HTML of the report. Sections with no data are omitted."""
    builders = [*(MODEL_SECTIONS if results.conditions else ()), *COMMON_SECTIONS]
    environment = Environment(
        loader=PackageLoader("veilmatch.report", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "type_name": lambda block: type(block).__name__,
        "omit_unmeasured": omit_unmeasured,
        "sentence": format_sentence,
        "anchor": lambda title: title.lower().replace(" ", "-"),
    }
    tile_heading, tiles = summary.build_tiles(results)
    return environment.get_template("page.html.jinja").render(
        results=results,
        tile_heading=tile_heading,
        tiles=tiles,
        findings=summary.list_findings(results),
        sections=[section for build in builders if (section := build(results)).blocks],
    )
