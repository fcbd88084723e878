"""The manifest: the images and pairs of a dataset, which every later stage reads."""

import csv
import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from veilmatch.data.attributes import ATTRIBUTE_SCHEMA, list_attribute_names
from veilmatch.data.duplicates import find_duplicates
from veilmatch.data.inventory import add_checksums, build_image_table
from veilmatch.data.layouts import LAYOUTS
from veilmatch.data.layouts.base import Dataset
from veilmatch.data.layouts.csv_manifest import COLUMN_ALIASES, describe_other_columns
from veilmatch.data.pair_index import IndexedPair, index_pairs
from veilmatch.data.pairs import read_pairs
from veilmatch.data.settings import DataSettings, SplitSettings
from veilmatch.data.tables import (
    TEXT,
    build_table,
    iterate_rows,
    replace_cells,
    replace_column,
    select_repeated_rows,
)
from veilmatch.errors import DataError
from veilmatch.io.discovery import log_skipped
from veilmatch.io.text import escape_formula, escape_surrogates

COLUMNS = ("key", "file", "offset", "identity", "subject", "split", "pick", "sha256", "problem")
IMAGE_SCHEMA = pa.schema(dict.fromkeys(COLUMNS, TEXT) | {"bytes": pa.int64()})
LISTING_SCHEMA = IMAGE_SCHEMA.append(ATTRIBUTE_SCHEMA.field("attributes"))
PAIR_SCHEMA = pa.schema(
    {"first": pa.int64(), "second": pa.int64(), "same": pa.bool_(), "fold": pa.int32()}
)
SKIPPED_SCHEMA = pa.schema({"path": TEXT, "reason": TEXT})
ROW_GROUP_SIZE = 16_384  # later stages read one row group at a time
TEST_PREFIX = "test:"  # for the names in `data.test`: both datasets may have a subject 001

log = logging.getLogger(__name__)


class LocalDataset(NamedTuple):
    """The local paths of a dataset and its pairs file."""

    root: Path
    pairs: Path | None = None
    add_checksums: Callable[[pa.Table], pa.Table] = add_checksums
    """A cluster job replaces this, to read the images on its workers."""


@dataclass(frozen=True)
class Manifest:
    photos: pa.Table
    """One row per face or eye, in `IMAGE_SCHEMA`, sorted by split, identity and key."""
    pairs: pa.Table
    skipped: int
    """The number of skipped paths: non-images, duplicates, and excluded or unlabeled images."""
    skipped_paths: pa.Table = field(default_factory=SKIPPED_SCHEMA.empty_table, compare=False)
    """The `path` and `reason` of each, sorted. `read` does not load them."""
    attributes: pa.Table = field(default_factory=ATTRIBUTE_SCHEMA.empty_table, compare=False)
    """The `key` and `attributes` of each image that has any. `read_attributes` loads them."""

    def write(self, directory: Path) -> None:
        """Write the three Parquet tables, `skipped.json` and `skipped.csv`."""
        directory.mkdir(parents=True, exist_ok=True)
        pq.write_table(self.photos, directory / "photos.parquet", ROW_GROUP_SIZE)
        pq.write_table(self.pairs, directory / "pairs.parquet")
        pq.write_table(self.attributes, directory / "attributes.parquet", ROW_GROUP_SIZE)
        (directory / "skipped.json").write_text(f"{self.skipped}\n", encoding="utf-8")
        rows = chain([SKIPPED_SCHEMA.names], iterate_rows(self.skipped_paths, "path", "reason"))
        # Excel needs the byte-order mark to detect UTF-8.
        with (directory / "skipped.csv").open("w", encoding="utf-8-sig", newline="") as stream:
            csv.writer(stream, quoting=csv.QUOTE_ALL).writerows(
                map(escape_formula, row) for row in rows
            )

    @classmethod
    def read(cls, directory: Path, columns: Sequence[str] | None = None) -> Self:
        """Read a manifest, with only `columns` of the image table if given."""
        with _translate_read_errors(directory):
            return cls(
                pq.ParquetFile(directory / "photos.parquet").read(columns, use_threads=False),
                cls.read_pairs(directory),
                json.loads((directory / "skipped.json").read_bytes()),
            )

    @staticmethod
    def read_pairs(directory: Path) -> pa.Table:
        with _translate_read_errors(directory):
            return pq.read_table(directory / "pairs.parquet")

    @staticmethod
    def read_attributes(directory: Path) -> pa.Table:
        with _translate_read_errors(directory):
            return pq.read_table(directory / "attributes.parquet")

    def count_by_split(self) -> dict[str, dict[str, int]]:
        """Return each split's counts of subjects (`people`), `identities` and images (`photos`)."""
        counts = self.photos.group_by("split", use_threads=False).aggregate(
            [("subject", "count_distinct"), ("identity", "count_distinct"), ([], "count_all")]
        )
        counts = counts.rename_columns(["split", "people", "identities", "photos"])
        return {row.pop("split"): row for row in counts.to_pylist()}


