import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from insightface_files import MAGIC, crop_funneled_face, encode_record, write_dataset
from veilmatch.data.crop_shards import crop_entries, iter_crops, read_rejected_rows
from veilmatch.data.manifest import read_labeled_directory
from veilmatch.data.recordio import read_image_record
from veilmatch.data.settings import Source
from veilmatch.data.shards import CropStore, write_crops
from veilmatch.errors import DataError, NoSubjectFound
from veilmatch.preprocess import CROPPERS
from veilmatch_pipelines.storage.fetch import fetch_source

IMAGES = [(subject, f"image {subject} {n}".encode()) for subject in range(3) for n in range(2)]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([MAGIC, b"abcd"]) | st.binary(max_size=5)).map(b"".join),
    st.sampled_from([7.0, [7.0, 1.0]]),
)
def test_record_round_trips_arbitrary_bytes(tmp_path_factory, image, labels):
    file = tmp_path_factory.getbasetemp() / "one.rec"
    file.write_bytes(bytes(8) + encode_record(labels, image))
    assert read_image_record(file, 8) == image


@pytest.mark.parametrize("with_header", [True, False])
def test_records_are_labeled_and_duplicates_counted(tmp_path, with_header):
    file = write_dataset(tmp_path, [*IMAGES, IMAGES[0]], with_header)
    source = Source(source=str(file), layout="recordio")
    for root in (tmp_path, fetch_source(source, tmp_path / ".raw", tmp_path / ".cache").root):
        manifest = read_labeled_directory(root, layout="recordio")
        rows = manifest.photos.to_pylist()
        actual = [
            (int(row["identity"]), read_image_record(file, int(row["offset"]))) for row in rows
        ]
        assert actual == IMAGES
    assert manifest.skipped == 1


def slice_lines(selection):
    return lambda data: b"".join(data.splitlines(keepends=True)[selection])


@pytest.mark.parametrize(
    ("with_header", "name", "corrupt", "message"),
    [
        (True, "train.rec", lambda data: data[:100], r"train.rec, record 0: it runs past the end"),
        (True, "train.rec", lambda data: data[:44] + b"?" + data[45:], r"rec, record 2: it does"),
        (True, "train.idx", slice_lines(slice(1, None)), r"train.idx: record 1 is missing"),
        (
            True,
            "train.idx",
            slice_lines(slice(4)),
            r"train.idx ends at record 4, and train.rec has more",
        ),
        (False, "train.idx", slice_lines(slice(0)), r"train.idx ends at record 0"),
        (False, "train.rec", lambda data: data[:-6], r"train.rec, record 6: it runs past the end"),
        (True, "train.idx", lambda data: data + b"9", r"train.idx, line 9: expected"),
        (True, "train.idx", lambda data: data + b"1\t0", r"line 9: record 1 is listed twice"),
    ],
)
def test_corruption_error_names_file_and_record(tmp_path, with_header, name, corrupt, message):
    write_dataset(tmp_path, IMAGES, with_header)
    (tmp_path / name).write_bytes(corrupt((tmp_path / name).read_bytes()))
    with pytest.raises(DataError, match=message):
        read_labeled_directory(tmp_path, layout="recordio")


def test_records_match_file_crops_and_corrupt_image_is_rejected(shared_data, tmp_path):
    files = sorted((shared_data / "orl" / "s1").iterdir())[:2]
    write_dataset(
        tmp_path, [(0, files[0].read_bytes()), (0, files[1].read_bytes()), (1, b"no image")]
    )
    rows = read_labeled_directory(tmp_path, layout="recordio").photos.to_pylist()
    file_rows = [
        row | {"file": file, "offset": None} for row, file in zip(rows, files, strict=False)
    ]
    write_crops(crop_entries(rows + file_rows, CROPPERS["face"]()), tmp_path / "crops.parquet")
    [rejected] = read_rejected_rows(tmp_path / "crops.parquet")
    assert rejected["key"] == "0000001/train.rec:3"
    store = CropStore([tmp_path / "crops.parquet"])
    assert (store.read([0, 1]).pixels == store.read([3, 4]).pixels).all()


def test_only_arcface_models_take_records_of_the_crop_size_undetected(shared_data, tmp_path):
    file = shared_data / "lfw" / "lfw-deepfunneled" / "Aaron_Eckhart" / "Aaron_Eckhart_0001.jpg"
    noise = np.random.default_rng(0).integers(256, size=(112, 112, 3), dtype=np.uint8)
    images = [cv2.imencode(".png", noise)[1].tobytes(), file.read_bytes(), crop_funneled_face(file)]
    write_dataset(tmp_path, list(enumerate(images)))
    rows = read_labeled_directory(tmp_path, layout="recordio").photos.to_pylist()
    file_row = rows[1] | {"file": file, "offset": None, "pick": "central"}
    cropper = CROPPERS["face"](aligner="arcface")
    aligned, detected, face, expected = iter_crops([*rows, file_row], cropper)
    assert (aligned.pixels == noise[..., ::-1]).all()
    assert face.valid.all()
    assert (detected.pixels == expected.pixels).all()
    no_face, _, face = iter_crops(rows, CROPPERS["face"](cropper.graphs))
    assert isinstance(no_face, NoSubjectFound)
    assert face.pixels.shape == (160, 160, 3)
