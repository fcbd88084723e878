"""Reader for pairs files, which list the images to compare."""

import csv
import re
from collections.abc import Iterable
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from veilmatch.data.pair_bin import FOLD_COUNT, format_image_key, is_pair_bin, read_pair_bin
from veilmatch.errors import DataError, truncate_text
from veilmatch.io.text import (
    Row,
    normalize_name,
    normalize_unicode,
    parse_integer,
    parse_path,
    read_lines,
    read_table,
)

LABELS = dict.fromkeys(("1", "true", "yes", "y", "same", "match", "genuine"), True) | dict.fromkeys(
    ("0", "false", "no", "n", "different", "mismatch", "nonmatch", "impostor", "imposter"), False
)
_NOUNS = ("path", "filepath", "file", "filename", "imagepath", "imgpath", "image", "img", "photo")


def _list_aliases(affixes: str, *words: str) -> list[str]:
    pairs = [(noun, affix) for noun in _NOUNS for affix in affixes.split()]
    return [*(name for noun, affix in pairs for name in (noun + affix, affix + noun)), *words]


COLUMN_ALIASES = {
    "first": _list_aliases("1 a x first left", "first", "left", "probe", "query"),
    "second": _list_aliases("2 b y second right", "second", "right", "reference", "gallery"),
    "same": ("same", "issame", "label", "match", "ismatch", "genuine", "target", "decision"),
    "fold": ("fold",),
}


class Pair(NamedTuple):
    first: str
    """A path. LFW's `Name 4` is `Name/Name_0004`, with no extension."""
    second: str
    same: bool | None
    """None if the pair has no label."""
    fold: int
    """One-based."""
    line: int


def read_pairs(file: Path) -> list[Pair]:
    """Read a table with a header, or `Name 1 2`, `Name 1 Other 2` and `pathA pathB [0|1]` lines.

    Folds come from a `fold` column or from LFW's header, `[FOLDS] N`, which declares N genuine and
    N impostor pairs per fold. Otherwise there is one fold. Raises `DataError` for an invalid line.
    A .bin test set has ten folds, and a pair's `line` is its number.
    """
    if is_pair_bin(file):
        return _list_bin_pairs(file)
    table = read_table(file, COLUMN_ALIASES, required=("first", "second"))
    rows = [(line, row) for line, row in table or () if not row["first"].startswith("#")]
    # In a table such as `name,image1,image2`, the cells are LFW's image numbers and not paths.
    is_path_table = table is not None and (not rows or parse_integer(rows[0][1]["first"]) is None)
    if not (pairs := _parse_table(file, rows) if is_path_table else _parse_lines(file)):
        raise DataError(f"{file}: the file lists no pairs. Write one pair per line.")
    return pairs


def _list_bin_pairs(file: Path) -> list[Pair]:
    pairs = read_pair_bin(file).pairs
    return [
        Pair(
            format_image_key(file, first),
            format_image_key(file, second),
            same,
            fold=index * FOLD_COUNT // len(pairs) + 1,
            line=index + 1,
        )
        for index, (first, second, same) in enumerate(pairs)
    ]


def _parse_table(file: Path, rows: Iterable[Row]) -> list[Pair]:
    pairs = []
    for line, row in rows:
        same, fold = _parse_label(row.get("same", "")), parse_integer(row.get("fold", "1"))
        if not (row["first"] and row["second"]):
            raise DataError(f"{file}, line {line}: a path is missing. A pair needs two.")
        if same is None and row.get("same"):
            label = truncate_text(row["same"])
            raise DataError(f"{file}, line {line}: the label must be 1 or 0; got {label!r}.")
        if fold is None:
            label = truncate_text(row["fold"])
            raise DataError(f"{file}, line {line}: fold must be an integer; got {label!r}.")
        pairs.append(
            Pair(_format_path(row["first"]), _format_path(row["second"]), same, fold, line)
        )
    if any(pair.fold == 0 for pair in pairs):  # zero-based folds
        return [pair._replace(fold=pair.fold + 1) for pair in pairs]
    return pairs


