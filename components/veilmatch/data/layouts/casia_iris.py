"""The CASIA iris datasets: V4-Lamp, V4-Distance and Mobile M1-S2."""

from collections.abc import Iterator

from veilmatch.data.layouts.base import Dataset, Entry, Layout
from veilmatch.data.layouts.directories import group_by_subject
from veilmatch.data.layouts.eyes import EYES, make_binocular_entries, make_eye_entry, parse_eye

LAMP_PATTERN = r"S2(\d{3})([LR])\d\d"
DISTANCE_PATTERN = r"S4(\d{3})D\d\d"
LICENSE_NOTE = "CASIA licenses it by agreement at http://biometrics.idealtest.org/."


def read_lamp(dataset: Dataset) -> Iterator[Entry]:
    for path, match in dataset.matching(LAMP_PATTERN):
        yield make_eye_entry(path, match[1], EYES[match[2].lower()])


def read_distance(dataset: Dataset) -> Iterator[Entry]:
    for path, match in dataset.matching(DISTANCE_PATTERN):
        yield from make_binocular_entries(path, match[1])


def read_m1_s2(dataset: Dataset) -> Iterator[Entry]:
    """One directory per subject. An image has both eyes, unless its path specifies one."""
    for path, parts in group_by_subject(dataset).items():
        name = "/".join(parts)
        if eye := parse_eye(parts[1:]):
            yield make_eye_entry(path, parts[0], eye, name)
        else:
            yield from make_binocular_entries(path, parts[0], name)


LAMP = Layout(f"CASIA-Iris-Lamp (V4), laid out as 001/L/S2001L01.jpg. {LICENSE_NOTE}", read_lamp)
DISTANCE = Layout(
    f"CASIA-Iris-Distance (V4), laid out as 000/S4000D00.jpg. {LICENSE_NOTE}", read_distance
)
M1_S2 = Layout(f"CASIA-Iris-M1-S2, with one subdirectory per subject. {LICENSE_NOTE}", read_m1_s2)
