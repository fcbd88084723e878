"""Any iris dataset: a published layout, detected by its names, or one subdirectory per subject."""

import re
from collections.abc import Iterable, Iterator

from veilmatch.data.layouts import casia_iris, iitd, nd_crosssensor
from veilmatch.data.layouts.base import Dataset, Entry, Layout
from veilmatch.data.layouts.directories import group_by_subject
from veilmatch.data.layouts.eyes import EYES, make_eye_entry, parse_eye
from veilmatch.errors import DataError

PUBLISHED_LAYOUTS = {
    "iitd": (iitd.IMAGE_PATTERN, iitd.read_entries),
    "casia-lamp": (casia_iris.LAMP_PATTERN, casia_iris.read_lamp),
    "casia-distance": (casia_iris.DISTANCE_PATTERN, casia_iris.read_distance),
    "nd-crosssensor": (nd_crosssensor.IMAGE_PATTERN, nd_crosssensor.read_entries),
}
MAX_OUTLIER_FRACTION = 0.02  # of the names, which may match a layout or deviate from it by chance


def read_entries(dataset: Dataset) -> Iterable[Entry]:
    counts = {
        name: _count_matches(dataset, pattern) for name, (pattern, _) in PUBLISHED_LAYOUTS.items()
    }
    max_outliers = len(dataset.images) * MAX_OUTLIER_FRACTION
    detected = [name for name, count in counts.items() if count > max_outliers]
    if len(detected) > 1:
        raise DataError(
            f"{dataset.root} contains several iris datasets ({', '.join(detected)}). "
            "Pass the directory of one, or specify its layout."
        )
    # IITD's file names are generic, so they identify it only if the rest are its unwrapped strips.
    other_count = len(dataset.images) - counts["iitd"] - _count_matches(dataset, iitd.STRIP_PATTERN)
    if detected and (detected != ["iitd"] or other_count <= max_outliers):
        return PUBLISHED_LAYOUTS[detected[0]][1](dataset)
    root_name = dataset.root.resolve().name
    paths = ("/".join((root_name, *parts)) for parts in dataset.images.values())
    if all(re.search(r"m1[ _-]?s2", path, re.IGNORECASE) for path in paths):
        return casia_iris.read_m1_s2(dataset)
    return _read_subject_directories(dataset)


def _count_matches(dataset: Dataset, pattern: str) -> int:
    return sum(1 for _ in dataset.matching(pattern))


def _read_subject_directories(dataset: Dataset) -> Iterator[Entry]:
    """Read Ada/left/1.png, Ada/1_L.png or Ada_L/1.png. A directory with no side is one eye."""
    has_side: dict[str, bool] = {}
    for path, parts in group_by_subject(dataset).items():
        name = "/".join(parts)
        if match := re.fullmatch(r"(.+)[_-](l|r|left|right)", parts[0], re.IGNORECASE):
            entry = make_eye_entry(path, match[1].strip(), EYES[match[2].lower()], name)
        elif eye := parse_eye(parts[1:]):
            entry = make_eye_entry(path, parts[0], eye, name)
        else:
            entry = Entry(path, parts[0], parts[0], name=name)
        if has_side.setdefault(entry.subject, bool(entry.eye)) != bool(entry.eye):
            raise DataError(
                f"{path}: some of {entry.subject}'s images specify an eye and some do not. "
                "Move each into a subdirectory named left or right."
            )
        yield entry


IRIS = Layout(
    "a directory or archive of eye images: IITD, CASIA or ND CrossSensor as published, or one "
    "subdirectory per subject, such as eyes/Ada/left/1.png.",
    read_entries,
)
