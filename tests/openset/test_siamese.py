import subprocess
import sys

import pytest
import torch
from pydantic import ValidationError
from safetensors.torch import load, save

from veilmatch.errors import GalleryError
from veilmatch.openset.fitting import l2_normalize
from veilmatch.openset.settings import OpenSetSettings, SiameseSettings
from veilmatch.openset.siamese import Siamese, SiameseNetwork, compute_contrastive_loss

SMALL_SETTINGS = SiameseSettings(width=32)
LABELS = torch.arange(12) % 3


def sample_normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def test_loss_and_gradient_match_reference_loop():
    first = torch.tensor([[3.0, 4], [0.6, 0.8], [3, 4], [0, 0], [0, 0]], requires_grad=True)
    different = [False, True, True, False, True]
    loss = compute_contrastive_loss(first, torch.zeros(5, 2), torch.tensor(different), margin=3)
    expected = 0
    for row, y in zip(first.tolist(), different, strict=True):
        distance = abs(complex(*row))
        expected += (1 - y) * distance**2 / 2 + y * max(0, 3 - distance) ** 2 / 2
    assert loss.item() == pytest.approx(expected / 5)
    loss.backward()
    gradient = torch.tensor([[3, 4], [-1.2, -1.6], [0, 0], [0, 0], [0, 0]]) / 5
    torch.testing.assert_close(first.grad, gradient)


def test_default_network_has_paper_shape_with_halved_last_layer():
    shapes = [layer.weight.shape for layer in SiameseNetwork(2622, SiameseSettings()).layers]
    assert shapes == [(2048, 2622), (2048, 2048), (1024, 2048)]


def test_full_last_layer_gives_equal_scores_and_restores(monkeypatch):
    settings = SiameseSettings(width=32, learning_rate=1e-2)
    features, probes = sample_normal(12, 7), sample_normal(5, 7, seed=1)
    expected = Siamese(settings).fit(features, LABELS).score(probes)
    initialize_half_layer = SiameseNetwork.initialize

    def initialize_full_layer(network, generator):
        half = initialize_half_layer(network, generator).layers[-1].state_dict()
        network.layers[-1], network.gain = torch.nn.Linear(32, 32), 1
        network.layers[-1].load_state_dict({k: torch.cat([v, -v]) for k, v in half.items()})
        return network

    monkeypatch.setattr(SiameseNetwork, "initialize", initialize_full_layer)
    state = Siamese(settings).fit(features, LABELS).state()
    assert state["enrolled"].shape == (12, 32)
    actual = Siamese.restore(settings, state).score(probes)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("inputs", "layers", "tolerance"), [(9, 2, 1e-5), (128, 4, 1e-5), (300, 3, 0.2)]
)
def test_untrained_network_preserves_distances(inputs, layers, tolerance):
    network = SiameseNetwork(inputs, SiameseSettings(width=256, layers=layers))
    network.initialize(torch.Generator().manual_seed(0))
    features = l2_normalize(sample_normal(6, inputs, seed=1))
    torch.testing.assert_close(
        network(features).detach().diff(dim=0).norm(dim=1),
        features.diff(dim=0).norm(dim=1),
        rtol=tolerance,
        atol=0,
    )


@pytest.mark.parametrize("pairing", ["P1", "P2"])
def test_training_learns_to_ignore_noise_that_misleads_cosine(pairing):
    labels = torch.arange(180) % 3
    features = torch.cat([torch.eye(3)[labels], 2 * sample_normal(180, 12)], dim=1)

    def measure_accuracy(steps):
        settings = SiameseSettings(width=32, pairing=pairing, steps=steps, learning_rate=1e-2)
        scores = Siamese(settings).fit(features[:90], labels[:90]).score(features[90:])
        return (scores.argmax(1) == labels[90:]).float().mean()

    assert measure_accuracy(1) < 0.7 < 0.9 < measure_accuracy(100)


def test_score_is_negated_distance_to_nearest_enrolled_image():
    features, probes = sample_normal(12, 7), sample_normal(5, 7, seed=1)
    scorer = Siamese(SMALL_SETTINGS).fit(features, LABELS)
    enrolled = scorer.network(l2_normalize(features))
    expected = [
        [-min(torch.dist(probe, image) for image in enrolled[k == LABELS]) for k in range(3)]
        for probe in scorer.network(l2_normalize(probes))
    ]
    torch.testing.assert_close(scorer.score(probes), torch.tensor(expected))


def test_restored_network_gives_equal_scores():
    scorer = Siamese(SMALL_SETTINGS).fit(sample_normal(12, 7), LABELS)
    state, probes = load(save(scorer.state())), sample_normal(5, 7, seed=1)
    assert torch.equal(Siamese.restore(SMALL_SETTINGS, state).score(probes), scorer.score(probes))
    with pytest.raises(GalleryError, match="another width"):
        Siamese.restore(SiameseSettings(width=64), state)
    del state["layers.1.bias"]
    with pytest.raises(GalleryError, match="incomplete"):
        Siamese.restore(SMALL_SETTINGS, state)


def test_settings_validate_baseline_without_importing_torch():
    with pytest.raises(ValidationError, match="choose from centroid"):
        OpenSetSettings(baselines=("centriod",))
    code = "import sys, veilmatch.openset.settings; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
