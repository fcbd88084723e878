import itertools

import numpy as np
import pytest
import torch
from facenet_pytorch import ONet, PNet, RNet

from veilmatch.io.facenet_files import find_facenet_pytorch_directory
from veilmatch.preprocess.detectors.mtcnn import pack_pyramid, run_network
from veilmatch.preprocess.detectors.mtcnn_graphs import build_mtcnn_graphs
from veilmatch.runtime.session import OnnxSession


@pytest.mark.parametrize(
    ("name", "network_class", "size"), [("pnet", PNet, 12), ("rnet", RNet, 24), ("onet", ONet, 48)]
)
def test_graphs_match_facenet_pytorch(name, network_class, size):
    reference = network_class(pretrained=False)
    file = find_facenet_pytorch_directory() / "data" / f"{name}.pt"
    reference.load_state_dict(torch.load(file, weights_only=False))
    pixels = np.random.default_rng(0).integers(0, 256, (5, size, size, 3), np.uint8)
    with torch.no_grad():
        scaled = (torch.tensor(pixels).permute(0, 3, 1, 2) - 127.5) / 128
        *geometry, probabilities = reference(scaled)
    expected = torch.cat([probabilities[:, 1:], *geometry], dim=1).flatten(1)
    actual = run_network(OnnxSession(build_mtcnn_graphs()[name]), pixels)
    np.testing.assert_allclose(actual[:, 0, 0], expected, atol=1e-5)


def test_padded_pyramid_levels_fit_atlas_without_overlap():
    for width, height, min_size in itertools.product((20, 93, 1999), (21, 250), (17, 20, 41.7)):
        shape, levels = pack_pyramid(width, height, min_size)
        coverage = np.zeros(shape, int)
        for x, y, level_width, level_height in levels:
            coverage[y - 2 : y + level_height + 2, x - 2 : x + level_width + 2] += 1
        assert coverage.max(initial=0) <= 1
        assert coverage.sum() == (levels[:, 2:] + 4).prod(axis=1).sum()