@contextmanager
def _translate_read_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise DataError(
            f"{directory}: the manifest is missing or corrupt. Run the download stage again."
        ) from error


@dataclass
class _Listing:
    """A dataset before deduplication and sorting."""

    images: pa.Table
    pairs: list[IndexedPair]
    skipped: pa.Table


def build_manifest(
    data: DataSettings,
    splits: SplitSettings,
    dataset: LocalDataset,
    test_dataset: LocalDataset | None = None,
) -> Manifest:
    """List, split and checksum the local copies of `data` and `data.test`.

    Raises `DataError` if a dataset is missing, empty or not in its layout.
    """
    if (data.test is None) != (test_dataset is None):
        raise ValueError("test_dataset must be given if and only if data.test is set")
    listing = _list_dataset(
        dataset, data.layout, data.variant, splits, has_test_dataset=bool(data.test)
    )
    if data.test is not None and test_dataset is not None:
        listing = _append_test_dataset(
            listing, _list_dataset(test_dataset, data.test.layout, data.test.variant)
        )
    return _finalize_manifest(listing)


def read_labeled_directory(
    directory: Path, pairs: Path | None = None, layout: str = "folders"
) -> Manifest:
    """Return a manifest for evaluation: all subjects are in the test split, with all folds."""
    return _finalize_manifest(_list_dataset(LocalDataset(directory, pairs), layout))


def _list_dataset(
    local: LocalDataset,
    layout_name: str,
    variant: str | None = None,
    splits: SplitSettings | None = None,
    has_test_dataset: bool = False,
) -> _Listing:
    """With no `splits`, all subjects are in the test split."""
    layout = LAYOUTS[layout_name]
    if not local.root.exists():
        raise DataError(f"{local.root}: no such directory. Supply {layout.description}")
    pairs_file = local.pairs or layout.find_pairs(local.root)
    dataset = Dataset(local.root, variant, read_pairs(pairs_file) if pairs_file else [])
    entries = iter(layout.read(dataset))
    if (first := next(entries, None)) is None:
        log_skipped(dataset.discovered.skipped.items())
        count = len(dataset.discovered.files)
        cause = f"none of its {count} images matches the {layout_name} layout"
        raise DataError(
            f"{local.root}: {cause if count else 'the directory contains no images'}. "
            f"Supply {layout.description}"
        )
    images = build_image_table(chain([first], entries), splits, has_test_dataset=has_test_dataset)
    names = list_attribute_names(images["attributes"])
    if other_columns := [name for name in names if name not in COLUMN_ALIASES]:
        log.info("%s: %s", local.root, describe_other_columns(other_columns))
    labeled_files = images["file"]
    if images["split"].null_count:
        images = images.filter(pc.field("split").is_valid())
    skipped = _list_skipped(dataset, layout_name, labeled_files, images["file"])
    images = local.add_checksums(images).select(LISTING_SCHEMA.names)
    pairs = index_pairs(images, dataset, pairs_file) if pairs_file and not has_test_dataset else []
    return _Listing(images, pairs, skipped)


