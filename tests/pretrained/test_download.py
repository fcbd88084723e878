"""The first use of a catalog model, with its files on a loopback server."""

import json
import zipfile
from dataclasses import replace

import pytest
from click.testing import CliRunner

from loopback_server import compute_digest, serve_files
from synthetic_recognizers import write_recognizer
from veilmatch import LicenseNotAccepted, ModelError, Recognizer, import_model
from veilmatch.artifacts.catalog import CATALOG, DEFAULT_MODEL, Download
from veilmatch.cli import main, options
from veilmatch.io.facenet_files import find_facenet_pytorch_directory
from veilmatch.model_folder import resolve_model_directory
from veilmatch.pretrained import importer


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a synthetic recognizer in place of every entry, and MTCNN's wheel."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("VEILMATCH_MODEL", raising=False)
    with zipfile.ZipFile("mtcnn.whl", "w") as wheel:
        for file in (find_facenet_pytorch_directory() / "data").glob("?net.pt"):
            wheel.write(file, f"facenet_pytorch/data/{file.name}")
    with serve_files(monkeypatch) as server:

        def publish(file):
            content = server.files[f"/{file.name}"] = file.read_bytes()
            return Download(f"{server.url}/{file.name}", compute_digest(content), 1)

        for seed, (name, entry) in enumerate(list(CATALOG.items())):
            download = publish(write_recognizer(tmp_path / f"{name}.onnx", seed=seed))
            changes = {"download": download, "recognizer_sha256": download.sha256}
            monkeypatch.setitem(CATALOG, name, replace(entry, detector="mtcnn", **changes))
        monkeypatch.setattr(importer, "MTCNN_WHEEL", publish(tmp_path / "mtcnn.whl"))
        monkeypatch.setattr(importer, "find_spec", lambda _: None)  # as in the base install
        yield server


def list_cached_models():
    lines = CliRunner().invoke(main, ["models", "--json"]).stdout.splitlines()
    return [model["name"] for model in map(json.loads, lines) if model["cached"]]


def test_download_needs_consent_and_happens_once(server, caplog):
    with pytest.raises(LicenseNotAccepted, match=r"(?s)non-commercial.*--accept-license"):
        Recognizer.load(device="cpu")
    assert (server.requests, list_cached_models()) == ([], [])
    first = Recognizer.load(device="cpu", accept_license=True)
    assert "non-commercial" in caplog.text
    assert [path for _, path, _ in server.requests] == ["/buffalo_sc.onnx", "/mtcnn.whl"]
    assert Recognizer.load(device="cpu").model.id == first.model.id
    assert len(server.requests) == 2
    assert list_cached_models() == [DEFAULT_MODEL]
    assert list(first.model.directory.parent.iterdir()) == [first.model.directory]


@pytest.mark.parametrize(("answer", "exit_code"), [("y\n", 0), ("n\n", 2), ("\n", 2), ("", 130)])
def test_prompt_shows_license_and_defaults_to_no(server, monkeypatch, answer, exit_code):
    monkeypatch.setattr(options, "_is_interactive", lambda: True)
    result = CliRunner().invoke(main, "migrate --model sface -o copy", input=answer)
    assert "Apache-2.0" in result.stderr.partition("[y/N]")[0]
    assert (result.exit_code, bool(server.requests)) == (exit_code, exit_code == 0)


def test_piped_input_is_not_consent(server):
    result = CliRunner().invoke(main, "migrate -o copy", input="y\n")
    assert (result.exit_code, server.requests) == (2, [])
    assert CliRunner().invoke(main, "migrate -o copy --accept-license").exit_code == 0


@pytest.mark.parametrize("fault", ["SHA-256", "truncated", "404"])
def test_failed_download_caches_nothing(server, fault):
    if fault == "SHA-256":
        server.files["/sface.onnx"] = server.files["/auraface.onnx"]
    server.truncation_count, server.status = 9 * (fault == "truncated"), 404 * (fault == "404")
    with pytest.raises(ModelError, match=f"{fault}.*import-model"):
        Recognizer.load("sface", "cpu", accept_license=True)
    assert list(CATALOG["sface"].directory.parent.iterdir()) == []


def test_offline_import_fills_the_cache(server, tmp_path):
    (tmp_path / "mtcnn.whl").rename("elsewhere.whl")
    with pytest.raises(LicenseNotAccepted, match=r"MTCNN.*beside"):
        import_model(tmp_path / "sface.onnx")
    (tmp_path / "elsewhere.whl").rename("mtcnn.whl")
    model = import_model(tmp_path / "sface.onnx")
    assert Recognizer.load("SFace", "cpu").model.id == model.id
    assert server.requests == []
    (model.directory / "encoder.onnx").write_bytes(b"")
    with pytest.raises(ModelError, match=r"cached model .* is corrupt\. Delete it"):
        Recognizer.load("sface", "cpu")


def test_default_model_precedence(server, tmp_path, monkeypatch):
    (tmp_path / DEFAULT_MODEL).mkdir()  # an unpacked download is no model directory
    assert resolve_model_directory(None, accept_license=True) == CATALOG[DEFAULT_MODEL].directory
    (tmp_path / "outputs" / "model").mkdir(parents=True)
    assert resolve_model_directory(None) == tmp_path / "outputs" / "model"
    monkeypatch.setenv("VEILMATCH_MODEL", "other")
    assert resolve_model_directory(None) == tmp_path / "other"
    assert resolve_model_directory(DEFAULT_MODEL) == CATALOG[DEFAULT_MODEL].directory
