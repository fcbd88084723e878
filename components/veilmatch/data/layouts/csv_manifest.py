"""Any dataset, described by a CSV file with one row per image."""

import os
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path

from veilmatch.data.layouts.base import SPLITS, Dataset, Entry, Layout, Split
from veilmatch.data.layouts.eyes import EYES
from veilmatch.errors import DataError, truncate_text
from veilmatch.io.text import (
    fold_heading,
    fold_name,
    normalize_name,
    normalize_path,
    normalize_unicode,
    parse_integer,
    parse_path,
    read_table,
)

COLUMN_ALIASES = {
    "path": ("path", "filepath", "file", "filename", "image", "photo", "imagepath", "imgpath"),
    "identity": ("identity", "label", "person", "name", "identityid", "personid"),
    "subject": ("subject",),
    "split": ("split",),
    "eye": ("eye",),
    "pick": ("pick",),
}
REQUIRED_COLUMNS = ("path", "identity")
OPTIONAL_COLUMNS = [column for column in COLUMN_ALIASES if column not in REQUIRED_COLUMNS]
TYPO_SIMILARITY = 0.75
SPLIT_ALIASES: dict[str, Split] = {split: split for split in SPLITS} | {
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "testing": "test",
}
# How pandas, R, SQL and spreadsheets write a missing value. Case matters: Nan and Na are names.
NULL_MARKERS = frozenset(
    {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", r"\N", "-"}
)
EMPTY_ATTRIBUTES = NULL_MARKERS - {"None"} | {""}  # None is a common category, as for a mask type


def read_entries(dataset: Dataset) -> Iterator[Entry]:
    file = _find_manifest(dataset)
    first_entries: dict[str, Entry] = {}
    spellings: dict[tuple[str, str], str] = {}
    rows = read_table(file, COLUMN_ALIASES, REQUIRED_COLUMNS, keep_other_columns=True)
    for line, row in rows or ():
        location = f"{file}, line {line}"
        entry = _parse_entry(row, file.parent, location)
        for column, name in (("identity", entry.identity), ("subject", entry.subject)):
            # A typo would turn one subject into two, possibly in different splits.
            if (other := spellings.setdefault((column, fold_name(name)), name)) != name:
                raise DataError(
                    f"{location}: the {column} {name!r} looks like {other!r} on an earlier line. "
                    "Use one spelling, or rename one if they are different subjects."
                )
        first = first_entries.setdefault(entry.identity, entry)
        if (first.subject, first.eye) != (entry.subject, entry.eye):
            raise DataError(
                f"{location}: {entry.identity} has another subject or eye on an earlier line. "
                "Give each subject, or each eye, its own identity."
            )
        yield entry
    if not first_entries:
        raise DataError(
            f"{file}: no images are listed. Start with a header that has `path` and `identity` "
            "columns, followed by one row per image."
        )


def describe_other_columns(names: Collection[str]) -> str:
    """Return a message about the columns that became attributes, with any probable typo."""
    hints = [
        f" If {name!r} means {matches[0]!r}, rename it."
        for name in names
        if (matches := get_close_matches(fold_heading(name), OPTIONAL_COLUMNS, 1, TYPO_SIMILARITY))
    ]
    return (
        f"These columns do not affect labels or splits: {truncate_text(', '.join(names))}. "
        f"They serve only to group error rates (--group-by, evaluate.group_by).{''.join(hints)}"
    )


def _find_manifest(dataset: Dataset) -> Path:
    if dataset.root.is_file():
        return dataset.root
    files = [file for file in dataset.discovered.skipped if file.name.lower() == "manifest.csv"]
    if len(files) != 1:
        raise DataError(
            f"{dataset.root}: expected one manifest.csv, and found {len(files)}. "
            "Add it, or pass the CSV file itself as the source."
        )
    return files[0]


def _parse_entry(row: Mapping[str, str], directory: Path, location: str) -> Entry:
    values = {column: normalize_name(value) for column, value in row.items()}
    cells = dict.fromkeys(COLUMN_ALIASES, "") | {
        column: value for column, value in values.items() if value not in NULL_MARKERS
    }
    for column in REQUIRED_COLUMNS:
        if "\0" in row[column]:
            raise DataError(f"{location}: the {column} contains a NUL byte. Export the file again.")
        if not cells[column]:
            raise DataError(
                f"{location}: the {column} is missing; got {truncate_text(row[column])!r}. "
                "Enter another value, or delete the row."
            )

    def make_error(column: str, expected: str) -> DataError:
        value = truncate_text(cells[column])
        return DataError(f"{location}: {column} is {value!r}. Use {expected}, or leave it empty.")

    def parse_choice[T](column: str, choices: Mapping[str, T]) -> T | None:
        if cells[column] and cells[column].lower() not in choices:
            raise make_error(column, f"one of {', '.join(choices)}")
        return choices.get(cells[column].lower())

    index = parse_integer(cells["pick"])
    if not index and cells["pick"].lower() not in ("", "central"):
        raise make_error("pick", "central or an integer from 1")
    path = _find_spelling(directory, parse_path(row["path"]))
    return Entry(
        directory / path,
        cells["identity"],
        cells["subject"] or cells["identity"],
        parse_choice("split", SPLIT_ALIASES),
        parse_choice("eye", EYES),
        index or ("central" if cells["pick"] else None),
        name=None if path.is_absolute() else os.path.normpath(path),
        attributes=tuple(
            (column, value)
            for column, value in values.items()
            if column not in COLUMN_ALIASES and value not in EMPTY_ATTRIBUTES
        ),
    )


def _find_spelling(directory: Path, path: Path) -> Path:
    """Return the spelling of `path` that exists: as given, NFC, NFD (macOS) or normalized."""
    if (directory / path).is_file():
        return path
    composed = (normalize_unicode(str(path)), normalize_path(path.as_posix()))
    spellings = (unicodedata.normalize(form, text) for text in composed for form in ("NFC", "NFD"))
    return next((Path(text) for text in spellings if (directory / text).is_file()), path)


MANIFEST = Layout(
    "a CSV file with the columns path and identity, or a directory or archive that contains one "
    "named manifest.csv.",
    read_entries,
    suffixes=(".csv", ".tsv"),
)
