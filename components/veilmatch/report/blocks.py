"""The report's document model. Every string is plain text, which the template escapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

type Highlight = Literal["", "best", "good", "bad"]  # a CSS class


@dataclass(frozen=True)
class Cell:
    text: str = "n/a"
    detail: str = ""  # a second, smaller line
    highlight: Highlight = ""
    reason: str = ""  # a footnote that explains a missing value


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    groups: Mapping[str, Sequence[Sequence[Cell]]]  # rows by heading, which may be empty
    caption: str = ""
    column_groups: Sequence[str] = ()  # headings that evenly span the columns after the first
    is_text: bool = False  # left-aligned and wrapped, unlike numbers
    omissions: Mapping[str, str] = field(default_factory=dict)  # reasons by what is not shown

    @property
    def reasons(self) -> list[str]:
        cells = (cell for rows in self.groups.values() for row in rows for cell in row)
        return list(dict.fromkeys(cell.reason for cell in cells if cell.reason))


@dataclass(frozen=True)
class InlineImage:
    description: str
    uri: str


@dataclass(frozen=True)
class ImagePair:
    title: str
    labels: Sequence[str]
    images: Sequence[InlineImage]  # empty if the report has no images


@dataclass(frozen=True)
class PairGrid:
    title: str
    pairs: Sequence[ImagePair]
    caption: str


@dataclass(frozen=True)
class LineStyle:
    label: str
    color: str
    dashes: tuple[float, ...] = ()
    width: float = 1.6


@dataclass(frozen=True)
class ChartGroup:
    title: str
    charts: Sequence[InlineImage]
    legend: Sequence[LineStyle] = ()
    caption: str = ""


@dataclass(frozen=True)
class Collapsible:
    title: str
    blocks: Sequence[Block]
    badge: Cell | None = None
    is_open: bool = False


type Block = Table | InlineImage | PairGrid | ChartGroup | Collapsible


@dataclass(frozen=True)
class Section:
    title: str
    introduction: str
    blocks: Sequence[Block]
