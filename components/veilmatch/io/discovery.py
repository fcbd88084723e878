"""Recursive search for image files."""

import heapq
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from veilmatch.errors import DataError
from veilmatch.io.text import escape_surrogates

# A denylist: the decoder identifies every other file by its content.
IGNORED_NAMES = frozenset(
    {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}
    | {"lost+found", "icon\r", "readme", "license", "licence", "copying", "md5sums", "sha256sums"}
)
IGNORED_SUFFIXES = frozenset(
    {".txt", ".md", ".rst", ".rtf", ".pdf", ".doc", ".docx", ".htm", ".html", ".log", ".lst"}
    | {".csv", ".tsv", ".xls", ".xlsx", ".ods", ".json", ".xml", ".yaml", ".yml", ".toml"}
    | {".db", ".ini", ".xmp", ".aae", ".lnk", ".url", ".dvc", ".md5", ".sha256", ".sqlite"}
    | {".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z", ".rar"}
    | {".mov", ".mp4", ".avi", ".mkv", ".mp3", ".wav"}
    | {".py", ".pyc", ".sh", ".exe", ".mat", ".npy", ".npz", ".parquet", ".pt", ".safetensors"}
)

skipped_logger = logging.getLogger("veilmatch.skipped")


class PathList:
    """Unique paths, stored as strings, which take a fifth of the memory of `Path` objects."""

    def __init__(self, paths: Iterable[Path | str]) -> None:
        self.names = list(dict.fromkeys(map(str, paths)))

    def __iter__(self) -> Iterator[Path]:
        return map(Path, self.names)

    def __len__(self) -> int:
        return len(self.names)


class DiscoveredFiles(NamedTuple):
    files: PathList
    skipped: dict[Path, str]
    """The reason for each skipped path. A skipped directory is listed once and not searched."""


def log_skipped(skipped: Iterable[tuple[Path | str, str]]) -> None:
    """Log each (path, reason) at DEBUG on the logger `veilmatch.skipped`."""
    if skipped_logger.isEnabledFor(logging.DEBUG):
        for path, reason in skipped:
            skipped_logger.debug("%s", escape_surrogates(f"Skipped {path}: {reason}"))


def find_images(paths: Sequence[Path]) -> DiscoveredFiles:
    """Return each file in `paths` and the images below each directory in `paths`, in order.

    A path that does not exist is kept, so that its reader reports it. See `search_directories`.
    """
    results = search_directories([path for path in paths if path.is_dir()])
    files = (results[path].files.names if path in results else [str(path)] for path in paths)
    skipped = dict(item for result in results.values() for item in result.skipped.items())
    return DiscoveredFiles(PathList(chain.from_iterable(files)), skipped)


def search_directories(roots: Sequence[Path]) -> dict[Path, DiscoveredFiles]:
    """Return the images at any depth below each of `roots`, sorted by path.

    Each physical directory is searched once. A path without symbolic links takes precedence, then
    the shallowest link, then the first by name. Links to an ancestor directory are not followed.
    Raises `DataError` if a directory is unreadable.
    """
    search = _Search(roots)
    while search.links:
        search.follow_link(heapq.heappop(search.links))
    for root in search.unsorted_roots:
        search.files[root].sort(key=lambda path: path.replace(os.sep, "\0"))
    return {
        root: DiscoveredFiles(PathList(files), dict(sorted(search.skipped[root].items())))
        for root, files in search.files.items()
    }


class _Link(NamedTuple):
    """A symbolic link to a directory. The field order is the order of precedence."""

    depth: int
    path: Path
    root: Path
    parents: tuple[Path, ...]  # the physical directories that the root and earlier links resolve to


class _Search:
    """Searches `roots` without following links, which accumulate in the heap `links`."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self.files: dict[Path, list[str]] = {root: [] for root in roots}
        self.skipped: dict[Path, dict[Path, str]] = {root: {} for root in roots}
        self.visited: dict[str, str] = {}  # physical path -> the path by which it is listed
        self.links: list[_Link] = []
        self.unsorted_roots: set[Path] = set()
        # Claim every root first, so that no root loses its images to a root that contains it.
        ordered = [(root, root.resolve()) for root in sorted(self.files, key=Path.is_symlink)]
        for root, target in [pair for pair in ordered if self._claim(pair[0], *map(str, pair))]:
            self._scan_tree(root, root, target, (target,))

    def follow_link(self, link: _Link) -> None:
        target = link.path.resolve()
        if any(parent.is_relative_to(target) for parent in link.parents):
            self.skipped[link.root][link.path] = "symbolic link to an ancestor directory"
        elif self._claim(link.root, str(link.path), str(target)):
            self.unsorted_roots.add(link.root)
            self._scan_tree(link.root, link.path, target, (*link.parents, target))

    def _claim(self, root: Path, path: str, target: str) -> bool:
        """Mark the physical directory `target` as visited. Return False if it already was."""
        if target not in self.visited:
            self.visited[target] = path
            return True
        if self.visited[target] != path:  # equal if one root contains another
            self.skipped[root][Path(path)] = f"same directory as {self.visited[target]}"
        return False

    def _scan_tree(self, root: Path, top: Path, target: Path, parents: tuple[Path, ...]) -> None:
        stack = _list_directory(str(top), str(target))
        while stack:
            entry, path, physical_path = stack.pop()
            is_link = entry.is_symlink() or entry.is_junction()
            is_directory = os.path.isdir(path) if is_link else entry.is_dir()  # noqa: PTH112
            if reason := _get_skip_reason(entry, is_directory):
                self.skipped[root][Path(path)] = reason
            elif not is_directory:
                self.files[root].append(path)
            elif is_link:
                depth = len(Path(path).parts) - len(root.parts)
                heapq.heappush(self.links, _Link(depth, Path(path), root, parents))
            elif self._claim(root, path, physical_path):
                stack += _list_directory(path, physical_path)


def _list_directory(path: str, physical_path: str) -> list[tuple[os.DirEntry[str], str, str]]:
    """Return each entry with its path and its physical path, in descending order of name."""
    try:
        with os.scandir(path) as listing:
            entries = sorted(listing, key=lambda entry: entry.name, reverse=True)
    except OSError as error:
        raise DataError(
            f"{path}: the directory cannot be read ({error.strerror}). "
            "Change its permissions, or move it."
        ) from error
    prefix = physical_path.removesuffix(os.sep) + os.sep
    return [
        (entry, entry.name if path == "." else entry.path, prefix + entry.name) for entry in entries
    ]


def _get_skip_reason(entry: os.DirEntry[str], is_directory: bool) -> str | None:
    name = entry.name.lower()
    if name.startswith("."):
        return "hidden file or directory"
    if name in IGNORED_NAMES:
        return "system or metadata file"
    if is_directory:
        return None
    if (suffix := name[name.rfind(".") :]) in IGNORED_SUFFIXES:
        return f"{suffix} is not an image extension"
    # A broken link is a missing image, which its reader reports. Opening a pipe could block.
    is_broken_link = entry.is_symlink() and not Path(entry).exists()
    return None if is_broken_link or entry.is_file() else "not a regular file"
