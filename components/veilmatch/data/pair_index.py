"""Resolution of the paths in a pairs file to rows of the image table."""

import os
from collections import defaultdict
from pathlib import Path, PurePath
from typing import NamedTuple

import pyarrow as pa

from veilmatch.data.layouts.base import Dataset
from veilmatch.data.tables import iterate_rows
from veilmatch.errors import DataError, truncate_text
from veilmatch.io.text import normalize_path, normalize_unicode


class IndexedPair(NamedTuple):
    first: int
    """A row index of the image table."""
    second: int
    same: bool
    fold: int


class _Image(NamedTuple):
    row: int
    file: str
    key: str
    identity: str
    split: str
    sha256: str | None


def index_pairs(images: pa.Table, dataset: Dataset, file: Path) -> list[IndexedPair]:
    """Return the pairs of `dataset`, read from `file`, whose images are both in the test split.

    A path is a key, with or without its extension, or is relative to the dataset or to `file`.
    Raises `DataError` if a path is unknown or ambiguous, or a label contradicts the identities.
    """
    names = {name for pair in dataset.pairs for name in (pair.first, pair.second)}
    bases = (dataset.directory, file.parent)
    aliases = {
        name: (normalize_path(name), *(_make_absolute(base / name) for base in bases))
        for name in names
    }
    used_aliases = {alias for group in aliases.values() for alias in group}
    by_alias: defaultdict[str, list[_Image]] = defaultdict(list)
    for row, values in enumerate(iterate_rows(images, *_Image._fields[1:])):
        image = _Image(row, *values)
        keys = (image.key, image.key.removesuffix(PurePath(image.file).suffix))
        for alias in used_aliases & {*map(normalize_path, keys), _make_absolute(image.file)}:
            by_alias[alias].append(image)

    def find_image(name: str, line: int) -> _Image:
        matches = next((by_alias[alias] for alias in aliases[name] if alias in by_alias), [])
        # Among spellings that normalize alike, prefer the one that the pairs file has.
        exact = [
            image for image in matches if f"/{normalize_unicode(image.file)}".endswith(f"/{name}")
        ]
        if len({(image.sha256, image.identity) for image in exact or matches}) == 1:
            return (exact or matches)[0]
        cause = (
            f"could be {' or '.join(image.key for image in matches)}. Specify one of them"
            if matches
            else f"is not among the images in {dataset.root}. Add it, or correct the line"
        )
        raise DataError(f"{file}, line {line}: {truncate_text(name)} {cause}.")

    indexed_pairs = []
    for pair in dataset.pairs:
        first, second = find_image(pair.first, pair.line), find_image(pair.second, pair.line)
        same = first.identity == second.identity
        if pair.same not in (None, same):
            raise DataError(
                f"{file}, line {pair.line}: the pair is labeled {int(bool(pair.same))}, but its "
                f"identities are {first.identity} and {second.identity}. "
                "Use 1 for a genuine pair and 0 for an impostor pair."
            )
        if first.split == second.split == "test":
            indexed_pairs.append(IndexedPair(first.row, second.row, same, pair.fold))
    return indexed_pairs


def _make_absolute(path: Path | str) -> str:
    return normalize_path(os.path.normpath(Path(path).absolute()))
