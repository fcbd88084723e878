import os
import pickle
import struct

import numpy as np
import pytest

from insightface_files import write_pair_bin
from veilmatch.data.crop_shards import read_image_bytes
from veilmatch.data.manifest import read_labeled_directory
from veilmatch.data.pair_bin import read_pair_bin
from veilmatch.errors import DataError

IMAGES = [b"\xff\xd8a", b"\xff\xd8b", b"\xff\xd8a", b"\x00\x80c"]
EXPECTED_PAIRS = [(0, 1, True), (0, 3, False)]


def test_python_2_pickle_is_read(tmp_path):
    strings = b"".join(b"T" + struct.pack("<I", len(image)) + image for image in IMAGES)
    (file := tmp_path / "lfw.bin").write_bytes(b"\x80\x02](" + strings + b"e](\x88\x89e\x86.")
    assert (read_pair_bin(file).images, read_pair_bin(file).pairs) == (IMAGES, EXPECTED_PAIRS)


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("labels", [[True, False], np.bool([1, 0]), list(np.int64([1, 0]))])
@pytest.mark.parametrize("convert", [bytes, lambda data: np.uint8([*data])[:, None]])
def test_bytes_and_arrays_are_read_in_each_protocol(tmp_path, protocol, labels, convert):
    (file := tmp_path / "a.bin").write_bytes(
        pickle.dumps(([*map(convert, IMAGES)], labels), protocol)
    )
    assert (read_pair_bin(file).images, read_pair_bin(file).pairs) == (IMAGES, EXPECTED_PAIRS)


def test_pickle_cannot_call_a_function(tmp_path):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    file = write_pair_bin(tmp_path / "lfw.bin", [(CreatesDirectory(), b"b", True)])
    with pytest.raises(DataError, match=r"lfw\.bin: .*mkdir is not allowed"):
        read_pair_bin(file)
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "Ran out of input"),
        (pickle.dumps((IMAGES, [True, False]))[:-9], "truncated"),
        (pickle.dumps({"images": IMAGES}), "expected a list of images"),
        (pickle.dumps((IMAGES, [True])), "4 images for 1 pairs"),
        (pickle.dumps(([], [])), "0 images for 0 pairs"),
        (pickle.dumps((IMAGES, [1, 2])), "neither true nor false"),
        (pickle.dumps(([b"a", 7], [True])), "expected encoded bytes; got int"),
    ],
)
def test_invalid_file_error_names_file_and_cause(tmp_path, content, message):
    (tmp_path / "lfw.bin").write_bytes(content)
    with pytest.raises(DataError, match=rf"lfw\.bin: .*{message}"):
        read_labeled_directory(tmp_path, layout="insightface-bin")


def test_manifest_has_each_image_once_and_identities_from_genuine_chains(tmp_path):
    pairs = [(b"a1", b"a2", True), (b"a3", b"a4", True), (b"a4", b"a2", True), (b"a1", b"b", False)]
    pairs += [(b"c%d" % n, b"d%d" % n, False) for n in range(16)]
    file = write_pair_bin(tmp_path / "cfp_fp.bin", pairs)
    manifest = read_labeled_directory(file, layout="insightface-bin")
    rows = manifest.photos.to_pylist()
    images = {row["key"]: read_image_bytes(row) for row in rows}
    listed = manifest.pairs.to_pylist()
    assert [(images[p["first"]], images[p["second"]], p["same"]) for p in listed] == pairs
    assert [pair["fold"] for pair in listed] == np.arange(1, 11).repeat(2).tolist()
    assert len(rows) == len(set(images.values())) == 37
    assert len({row["identity"] for row in rows}) == 34


def test_directory_with_several_test_sets_defaults_to_lfw(tmp_path):
    for name in ("cfp_fp.bin", "agedb_30.bin"):
        write_pair_bin(tmp_path / name, [(b"a", b"b", True)])
    with pytest.raises(DataError, match="Pass the file to test on"):
        read_labeled_directory(tmp_path, layout="insightface-bin")
    write_pair_bin(tmp_path / "lfw.bin", [(b"a", b"b", True)])
    manifest = read_labeled_directory(tmp_path, layout="insightface-bin")
    assert manifest.photos["key"].to_pylist() == ["lfw.bin:0", "lfw.bin:1"]
