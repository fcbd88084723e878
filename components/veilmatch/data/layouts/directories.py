"""Datasets with one subdirectory per subject."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

from veilmatch.data.layouts.base import Dataset, Entry, ImagePaths, Layout


def group_by_subject(dataset: Dataset) -> ImagePaths:
    """Return the images that are in a subject's directory, with their paths from that directory.

    A sole directory is a wrapper, not a subject, if most of its images are in subdirectories.
    """
    counts = Counter(parts[:-1] for parts in dataset.images.values() if len(parts) > 1)
    groups, level = list(counts.items()), 0
    while len({parts[level] for parts, _ in groups}) == 1:
        nested = [(parts, count) for parts, count in groups if len(parts) > level + 1]
        if 2 * sum(count for _, count in nested) <= sum(count for _, count in groups):
            break
        groups, level = nested, level + 1
    return ImagePaths(dataset.images.files, dataset.images.depth + level, min_parts=2)


def read_directories(dataset: Dataset, pick: Literal["central"] | None = None) -> Iterator[Entry]:
    for path, parts in group_by_subject(dataset).items():
        yield Entry(path, parts[0], parts[0], pick=pick, name="/".join(parts))


def read_web_images(dataset: Dataset) -> Iterator[Entry]:
    """Web crops are centered on their subject, and may contain other faces."""
    return read_directories(dataset, "central")


DIRECTORIES = Layout(
    "a directory or archive with one subdirectory per subject, such as images/Ada/1.jpg.",
    read_directories,
)
CASIA_WEBFACE = Layout(
    "CASIA-WebFace as directories, such as CASIA-WebFace/0000045/001.jpg. The Institute of "
    "Automation of the Chinese Academy of Sciences licenses it by agreement.",
    read_web_images,
)
PUBFIG83 = Layout(
    "PubFig83: pubfig83.v1.tgz, or the directory in it, with one subdirectory per subject. Its "
    "authors offer it at http://vision.seas.harvard.edu/pubfig83/.",
    read_web_images,
)
