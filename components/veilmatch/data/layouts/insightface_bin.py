"""InsightFace's verification sets, such as lfw.bin, cfp_fp.bin and agedb_30.bin."""

from collections.abc import Iterator
from pathlib import Path

from veilmatch.data.layouts.base import Dataset, Entry, Layout
from veilmatch.data.pair_bin import SUFFIX, PairBin, format_image_key, is_pair_bin, read_pair_bin
from veilmatch.errors import DataError

DEFAULT_NAME = "lfw.bin"


class PairBinLayout(Layout):
    def find_pairs(self, root: Path) -> Path | None:
        """Return `root` itself, or the only .bin file in or one level below it, or lfw.bin."""
        paths = [root, *root.glob("*"), *root.glob("*/*")] if root.is_dir() else [root]
        files = [path for path in paths if is_pair_bin(path) and path.is_file()]
        files = [file for file in files if file.name == DEFAULT_NAME] or files
        return files[0] if len(files) == 1 else None


def read_entries(dataset: Dataset) -> Iterator[Entry]:
    if (file := PAIR_BIN.find_pairs(dataset.root)) is None:
        raise DataError(
            f"{dataset.root}: expected a {SUFFIX} file, or a directory with {DEFAULT_NAME} or "
            "only one such file. Pass the file to test on as the source."
        )
    for index, component in _find_components(read_pair_bin(file)).items():
        subject, name = f"{component:07}", format_image_key(file, index)
        yield Entry(file, subject, subject, split="test", pick="aligned", name=name, offset=index)


def _find_components(test_set: PairBin) -> dict[int, int]:
    """Map each image to the first of those that a chain of genuine pairs connects it to."""
    parents = {index: index for pair in test_set.pairs for index in pair[:2]}

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for first, second, is_genuine in test_set.pairs:
        if is_genuine:
            low, high = sorted((find_root(first), find_root(second)))
            parents[high] = low
    return {index: find_root(index) for index in parents}


PAIR_BIN = PairBinLayout(
    f"an InsightFace test set such as {DEFAULT_NAME}, or a directory or archive that has it.",
    read_entries,
    suffixes=(SUFFIX,),
)
