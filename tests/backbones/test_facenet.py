import subprocess
import sys

import pytest
import torch
from facenet_pytorch import InceptionResnetV1

from loopback_server import compute_digest, serve_files
from veilmatch.backbones import facenet
from veilmatch.backbones.facenet import FaceNet
from veilmatch.backbones.weights import read_state
from veilmatch.errors import SettingsError, WeightsError
from veilmatch.preprocess.crop import FACE

RELEASE_FILE = "20180408-102900-casia-webface.pt"


@pytest.fixture(scope="module")
def network(facenet_weights):
    network = FaceNet(FACE, "casia-webface").eval()
    network.load_pretrained(facenet_weights)
    return network


@torch.no_grad()
def test_embeddings_match_facenet_pytorch(network, facenet_weights):
    reference = InceptionResnetV1().eval()
    assert not reference.load_state_dict(read_state(facenet_weights), strict=False).missing_keys
    pixels = 255 * torch.rand(2, 3, 160, 160, generator=torch.Generator().manual_seed(0))
    assert network.trunk(pixels).shape == (2, network.map_channels, 8, 8)
    embeddings = torch.nn.functional.normalize(network(pixels))
    torch.testing.assert_close(embeddings, reference((pixels - 127.5) / 128))
    torch.testing.assert_close(network(pixels[:, :1]), network(pixels[:, :1].repeat(1, 3, 1, 1)))


@pytest.fixture
def server(network, tmp_path, monkeypatch):
    """Serves a stub as the release file, to an empty cache."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setitem(facenet.CHECKSUMS, RELEASE_FILE, compute_digest(b"weights"))
    with serve_files(monkeypatch) as server:
        monkeypatch.setattr(facenet, "RELEASE_URL", server.url)
        server.files = {f"/{RELEASE_FILE}": b"weights"}
        yield server


def test_release_is_downloaded_once(network, server, facenet_weights, monkeypatch):
    server.files[f"/{RELEASE_FILE}"] = content = facenet_weights.read_bytes()
    monkeypatch.setitem(facenet.CHECKSUMS, RELEASE_FILE, compute_digest(content))
    network.load_pretrained(None)
    network.load_pretrained(None)
    assert [path for _, path, _ in server.requests] == [f"/{RELEASE_FILE}"]


def test_truncated_cached_release_is_replaced(network, server, tmp_path):
    file = tmp_path / "checkpoints" / RELEASE_FILE
    file.parent.mkdir()
    file.write_bytes(b"weig")
    assert network._download_weights() == file
    assert file.read_bytes() == b"weights"


def test_link_to_user_weights_is_not_replaced(network, server, facenet_weights, tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints" / RELEASE_FILE).symlink_to(facenet_weights)
    assert network._download_weights().resolve() == facenet_weights.resolve()
    assert server.requests == []


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"truncation_count": 99}, "truncated"),
        ({"status": 202, "files": {}}, "202"),
        ({"status": 503}, "503"),
        ({"files": {f"/{RELEASE_FILE}": b"<html>"}}, "SHA-256"),
    ],
)
def test_failed_download_is_not_cached(network, server, tmp_path, fault, cause):
    vars(server).update(fault)
    with pytest.raises(WeightsError, match=f"{cause}.*--weights"):
        network.load_pretrained(None)
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


def test_unknown_variant_is_rejected():
    with pytest.raises(SettingsError, match="vggface2, casia-webface"):
        FaceNet(FACE, "vggface3")


def test_face_modules_import_neither_torchvision_nor_facenet_pytorch():
    script = """
import sys
from veilmatch.backbones.facenet import FaceNet
from veilmatch.preprocess.face import FACE, FaceCropper
FaceNet(FACE), FaceCropper()
print(*{"torchvision", "facenet_pytorch"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
