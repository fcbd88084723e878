"""Text tables for a terminal."""

from collections.abc import Sequence


def align_columns(rows: Sequence[Sequence[str]], label_count: int = 1) -> list[str]:
    """Return one line per row, with `label_count` columns aligned left and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if column < label_count else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    ]
