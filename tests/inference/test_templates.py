"""Template extraction, template files and output files in the Python API."""

import io
import shutil
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from recognizer_fixtures import BLANK_IMAGE
from veilmatch import (
    DataError,
    ModelMismatch,
    OutputError,
    Template,
    UnreadablePhoto,
    read_templates,
)


def test_template_is_independent_of_input_type_and_batch(recognizer, lfw_path):
    file = lfw_path("Tom_Ridge", 1)
    expected, content = recognizer.embed(file).get_arrays(), file.read_bytes()
    sources = [
        str(file),
        content,
        Image.open(file),
        np.array(Image.open(file)),
        io.BytesIO(content),
    ]
    _, blank, *results = recognizer.iter_embed([lfw_path("Laura_Bush", 1), BLANK_IMAGE, *sources])
    assert blank.failure.code == "not_found"
    labels = [str(file), "<photo 4>", str(file), "<photo 6>", "<photo 7>"]
    assert [result.path for result in results] == labels
    for result in results:
        for name, values in result.template.get_arrays().items():
            np.testing.assert_allclose(values, expected[name], 0, 1e-5, err_msg=name)


def test_file_object_is_accepted_by_every_method(recognizer, gallery, lfw_path):
    file = lfw_path("Tiger_Woods", 1)
    with file.open("rb") as stream:
        assert recognizer.verify(stream, io.BytesIO(file.read_bytes()))
    assert recognizer.enroll(gallery, io.BytesIO(file.read_bytes()), "Tiger")[0].status == "added"
    assert [r.name for r in recognizer.identify(gallery, io.BytesIO(file.read_bytes()))] == [
        "Tiger"
    ]
    assert len(recognizer.embed(io.BytesIO(file.read_bytes()))) == 1


def test_template_file_reproduces_verify_scores(recognizer, lfw_path, tmp_path):
    images = [lfw_path("Tom_Ridge", 1), BLANK_IMAGE, lfw_path("Tom_Ridge", 2)]
    file = tmp_path / "out"
    assert recognizer.embed_to_file(images, file) == {"ok": 2, "failed": 1}
    assert pq.read_table(file)["status"].to_pylist() == ["ok", "failed", "ok"]
    paths, templates = read_templates(file)
    assert paths == [str(images[0]), str(images[2])]
    expected = recognizer.verify(*paths).score
    assert recognizer.score(templates, templates)[0, 1] == pytest.approx(expected, abs=1e-3)
    with pytest.raises(DataError, match="not a template file"):
        read_templates(images[0])


def test_templates_of_another_model_raise(recognizer, lfw_path):
    template = recognizer.embed(lfw_path("Tom_Ridge", 1))
    other = replace(template, model_id="another")
    joined = Template.join([template, template])
    assert (len(joined), joined.model_id) == (2, recognizer.model.id)
    for parts in ([template, other], [other, template], [template, template, other]):
        with pytest.raises(ModelMismatch, match="another"):
            Template.join(parts)
    with pytest.raises(ModelMismatch):
        recognizer.score(other, other)


def test_failed_write_changes_no_file(recognizer, lfw_path, tmp_path):
    image, earlier = tmp_path / "image.jpg", tmp_path / "earlier.parquet"
    shutil.copyfile(lfw_path("Tom_Ridge", 1), image)
    (tmp_path / "link.png").symlink_to(image)
    recognizer.embed_to_file(image, earlier)
    expected = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for write, error in [
        (lambda: recognizer.explain(image, image, tmp_path / "link.png"), OutputError),
        (lambda: recognizer.explain(image, image, tmp_path / "figure.txt"), OutputError),
        (lambda: recognizer.explain(image, b"invalid", tmp_path / "new.png"), UnreadablePhoto),
        (lambda: recognizer.embed_to_file(tmp_path, image, force=True), OutputError),
        (lambda: recognizer.embed_to_file(image, tmp_path, force=True), OutputError),
        (lambda: recognizer.embed_to_file(image, earlier / "child.parquet"), OutputError),
        (lambda: recognizer.embed_to_file(BLANK_IMAGE, earlier), DataError),
    ]:
        with pytest.raises(error):
            write()
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == expected


def test_force_never_replaces_open_or_lazy_input(recognizer, lfw_path, tmp_path):
    file = shutil.copyfile(lfw_path("Tom_Ridge", 1), tmp_path / "image.jpg")
    with file.open("rb") as stream, Image.open(file) as image:
        for sources in (stream, image, tmp_path.glob("*.jpg"), iter([tmp_path])):
            with pytest.raises(OutputError, match="is one of the inputs"):
                recognizer.embed_to_file(sources, file, force=True)
        for source in (stream, image):
            with pytest.raises(OutputError, match="is one of the inputs"):
                recognizer.explain(lfw_path("Tom_Ridge", 2), source, file, force=True)
    assert file.read_bytes() == lfw_path("Tom_Ridge", 1).read_bytes()