def _list_skipped(
    dataset: Dataset, layout_name: str, labeled_files: pa.ChunkedArray, used_files: pa.ChunkedArray
) -> pa.Table:
    """Return the path and reason of everything below the root that is not in `used_files`."""
    files, skipped = dataset.discovered
    paths = build_table(
        ((escape_surrogates(name),) for name in files.names), pa.schema({"path": TEXT})
    )
    unused = paths["path"].filter(pc.invert(pc.is_in(paths["path"], used_files)))
    reasons = pc.if_else(
        pc.is_in(unused, labeled_files),
        pa.scalar("its subject is excluded from every split", TEXT),
        pa.scalar(f"not labeled by the {layout_name} layout", TEXT),
    )
    rows = (tuple(escape_surrogates(str(cell)) for cell in row) for row in skipped.items())
    tables = [build_table(rows, SKIPPED_SCHEMA), pa.table([unused, reasons], schema=SKIPPED_SCHEMA)]
    return pa.concat_tables(tables)


def _append_test_dataset(main: _Listing, test: _Listing) -> _Listing:
    """Prefix the names in `test`, and reject the images in `main` of subjects that are in both."""

    def fold_subjects(images: pa.Table) -> dict[str, str]:
        subjects = images["subject"].unique().to_pylist()
        return {name: "".join(filter(str.isalnum, name.casefold())) for name in subjects}

    # Subject numbers are local to a dataset, so only alphabetic names are compared.
    test_names = {name for name in fold_subjects(test.images).values() if name.isalpha()}
    overlap = [
        subject for subject, name in fold_subjects(main.images).items() if name in test_names
    ]
    mask = pc.is_in(main.images["subject"], pa.array(overlap, TEXT))
    problems = pc.if_else(mask, pa.scalar("the subject is also in the test dataset", TEXT), None)
    images = replace_column(main.images, "problem", pc.coalesce(main.images["problem"], problems))
    test_images = test.images
    for name in ("key", "identity", "subject"):
        prefixed = pc.utf8_replace_slice(test_images[name], 0, 0, TEST_PREFIX)
        test_images = replace_column(test_images, name, prefixed)
    pairs = [
        pair._replace(first=pair.first + len(images), second=pair.second + len(images))
        for pair in test.pairs
    ]
    skipped = pa.concat_tables([main.skipped, test.skipped])
    return _Listing(pa.concat_tables([images, test_images]), pairs, skipped)


def _finalize_manifest(listing: _Listing) -> Manifest:
    """Deduplicate and sort. Consumes `listing.images`, to free each column once it is sorted."""
    images, listing.images = listing.images, None
    paired_rows = {row for pair in listing.pairs for row in (pair.first, pair.second)}
    duplicates = find_duplicates(images, paired_rows)
    images = replace_cells(images, "problem", duplicates.problems)
    images = replace_cells(images, "key", _deduplicate_keys(images, set(duplicates.redundant_rows)))
    sizes = pc.if_else(images["problem"].is_null(), images["bytes"], None)
    images = replace_column(images, "bytes", sizes)

    skipped = pa.concat_tables([listing.skipped, build_table(duplicates.skipped, SKIPPED_SCHEMA)])
    skipped = skipped.sort_by([("path", "ascending"), ("reason", "ascending")])
    log_skipped(iterate_rows(skipped, "path", "reason"))

    pairs = build_table(listing.pairs, PAIR_SCHEMA)
    for name in ("first", "second"):
        pairs = replace_column(pairs, name, images["key"].take(pairs[name]))
    order = pc.sort_indices(images, [(name, "ascending") for name in ("split", "identity", "key")])
    order = order.filter(~np.isin(order, duplicates.redundant_rows))
    columns = images.columns
    del images
    sorted_images = pa.table(
        [columns.pop(0).take(order) for _ in LISTING_SCHEMA], schema=LISTING_SCHEMA
    )
    attributes = sorted_images.select(ATTRIBUTE_SCHEMA.names)
    attributes = attributes.filter(attributes["attributes"].is_valid())
    images = sorted_images.select(IMAGE_SCHEMA.names)
    return Manifest(images, pairs, len(skipped), skipped, attributes)


def _deduplicate_keys(images: pa.Table, redundant_rows: set[int]) -> dict[int, str]:
    """Return new keys by row. Two spellings of a name, or two CSV rows, can have the same key."""
    counts: Counter[str] = Counter()
    keys = {}
    for key, row in iterate_rows(select_repeated_rows(images, "key"), "key", "row"):
        if row not in redundant_rows:
            counts[key] += 1
            if counts[key] > 1:
                keys[row] = f"{key}~{counts[key]}"
    return keys
