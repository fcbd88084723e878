"""Labeled Faces in the Wild, whose pairs file determines the test subjects."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from veilmatch.data.layouts.base import Dataset, Entry, Layout
from veilmatch.data.layouts.directories import read_web_images
from veilmatch.errors import DataError
from veilmatch.io.text import normalize_name


def read_entries(dataset: Dataset) -> Iterator[Entry]:
    if not dataset.pairs and dataset.images:
        raise DataError(
            f"{dataset.root}: LFW's folds come from pairs.txt, which is not in or beside this "
            "directory. Put it there, or set data.pairs."
        )
    fold_count = max((pair.fold for pair in dataset.pairs), default=0)
    test_subjects = {
        normalize_name(PurePosixPath(image).parent.name)
        for pair in dataset.pairs
        if pair.fold > fold_count // 2
        for image in (pair.first, pair.second)
    }
    for entry in read_web_images(dataset):
        yield replace(entry, split="test") if entry.subject in test_subjects else entry


LFW = Layout(
    "Labeled Faces in the Wild: lfw.tgz (https://ndownloader.figshare.com/files/5976018) or the "
    "directory in it, with pairs.txt (https://ndownloader.figshare.com/files/5976006) beside it.",
    read_entries,
    pairs_name="pairs.txt",
)
