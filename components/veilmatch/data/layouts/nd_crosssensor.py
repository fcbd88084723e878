"""The LG4000 images of Notre Dame's CrossSensor Iris 2013 dataset."""

import re
from collections.abc import Iterator

from veilmatch.data.layouts.base import Dataset, Entry, Layout
from veilmatch.data.layouts.eyes import EYES, make_eye_entry, parse_eye
from veilmatch.errors import DataError
from veilmatch.io.text import parse_path, read_table

IMAGE_PATTERN = r"(\d{5})d\d+"
COLUMN_ALIASES = {
    "image": ("filename", "file", "path", "image", "imageid", "sequenceid"),
    "eye": ("eye",),
    "sensor": ("sensor", "sensorname", "sensorid"),
}


def read_entries(dataset: Dataset) -> Iterator[Entry]:
    metadata = _read_metadata(dataset)
    for path, match in dataset.matching(IMAGE_PATTERN):
        directories = dataset.images[path][:-1]
        row = metadata.get(path.stem.lower(), {})
        sensors = re.findall(r"lg[ _-]?(2200|4000)", f"{directories} {row.get('sensor')}".lower())
        if sensors[-1:] == ["2200"]:
            continue
        eye = EYES.get(row.get("eye", "").lower()) or parse_eye(directories)
        if eye is None:
            raise DataError(
                f"{path}: no metadata specifies which eye this is. Put a CSV file with filename "
                f"and eye columns in {dataset.root}, or use the manifest layout."
            )
        yield make_eye_entry(path, match[1], eye)


def _read_metadata(dataset: Dataset) -> dict[str, dict[str, str]]:
    return {
        parse_path(row["image"]).stem.lower(): row
        for file in dataset.discovered.skipped
        if file.suffix.lower() == ".csv" and not file.name.startswith(".")
        for _, row in read_table(file, COLUMN_ALIASES, required=("image", "eye")) or []
    }


ND_CROSSSENSOR = Layout(
    "the LG4000 images of ND-CrossSensor-Iris-2013, named as 04233d1715.tiff, with a CSV file that "
    "specifies each eye. Notre Dame licenses it by agreement at "
    "https://cvrl.nd.edu/projects/data/.",
    read_entries,
)
