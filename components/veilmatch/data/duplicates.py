"""Detection of byte-identical images."""

from collections import defaultdict
from collections.abc import Iterator, Set
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa

from veilmatch.data.tables import iterate_rows, select_repeated_rows


class Duplicates(NamedTuple):
    redundant_rows: list[int]
    """Rows that repeat another image of the same identity."""
    skipped: list[tuple[str, str]]
    """The path and reason of each file or record that only redundant rows refer to."""
    problems: dict[int, str]
    """The problem of each row whose bytes occur under several identities."""


class _Image(NamedTuple):
    sha256: str
    key: str
    file: str
    offset: str | None
    identity: str
    pick: str | None
    problem: str | None
    row: int

    @property
    def location(self) -> str:
        return self.file if self.offset is None else f"{self.file} (offset {self.offset})"


def find_duplicates(images: pa.Table, paired_rows: Set[int]) -> Duplicates:
    """Of an identity's duplicates, keep those in `paired_rows`, or else the first by key."""
    repeated = select_repeated_rows(images, *_Image._fields[:-1])
    repeated = repeated.sort_by([("sha256", "ascending"), ("key", "ascending")])
    result = Duplicates([], [], {})
    candidates = map(_Image._make, iterate_rows(repeated, *_Image._fields))
    for _, group in groupby(candidates, lambda image: image.sha256):
        members = list(group)
        by_pick: defaultdict[str | None, list[_Image]] = defaultdict(list)
        for image in members:
            if not image.problem:
                by_pick[_fold_pick(image.pick)].append(image)
        redundant: set[int] = set()
        for duplicates in by_pick.values():
            rows = [image.row for image in duplicates]
            identities = sorted({image.identity for image in duplicates})
            if len(identities) > 1:
                problem = f"the same image is labeled as {' and '.join(identities[:3])}"
                result.problems.update(dict.fromkeys(rows, problem))
            else:
                redundant |= set(rows) - ({row for row in rows if row in paired_rows} or {rows[0]})
        kept = [image for image in members if image.row not in redundant]
        locations = {image.location for image in members} - {image.location for image in kept}
        result.skipped.extend((location, f"duplicate of {kept[0].key}") for location in locations)
        result.redundant_rows.extend(redundant)
    return result


def iter_test_copies(images: pa.Table) -> Iterator[tuple[str, str, str]]:
    """Yield the key of each test image that is also in another split, and that key and split."""
    columns = ("sha256", "pick", "key", "split")
    repeated = select_repeated_rows(images, *columns)
    others = {
        (sha256, _fold_pick(pick)): (key, split)
        for sha256, pick, key, split in iterate_rows(repeated, *columns)
        if split != "test"
    }
    for sha256, pick, key, split in iterate_rows(repeated, *columns):
        if split == "test" and (other := others.get((sha256, _fold_pick(pick)))):
            yield key, *other


def _fold_pick(pick: str | None) -> str | None:
    """Two eyes in one file are not duplicates, but the central face is taken to be the default."""
    return None if pick in ("central", "aligned") else pick
