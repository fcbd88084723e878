"""The input and output types of a dataset reader."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from veilmatch.data.pairs import Pair
from veilmatch.io.discovery import DiscoveredFiles, PathList, find_images
from veilmatch.io.text import normalize_stored_name, normalize_unicode

type Split = Literal["train", "validation", "calibration", "test"]
type Eye = Literal["left", "right"]

SPLITS: tuple[Split, ...] = ("train", "validation", "calibration", "test")


@dataclass(frozen=True, slots=True)
class Entry:
    """One face or eye in one image. `identity` and `subject` are normalized on construction."""

    path: Path
    identity: str
    """The class to recognize: the subject for faces, one eye for irises."""
    subject: str
    """The individual. Splits are subject-disjoint."""
    split: Split | None = None
    eye: Eye | None = None
    pick: Literal["central", "aligned"] | int | None = None
    """Selects one of several faces or eyes. Indices are one-based, from the image's left.

    "aligned" marks an ArcFace crop. A model with other crops detects its central face.
    """
    name: str | None = None
    """The image's path within the dataset, if `subject/file name` is not unique."""
    offset: int | None = None
    """The byte offset of the record, if `path` is a RecordIO file; in a .bin, its index."""
    attributes: tuple[tuple[str, str], ...] = ()
    """Names and values by which metrics can be grouped."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "identity", normalize_stored_name(self.identity))
        object.__setattr__(self, "subject", normalize_stored_name(self.subject))

    @property
    def key(self) -> str:
        name = normalize_unicode(self.name or f"{self.subject}/{self.path.name}")
        return f"{name}#{self.pick}" if isinstance(self.pick, int) else name


class ImagePaths(Mapping[Path, tuple[str, ...]]):
    """Maps each of `files` to its path components after the first `depth`, if it has `min_parts`.

    Directory names are normalized as subject names. Values are computed on access, because a
    dataset may have millions of images.
    """

    def __init__(self, files: PathList, depth: int, min_parts: int = 1) -> None:
        self.files, self.depth, self.min_parts = files, depth, min_parts

    def __getitem__(self, path: Path) -> tuple[str, ...]:
        """`path` must be one of `files`."""
        directories = path.parts[self.depth : -1]
        return (*map(normalize_stored_name, directories), normalize_unicode(path.name))

    def __contains__(self, path: object) -> bool:
        return any(path == file for file in self)

    def __iter__(self) -> Iterator[Path]:
        return (path for path in self.files if len(path.parts) >= self.depth + self.min_parts)

    def __len__(self) -> int:
        return self._count

    @cached_property
    def _count(self) -> int:
        return sum(1 for _ in self)


@dataclass(frozen=True)
class Dataset:
    root: Path
    """A directory, or a file that lists or contains the images."""
    variant: str | None = None
    pairs: Sequence[Pair] = ()

    @property
    def directory(self) -> Path:
        return self.root if self.root.is_dir() else self.root.parent

    @cached_property
    def discovered(self) -> DiscoveredFiles:
        return find_images([self.root] if self.root.is_dir() else [])

    @cached_property
    def images(self) -> ImagePaths:
        """Each image, with its path components below `root`."""
        return ImagePaths(self.discovered.files, len(self.root.parts))

    def matching(self, pattern: str) -> Iterator[tuple[Path, re.Match[str]]]:
        """Yield the images whose path ends in the regex `pattern`, ignoring case and extension."""
        regex = re.compile(rf"(?:^|/){pattern}(?:\.\w+)?$", re.IGNORECASE)
        for path, parts in self.images.items():
            if match := regex.search("/".join(parts)):
                yield path, match


@dataclass(frozen=True)
class Layout:
    description: str
    """Completes the message "Supply ...": the dataset's structure and where to obtain it."""
    read: Callable[[Dataset], Iterable[Entry]]
    variants: tuple[str, ...] = ()
    pairs_name: str | None = None
    """The name of the pairs file that the dataset is published with."""
    repair_files: Callable[[Path], None] | None = None
    """Repairs a newly extracted archive. It is never applied to a user's own directory."""
    suffixes: tuple[str, ...] = ()
    """A local file with one of these suffixes is the dataset itself, not an archive."""

    def find_pairs(self, root: Path) -> Path | None:
        """Return the file `pairs_name` in `root`, one level below it, or beside it."""
        if self.pairs_name is None:
            return None
        inside = [root / self.pairs_name, *sorted(root.glob(f"*/{self.pairs_name}"))]
        beside = [path.parent / self.pairs_name for path in (root, root.resolve())]
        return next((file for file in inside + beside if file.is_file()), None)