def _parse_lines(file: Path) -> list[Pair]:
    lines = [
        (line, text.strip())
        for line, text in enumerate(read_lines(file), 1)
        if (visible := normalize_name(text)).strip(',;|" ') and not visible.startswith("#")
    ]
    # Leading lines without any path, number or label are titles and column headings.
    lines = list(dropwhile(lambda item: not _has_data(item[1]), lines)) or lines
    fold_size = len(lines)
    if lines and (header := _parse_fold_header(lines[0][1])):
        header_line, _ = lines.pop(0)
        fold_count, fold_size = header
        if len(lines) != fold_count * fold_size:
            raise DataError(
                f"{file}, line {header_line}: the header declares {fold_count * fold_size} pairs, "
                f"but {len(lines)} follow. Get the complete file, or correct the header."
            )
    return [
        Pair(*_parse_pair(text, file, line), fold=index // fold_size + 1, line=line)
        for index, (line, text) in enumerate(lines)
    ]


def _split_fields(text: str) -> list[list[str]]:
    """Return the fields of `text` for each delimiter. Spaces come last, as paths may have them."""
    if len(text) >= csv.field_size_limit():
        return []
    attempts = [(text, delimiter) for delimiter in "\t,;|"]
    attempts += [(text.replace("\t", " "), " "), (" ".join(text.split()), " ")]
    rows = (next(csv.reader([line], delimiter=by, skipinitialspace=True)) for line, by in attempts)
    return [[field.strip() for field in row if normalize_name(field)] for row in rows]


def _has_data(text: str) -> bool:
    fields = {field for fields in _split_fields(text) for field in fields}
    return bool(re.search(r"\w[/\\]\w|\w\.[A-Za-z]", text)) or any(
        parse_integer(field) is not None or field.lower() in ("true", "false") for field in fields
    )


def _parse_fold_header(text: str) -> tuple[int, int] | None:
    """Return the fold count and the number of pairs per fold, if `text` is LFW's header."""
    for fields in _split_fields(text):
        match [parse_integer(field) for field in fields]:
            case [int(count)]:
                return 1, 2 * count
            case [int(fold_count), int(count)]:
                return fold_count, 2 * count
    return None


def _parse_pair(text: str, file: Path, line: int) -> tuple[str, str, bool | None]:
    candidates = [(fields, [*map(parse_integer, fields)]) for fields in _split_fields(text)]
    for candidate in candidates:
        match candidate:
            case [name, _, _], [_, int(i), int(j)]:
                return _format_lfw_path(name, i), _format_lfw_path(name, j), True
            case [name, _, other, _], [_, int(i), _, int(j)]:
                same = normalize_name(name) == normalize_name(other)
                return _format_lfw_path(name, i), _format_lfw_path(other, j), same
            case [first, second, label], _ if _parse_label(label) is not None:
                return _format_path(first), _format_path(second), _parse_label(label)
    for fields, integers in candidates:
        if integers == [None, None]:
            return _format_path(fields[0]), _format_path(fields[1]), None
    raise DataError(
        f"{file}, line {line}: {truncate_text(text, 80)!r} is not a pair. Write `Name 1 2`, "
        "`Name 1 Other 2` or `pathA pathB [0|1]`, with tabs or quotes around a name that has "
        "spaces, or start the file with the header `first,second,same`."
    )


def _parse_label(text: str) -> bool | None:
    integer = parse_integer(text)
    return LABELS.get(normalize_name(text).lower() if integer is None else str(integer))


def _format_lfw_path(name: str, number: int) -> str:
    name = normalize_name(name)
    return f"{name}/{name}_{number:04d}"


def _format_path(text: str) -> str:
    return parse_path(normalize_unicode(text)).as_posix()
