"""InsightFace's RecordIO datasets, such as MS1MV3 and Glint360K."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from veilmatch.data.layouts.base import Dataset, Entry, Layout
from veilmatch.data.recordio import CorruptRecordError, Record, RecordIndex, read_index, read_record
from veilmatch.errors import DataError
from veilmatch.io.progress import track_progress

RECOVERY_HINT = "Copy or download both files of the dataset again."


def read_entries(dataset: Dataset) -> Iterator[Entry]:
    files = [file for file in dataset.discovered.files if file.suffix.lower() == ".rec"]
    if dataset.root.is_file():
        files = [dataset.root]
    if len(files) > 1:
        raise DataError(
            f"{dataset.root} contains {', '.join(file.name for file in files)}, whose subject "
            "numbers overlap. Pass one of those files as the source."
        )
    for file in files:
        offsets = read_index(file.with_suffix(".idx"))
        with file.open("rb") as stream:
            numbers = _list_image_records(stream, file, offsets)
            for number in track_progress(numbers, "Records"):
                label = _read_indexed_record(stream, file, offsets, number).labels[0]
                if not (label >= 0 and label.is_integer()):
                    raise DataError(
                        f"{file}, record {number}: invalid label {label}. {RECOVERY_HINT}"
                    )
                subject = f"{label:07.0f}"
                name = f"{subject}/{file.name}:{number}"
                yield Entry(
                    file, subject, subject, pick="aligned", name=name, offset=offsets[number]
                )


def _list_image_records(stream: BinaryIO, file: Path, offsets: RecordIndex) -> Iterable[int]:
    """Return the image record numbers. If record 0 has no image, its label is their end."""
    if 0 in offsets and not (first := _read_indexed_record(stream, file, offsets, 0)).image:
        if not (0 < first.labels[0] < 2**32):
            raise DataError(f"{file}, record 0: invalid image count. {RECOVERY_HINT}")
        return range(1, int(first.labels[0]))
    stream.seek(0)
    if offsets:
        _read_indexed_record(stream, file, offsets, int(offsets.numbers[offsets.offsets.argmax()]))
    if stream.read(1):
        raise DataError(
            f"{file.with_suffix('.idx')} ends at record {max(offsets, default=0)}, and "
            f"{file.name} has more. {RECOVERY_HINT}"
        )
    return offsets


def _read_indexed_record(stream: BinaryIO, file: Path, offsets: RecordIndex, number: int) -> Record:
    if number not in offsets:
        raise DataError(f"{file.with_suffix('.idx')}: record {number} is missing. {RECOVERY_HINT}")
    try:
        return read_record(stream, offsets[number])
    except CorruptRecordError as error:
        raise DataError(f"{file}, record {number}: it {error}. {RECOVERY_HINT}") from None


RECORDIO = Layout(
    "an InsightFace dataset: train.rec and train.idx, or a directory or archive of them.",
    read_entries,
    suffixes=(".rec",),
)
