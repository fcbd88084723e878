"""Experiments 1 and 4 of the Face Recognition Grand Challenge, version 1."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from veilmatch.data.layouts.base import Dataset, Entry, Layout
from veilmatch.errors import DataError
from veilmatch.io.text import parse_path

ROLES = ("gallery", "probe")


def read_entries(dataset: Dataset) -> Iterator[Entry]:
    experiment = dataset.variant or "4"
    names = {f"frgc_exp_1.0.{experiment}_{role}.xml" for role in ROLES}
    files = [file for file in dataset.discovered.skipped if file.name.lower() in names]
    if len({file.name.lower() for file in files}) < 2:
        raise DataError(
            f"{dataset.root}: the two signature sets of experiment {experiment} "
            f"(FRGC_Exp_1.0.{experiment}_Gallery.xml and _Probe.xml) were not both found. "
            f"Supply {FRGC.description}"
        )
    # The listed paths have a prefix that differs between copies, but file names are unique.
    paths_by_stem = {path.stem.lower(): path for path in dataset.images}
    subjects = {image: subject for file in files for image, subject in _read_signatures(file)}
    for image, subject in subjects.items():
        yield Entry(paths_by_stem.get(image.stem.lower(), dataset.root / image), subject, subject)


def _read_signatures(file: Path) -> Iterator[tuple[Path, str]]:
    try:
        for signature in ElementTree.parse(file).getroot():
            for presentation in signature.findall(".//{*}presentation"):
                yield parse_path(presentation.attrib["file-name"]), signature.attrib["name"]
    except (ElementTree.ParseError, KeyError, OSError) as error:
        raise DataError(
            f"{file}: the signature set is invalid ({error}). Copy it again."
        ) from error


FRGC = Layout(
    "the FRGC distribution: a directory that contains both the images and BEE_DIST. Notre Dame "
    "licenses it by agreement at https://cvrl.nd.edu/projects/data/.",
    read_entries,
    variants=("1", "4"),
)
