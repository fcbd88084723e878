"""Downloads from a loopback server that acts as the Hugging Face hub."""

import pytest
import torch
from huggingface_hub import constants, file_download
from safetensors.torch import save

from loopback_server import compute_digest, serve_files
from veilmatch.backbones import timm_network
from veilmatch.errors import WeightsError
from veilmatch.preprocess.crop import FACE

REPOSITORY = "timm/resnet18.a1_in1k"
URL_PATH = f"/{REPOSITORY}/resolve/main/model.safetensors"
WEIGHTS = save({"weight": torch.ones(64)})


@pytest.fixture(scope="module")
def network():
    return timm_network.TimmNetwork(FACE)


@pytest.fixture
def server(tmp_path, monkeypatch):
    with serve_files(monkeypatch) as server:
        server.files, server.headers = {URL_PATH: WEIGHTS}, {"X-Repo-Commit": "a" * 40}
        for name, value in {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_ETAG_TIMEOUT": 10**12,  # overflows a socket's timeout
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(file_download.time, "sleep", lambda _: None)
        monkeypatch.setitem(timm_network.CHECKSUMS, REPOSITORY, compute_digest(WEIGHTS))
        yield server


@pytest.mark.parametrize("is_pinned", [True, False])
def test_truncated_cached_file_is_replaced(network, server, monkeypatch, is_pinned):
    if not is_pinned:
        monkeypatch.delitem(timm_network.CHECKSUMS, REPOSITORY)
    network._download_weights().write_bytes(WEIGHTS[:-8])
    assert network._download_weights().read_bytes() == WEIGHTS


@pytest.mark.parametrize(
    "fault",
    [
        {"truncation_count": 99},
        {"status": 202, "files": {}},
        {"files": {URL_PATH: save({"weight": torch.zeros(64)})}},
    ],
)
def test_failed_download_raises_weights_error(network, server, fault):
    vars(server).update(fault)
    with pytest.raises(WeightsError, match=r"Could not download.*`weights`"):
        network.load_pretrained(None)
    vars(server).update(truncation_count=0, status=None, files={URL_PATH: WEIGHTS})
    assert network._download_weights().read_bytes() == WEIGHTS
