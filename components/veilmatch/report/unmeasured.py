"""Replaces a table's rows and columns that have no value with notes that say why."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched

from veilmatch.report.blocks import Cell, Table
from veilmatch.report.style import format_sentence


def omit_unmeasured(table: Table) -> Table:
    """Return `table` without the columns, groups and rows in which every cell has a `reason`."""
    rows = [row for group in table.groups.values() for row in group]
    is_empty = all(cell.reason for row in rows for cell in row[1:])  # then notes name the rows
    labels_by_reason: dict[str, dict[str, None]] = defaultdict(dict)

    def try_omit(label: str, cells: Sequence[Cell]) -> bool:
        if is_unmeasured := all(cell.reason for cell in cells):
            for cell in cells:
                labels_by_reason[cell.reason][label] = None
        return is_unmeasured

    headings = table.column_groups or table.columns[1:]
    width = (len(table.columns) - 1) // len(headings)
    spans = zip(headings, batched(range(1, len(table.columns)), width, strict=True), strict=True)
    kept = [
        (heading, span)
        for heading, span in spans
        if is_empty or not try_omit(heading, [row[index] for row in rows for index in span])
    ]
    indices = [0, *(index for _, span in kept for index in span)]
    groups = {}
    for heading, group in table.groups.items():
        narrowed = [[row[index] for index in indices] for row in group]
        if is_empty or not try_omit(heading, [cell for row in narrowed for cell in row[1:]]):
            groups[heading] = [row for row in narrowed if not try_omit(row[0].text, row[1:])]
    reasons_by_labels = defaultdict(list)
    for reason, labels in labels_by_reason.items():
        reasons_by_labels["; ".join(labels)].append(format_sentence(reason))
    return replace(
        table,
        columns=[table.columns[index] for index in indices],
        column_groups=[heading for heading, _ in kept] if table.column_groups else (),
        groups={} if is_empty else groups,
        omissions={labels: " ".join(reasons) for labels, reasons in reasons_by_labels.items()},
    )
