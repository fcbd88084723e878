"""`-o` replaces an earlier result of the same command, and any other file only with --force."""

import shutil
from pathlib import Path

import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from veilmatch import Recognizer, read_templates

FORMAT1_IRIS_MODEL = Path(__file__).parents[1] / "fixtures/format1/iris/model"
# A name that each command accepts, so that only the file's content can prevent the replacement.
OUTPUT_NAMES = {"embed": "out.parquet", "explain": "out.png", "export": "out.onnx"}


@pytest.fixture(scope="module")
def file_contents(iris_model, eye_image, gallery_file, tmp_path_factory):
    """The content of each kind of file that `-o` may name."""
    directory, recognizer = tmp_path_factory.mktemp("files"), Recognizer.load(iris_model, "cpu")
    recognizer.embed_to_file(eye_image, directory / "embed.parquet")
    recognizer.explain(eye_image, eye_image, directory / "explain.png")
    Recognizer.load(FORMAT1_IRIS_MODEL, "cpu").export(directory / "export.onnx")
    pq.write_table(pa.table({"path": ["a.jpg"]}), directory / "table.parquet")
    for suffix in ("png", "jpg", "webp", "pdf"):
        Image.open(eye_image).save(directory / f"{suffix}.{suffix}")
    files = [gallery_file, *(iris_model / name for name in ("encoder.onnx", "model.json"))]
    return {file.stem: file.read_bytes() for file in [*directory.iterdir(), *files]}


@pytest.fixture
def write_output(run_command, iris_model, eye_image, file_contents, monkeypatch):
    """Runs a command with `-o`. `export` reuses the graph of `file_contents`, which is faster."""
    graph = onnx.load_from_string(file_contents["export"])
    monkeypatch.setattr("veilmatch.export.export_graph", lambda *_, **__: graph)

    def write(command, output, *options, image=eye_image, model=None):
        inputs = {"embed": [image], "explain": [eye_image, image], "export": []}[command]
        model = model or (FORMAT1_IRIS_MODEL if command == "export" else iris_model)
        return run_command(command, *inputs, "-o", output, "--model", model, *options)

    return write


@pytest.mark.parametrize("command", OUTPUT_NAMES)
def test_unrelated_file_is_replaced_only_with_force(write_output, file_contents, tmp_path, command):
    output = tmp_path / OUTPUT_NAMES[command]
    for kind in file_contents.keys() - {command}:
        output.write_bytes(file_contents[kind])
        result = write_output(command, output)
        assert (result.exit_code, "--force" in result.stderr) == (2, True), kind
        assert output.read_bytes() == file_contents[kind]
    content = output.read_bytes()
    assert write_output(command, output, "--force").exit_code == 0
    assert output.read_bytes() != content
    assert list(tmp_path.iterdir()) == [output]


@pytest.mark.parametrize(
    ("command", "name"),
    [*OUTPUT_NAMES.items(), *(("explain", f"out.{s}") for s in ("jpg", "JPEG", "webp", "pdf"))],
)
def test_earlier_result_is_replaced(write_output, tmp_path, command, name):
    output = tmp_path / name
    assert write_output(command, output).exit_code == 0
    inode = output.stat().st_ino
    assert write_output(command, output).exit_code == 0
    assert output.stat().st_ino != inode


@pytest.mark.parametrize("command", ["embed", "explain"])
@pytest.mark.parametrize("link", [None, Path.symlink_to, Path.hardlink_to])
def test_input_is_never_replaced(write_output, file_contents, tmp_path, command, link):
    (image := tmp_path / "eye.png").write_bytes(file_contents["png"])
    if link:
        link(tmp_path / "link.png", image)
    result = write_output(command, tmp_path / "link.png" if link else image, "--force", image=image)
    assert (result.exit_code, "is one of the inputs" in result.stderr) == (2, True)
    assert image.read_bytes() == file_contents["png"]


@pytest.mark.parametrize("command", OUTPUT_NAMES)
def test_model_file_is_never_replaced(write_output, iris_model, tmp_path, command):
    model = shutil.copytree(iris_model, tmp_path / "model")
    (output := tmp_path / OUTPUT_NAMES[command]).symlink_to(model / "encoder.onnx")
    result = write_output(command, output, "--force", model=model)
    assert (result.exit_code, "is one of the inputs" in result.stderr) == (2, True)
    assert output.read_bytes() == (iris_model / "encoder.onnx").read_bytes()


def test_outputs_belong_to_the_model(write_output, iris_model, tmp_path):
    for command in ("embed", "export"):
        write_output(command, tmp_path / command)
    assert read_templates(tmp_path / "embed")[1].model_id == Recognizer.load(iris_model).model.id
    metadata = {entry.key: entry.value for entry in onnx.load(tmp_path / "export").metadata_props}
    assert metadata["model_id"] == Recognizer.load(FORMAT1_IRIS_MODEL).model.id
