"""`import_model` on synthetic recognizers and on InsightFace's small pack."""

import shutil
import zipfile

import numpy as np
import onnx
import pytest

from synthetic_recognizers import write_recognizer
from veilmatch import (
    ModelError,
    OutputError,
    Recognizer,
    SettingsError,
    WeightsError,
    import_model,
)
from veilmatch.core.batch import to_numpy
from veilmatch.core.crop import CropBatch
from veilmatch.device import resolve_device
from veilmatch.method import TorchBackend
from veilmatch.pretrained import pack
from veilmatch.runtime.session import OnnxSession

CROPS = np.random.default_rng(0).integers(0, 256, (3, 112, 112, 3), np.uint8)


def load_imported(file, tmp_path):
    return Recognizer.load(import_model(file, tmp_path / "model").directory, "cpu", aligned=True)


@pytest.mark.parametrize("scales_pixels", [False, True])
def test_both_backends_give_the_files_own_embeddings(tmp_path, scales_pixels):
    file = write_recognizer(tmp_path / "net.onnx", scales_pixels=scales_pixels)
    recognizer = load_imported(file, tmp_path)
    inputs = CROPS.transpose(0, 3, 1, 2).astype(np.float32)
    inputs = inputs if scales_pixels else (inputs - 127.5) / 127.5
    expected = np.vstack([OnnxSession(file).run(row[None])[0] for row in inputs])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    batch = CropBatch(CROPS, np.ones(CROPS.shape[:3], bool))
    templates = recognizer.encoder.encode(batch)
    np.testing.assert_allclose(templates.unrotated_vector, expected, atol=1e-5)
    np.testing.assert_allclose(
        recognizer.score(templates, templates), expected @ expected.T, atol=1e-5
    )
    tensors = TorchBackend(recognizer.network, resolve_device("cpu"), False).encode(batch)
    for name, values in tensors.map(to_numpy).get_arrays().items():
        np.testing.assert_allclose(values, getattr(templates, name), atol=1e-4, err_msg=name)


def test_unknown_recognizer_gives_no_decision_before_calibration(tmp_path):
    recognizer = load_imported(write_recognizer(tmp_path / "net.onnx"), tmp_path)
    assert recognizer.model.config.preprocessing.detector == "mtcnn"
    [result] = recognizer.enroll(gallery := tmp_path / "new.gallery", CROPS[0], "Ada")
    assert result.status == "added"
    with pytest.raises(ModelError, match="veilmatch calibrate"):
        recognizer.verify(*CROPS[:2])
    with pytest.raises(ModelError, match="veilmatch calibrate"):
        recognizer.identify(gallery, CROPS[0])
    with pytest.raises(SettingsError, match="-o DIR"):
        import_model(tmp_path / "net.onnx")


def test_id_depends_on_weights_and_not_on_file_name(tmp_path):
    first, renamed, other = (
        import_model(write_recognizer(tmp_path / f"{n}.onnx", seed=seed), tmp_path / str(n)).id
        for n, seed in enumerate([0, 0, 1])
    )
    assert first == renamed != other


@pytest.mark.parametrize("form", ["zip", "nested directory", "model directory"])
def test_pack_is_recognized_in_any_form(insightface_pack, pretrained_model, tmp_path, form):
    directory = shutil.copytree(insightface_pack, tmp_path / "unpacked" / "pack")
    (directory / "w600k_mbf.onnx").rename(directory / "My Model.ONNX")
    (directory / "._My Model.ONNX").write_bytes(b"metadata")
    write_recognizer(directory / "landmarks.onnx", size=196)
    source = {"nested directory": directory.parent, "model directory": pretrained_model}.get(form)
    if source is None:
        with zipfile.ZipFile(source := tmp_path / "pack.zip", "w") as archive:
            for file in directory.iterdir():
                archive.write(file, f"../{file.name}")
    model = import_model(source, tmp_path / "model")
    assert model.id == Recognizer.load(pretrained_model, "cpu").model.id
    assert model.is_calibrated
    assert "non-commercial" in (model.directory / "README.md").read_text()


def set_weights_to_nan(file):
    model = onnx.load(write_recognizer(file))
    weight = model.graph.initializer[0]
    weight.raw_data = b"\xff" * len(weight.raw_data)
    onnx.save(model, file)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.onnx", lambda _: None, "no such file"),
        ("a.onnx", lambda file: file.touch(), "is empty"),
        ("a.onnx", lambda file: file.write_text("version https://git-lfs"), "not an ONNX file"),
        ("a.onnx", lambda f: f.write_bytes(write_recognizer(f).read_bytes()[:999]), "truncated"),
        ("a.onnx", lambda file: write_recognizer(file, size=196), "no ArcFace-style recognizer"),
        ("a.onnx", set_weights_to_nan, "not finite"),
        ("a.zip", lambda file: file.write_bytes(b"PK\x03\x04"), "truncated"),
        ("a", lambda directory: directory.mkdir(), "no .onnx file"),
    ],
)
def test_invalid_source_is_named_and_nothing_is_written(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(WeightsError, match=message) as error:
        import_model(tmp_path / name, tmp_path / "model")
    assert str(tmp_path / name) in str(error.value)
    assert not (tmp_path / "model").exists()


def test_ambiguous_or_oversized_source_is_rejected(tmp_path, monkeypatch):
    for name in ("a.onnx", "b.onnx"):
        write_recognizer(tmp_path / name)
    with pytest.raises(WeightsError, match=r"more than one recognizer: a\.onnx, b\.onnx"):
        import_model(tmp_path, tmp_path / "model")
    with pytest.raises(WeightsError, match="no SCRFD detector"):
        import_model(tmp_path / "a.onnx", tmp_path / "model", detector="scrfd")
    monkeypatch.setattr(pack, "MAX_BYTES", 1000)
    with pytest.raises(WeightsError, match="The limits are"):
        import_model(tmp_path, tmp_path / "model")


def test_output_directory_with_files_is_unchanged(tmp_path):
    file = write_recognizer(tmp_path / "net.onnx")
    with pytest.raises(OutputError, match="not an empty directory"):
        import_model(file, tmp_path)
    assert list(tmp_path.iterdir()) == [file]
