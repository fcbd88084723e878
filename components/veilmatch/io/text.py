"""Normalization of subject names, and readers for UTF-8 text and CSV files."""

import csv
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from veilmatch.errors import DataError

MAX_HEADER_LINE = 100  # titles and notes may precede a table's header

type Row = tuple[int, dict[str, str]]

# ANSI color codes, control characters other than white space, and default-ignorable characters:
# soft hyphen, zero-width space, bidirectional controls, word joiner, fillers, byte-order mark.
_IGNORABLE = re.compile(
    r"\x1b\[[\d;]*m|"
    r"[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u200b\u200e"
    r"\u200f\u202a-\u202e\u2060-\u206f\u3164\ufeff\uffa0\ufff0-\ufffb\U0001d173-\U0001d17a"
    r"\U000e0000-\U000e001f]"
)
# Scripts whose glyphs depend on joiners: Hebrew, Arabic, Indic, Southeast Asian and related.
_SHAPED = (
    r"[\u0590-\u0dff\u0f00-\u109f\u1700-\u1cff\ua800-\uabff\ufb1d-\ufdff\ufe70-\ufefc"
    r"\U00010a00-\U00011fff\U0001e900-\U0001e95f]"
)
_EMOJI = r"[\xa9\xae\u203c\u2049\u2122-\u2bff\u3030\u303d\u3297\u3299\U0001f000-\U0001faff]"
_IDEOGRAPH = r"[\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"
_VARIATION_SELECTOR = r"[\ufe00-\ufe0f\U000e0100-\U000e01ef]"
# Invisible characters that are significant only in the contexts of group 1.
_CONTEXTUAL = re.compile(
    rf"""(
        (?<={_SHAPED}) [\u200c\u200d]+ (?={_SHAPED})
      | (?<=[\u0647\u094d\u09cd\u0d4d\u0dca]) \u200d  # word-final forms, such as Malayalam chillus
      | (?<=[\u1820-\u18aa]) [\u180b-\u180f]+  # Mongolian selectors and vowel separator
      | (?<={_EMOJI}) \ufe0f? \u200d (?={_EMOJI})
      | (?<={_EMOJI}|{_IDEOGRAPH}|[\u1000-\u109f]) {_VARIATION_SELECTOR}
      | \ufe0f (?=\u20e3)  # keycap emoji
      | (?<=\U0001f3f4) [\U000e0020-\U000e007f]+  # subdivision flags
    ) | [\u180b-\u180f\u200c\u200d\U000e0020-\U000e007f] | {_VARIATION_SELECTOR}""",
    re.VERBOSE,
)
_REPEATED_JOINER = re.compile(r"([\u200c\u200d])\1+")


def normalize_unicode(text: str) -> str:
    """Return `text` in NFC. macOS stores accents and Hangul decomposed."""
    return unicodedata.normalize("NFC", text)


def normalize_name(name: str) -> str:
    """Return the canonical spelling of a subject name, which is empty if nothing is visible.

    The result is in NFC, with each run of Unicode white space as one space and none at either end.
    Invisible characters are removed, except joiners and variation selectors where a script or an
    emoji sequence needs them. Case is preserved.
    """
    previous = name if name.isascii() and name.isprintable() else None
    while name != previous:  # a removal changes the context of its neighbors
        previous = name
        name = _REPEATED_JOINER.sub(r"\1", normalize_unicode(_IGNORABLE.sub("", name)))
        name = _CONTEXTUAL.sub(r"\1", name)
    return " ".join(name.split())


def normalize_stored_name(name: str) -> str:
    r"""Apply `normalize_name`, but spell a wholly invisible name with escapes, such as `\u200b`."""
    return normalize_name(name) or name.encode("unicode_escape").decode()


def normalize_path(path: str) -> str:
    """Apply `normalize_name` to each component of a POSIX `path`."""
    return "/".join(map(normalize_name, path.split("/")))


