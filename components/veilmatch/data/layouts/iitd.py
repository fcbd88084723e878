"""The IIT Delhi Iris Database, version 1.0."""

from collections.abc import Iterator

from veilmatch.data.layouts.base import Dataset, Entry, Layout
from veilmatch.data.layouts.eyes import EYES, make_eye_entry

IMAGE_PATTERN = r"(\d{3})/\d\d_([LR])"
STRIP_PATTERN = r"\d{3}_\d+"


def read_entries(dataset: Dataset) -> Iterator[Entry]:
    for path, match in dataset.matching(IMAGE_PATTERN):
        yield make_eye_entry(path, match[1], EYES[match[2].lower()])


IITD = Layout(
    "the IIT Delhi Iris Database 1.0, laid out as 001/01_L.bmp. IIT Delhi offers it for research "
    "at http://web.iitd.ac.in/~biometrics/Database_Iris.htm.",
    read_entries,
)
