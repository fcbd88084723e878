"""FMR and FNMR by group, at the model's default threshold."""

from veilmatch.evaluation.groups import RATE_KEYS, describe_ratio
from veilmatch.report.blocks import Block, Cell, Collapsible, Section, Table
from veilmatch.report.results import JsonObject, Results
from veilmatch.report.sections.cells import format_interval
from veilmatch.report.style import format_percent, format_rate

TITLE = "Error rates by group"


def build_groups_section(results: Results) -> Section:
    if not (clean := results.conditions[0].metrics.get("by_group")):
        return Section(TITLE, "", [])
    if "reason" in clean:
        rows = [[Cell("All groups"), Cell(reason=clean["reason"])]]
        table = Table("", [clean["column"], "FMR and FNMR"], {"": rows})
        return Section(TITLE, "The model has no default threshold.", [table])
    introduction = (
        f"Rates by “{clean['column']}”, at the default threshold (target FMR "
        f"{format_rate(clean['target_fmr'])}). A pair is in a group if both of its images are. "
        "Ranges are 95% confidence intervals that allow for pairs with a common subject."
    )
    if count := clean["ungrouped_images"]:
        introduction += f" Images with no value ({count:,}) are in no group."
    blocks: list[Block] = [
        _build_table(f"{condition.label} probes", condition.metrics["by_group"])
        for condition in results.conditions
    ]
    others = [Collapsible("Other conditions", blocks[1:])] if blocks[1:] else []
    return Section(TITLE, introduction, [blocks[0], *others])


def describe_ratios(by_group: JsonObject) -> str:
    return " ".join(
        f"Worst {key.upper()} ratio: {describe_ratio(worst_ratio)}."
        for key, worst_ratio in by_group["worst_ratio"].items()
    )


def _build_table(title: str, by_group: JsonObject) -> Table:
    def build_cells(rate: JsonObject) -> list[Cell]:
        if not rate["pairs"]:
            return [Cell(reason="the group has no such pair"), Cell("")]
        return [
            Cell(format_percent(rate["rate"]), format_interval(*rate["interval"])),
            Cell(f"{rate['errors']:,}", f"of {rate['pairs']:,}"),
        ]

    rows = [
        [
            Cell(name),
            Cell(f"{group['subjects']:,}"),
            *(cell for key in RATE_KEYS.values() for cell in build_cells(group[key])),
        ]
        for name, group in by_group["groups"].items()
    ]
    columns = [by_group["column"], "Subjects", "FMR", "False matches", "FNMR", "False non-matches"]
    return Table(title, columns, {"": rows}, describe_ratios(by_group))