def fold_name(name: str) -> str:
    """Ignore case, compatibility forms, final periods, and the `.0` of an integer as a float."""
    return re.sub(r"^(\d+)\.0$", r"\1", unicodedata.normalize("NFKC", name).casefold().rstrip("."))


def fold_heading(heading: str) -> str:
    """Ignore the case, spaces, underscores and hyphens of a column's heading."""
    return re.sub(r"[\s_-]", "", normalize_name(heading)).lower()


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to a CSV cell that a spreadsheet would evaluate as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def escape_surrogates(text: str) -> str:
    """Return `text` with the undecodable bytes of a file name escaped, so it encodes as UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def parse_path(text: str) -> Path:
    """Parse a path that has POSIX or Windows separators."""
    return Path(text.replace("\\", "/"))


def parse_integer(text: str) -> int | None:
    """Parse a non-negative integer, also in float notation: `2.0`, `2,00`, `2.0e+00`."""
    pattern = r"\+?(\d{1,9}([.,]0{1,2})?|\d([.,]\d+)?[eE]\+0?\d)"  # 2.000 may mean 2,000
    if not re.fullmatch(pattern, text := normalize_name(text)):
        return None
    value = float(text.replace(",", "."))
    return int(value) if value.is_integer() else None


def read_lines(file: Path) -> Iterator[str]:
    """Yield the lines of `file`. Raises `DataError` if it is unreadable or not UTF-8."""
    try:
        with file.open(encoding="utf-8-sig") as stream:
            yield from stream
    except UnicodeDecodeError:
        raise DataError(f"{file}: the file is not UTF-8 text. Save it again as UTF-8.") from None
    except OSError as error:
        raise DataError(f"{file}: {error.strerror}. Check the path and its permissions.") from error


def read_table(
    file: Path,
    column_aliases: Mapping[str, Collection[str]],
    required: Collection[str],
    *,
    keep_other_columns: bool = False,
) -> Iterator[Row] | None:
    """Return the line number and cells of each row of a CSV file, or None if it has no header.

    `column_aliases` maps each column to its accepted headings: lower case, alphanumeric and in
    order of preference. The header is the first line that has all `required` columns, and it
    determines the delimiter. Empty rows and repeated headers are skipped. With
    `keep_other_columns`, a row also has each other column, under its heading.
    """
    lines = read_lines(file)
    for header_line, text in enumerate(islice(lines, MAX_HEADER_LINE), 1):
        for delimiter in ",;\t|":
            header = next(csv.reader([text[:10_000]], delimiter=delimiter, skipinitialspace=True))
            columns = _find_columns(header, column_aliases)
            if columns.keys() >= set(required):
                headings = [cell.strip() for cell in header]
                for index, heading in enumerate(map(normalize_name, header)):
                    if keep_other_columns and index not in columns.values():
                        is_ambiguous = not heading or heading in columns
                        columns[f"column {index + 1}" if is_ambiguous else heading] = index
                return (
                    (line, {name: row[index] for name, index in columns.items()})
                    for line, row in _read_rows(file, lines, header_line, delimiter, len(header))
                    if any(row) and [cell.lstrip("\ufeff") for cell in row] != headings
                )
    return None


def _read_rows(
    file: Path, lines: Iterable[str], header_line: int, delimiter: str, column_count: int
) -> Iterator[tuple[int, list[str]]]:
    # Without `strict`, an unclosed quote would silently consume all later rows.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells[column_count:]):
                raise DataError(
                    f"{file}, line {line}: the row has more cells than the header's "
                    f"{column_count}. Quote values that contain {delimiter!r}."
                )
            yield line, (cells + [""] * column_count)[:column_count]
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{file}, line {line}: {error}. Check that row's quotes.") from error


def _find_columns(
    header: list[str], column_aliases: Mapping[str, Collection[str]]
) -> dict[str, int]:
    headings = list(map(fold_heading, header))
    indices = {
        name: [headings.index(alias) for alias in aliases if alias in headings]
        for name, aliases in column_aliases.items()
    }
    return {name: matches[0] for name, matches in indices.items() if matches}
