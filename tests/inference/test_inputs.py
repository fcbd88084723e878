import base64
import io
import logging
import tempfile

import pytest

from file_trees import write_files
from veilmatch.errors import DataError
from veilmatch.inference.inputs import expand_image_sources, list_labeled_images

PAYLOAD = bytes(range(256)) * 40


@pytest.mark.parametrize(
    "text",
    [
        base64.b64encode(PAYLOAD).decode(),
        base64.encodebytes(PAYLOAD).decode(),
        "data:image/png;base64," + base64.b64encode(PAYLOAD).decode(),
    ],
    ids=["base64", "mime", "data-uri"],
)
def test_encoded_image_as_path_is_truncated_in_error(text):
    assert expand_image_sources(text) == [text]
    with pytest.raises(DataError, match="no such file or directory") as error:
        list_labeled_images(text)
    assert len(str(error.value)) < 300


def test_file_object_is_one_input():
    class Upload(list):
        def read(self):
            return b""

    with tempfile.NamedTemporaryFile() as wrapper:
        for stream in (io.BytesIO(b"a\nb\n"), wrapper, Upload([b"a", b"b"])):
            assert expand_image_sources(stream) == [stream]


def test_iterator_is_consumed_lazily():
    sources = iter([b"first", b"second"])
    assert next(expand_image_sources(sources)) == b"first"
    assert list(sources) == [b"second"]


def test_cross_linked_arguments_repeat_no_image(tmp_path):
    write_files(tmp_path, "a/1.jpg", "b/2.jpg")
    (tmp_path / "a/link").symlink_to(tmp_path / "b")
    sources = [tmp_path / "a", b"image", tmp_path / "b"]
    assert expand_image_sources(sources) == [tmp_path / "a/1.jpg", b"image", tmp_path / "b/2.jpg"]


@pytest.mark.parametrize("expand", [expand_image_sources, list_labeled_images])
def test_skipped_paths_are_logged_with_reasons(tmp_path, caplog, expand):
    write_files(tmp_path, "Ada/1.jpg", "Ada/notes.txt")
    with caplog.at_level(logging.DEBUG, "veilmatch.skipped"):
        expand(tmp_path)
    message = f"Skipped {tmp_path / 'Ada/notes.txt'}: .txt is not an image extension"
    assert caplog.record_tuples[0] == ("veilmatch.skipped", logging.DEBUG, message)
