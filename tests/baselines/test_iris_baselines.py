import itertools
import math

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter, gaussian_filter1d

from veilmatch.baselines import BASELINES, bit_codes
from veilmatch.baselines.bit_codes import BitCodes
from veilmatch.baselines.log_gabor import LogGabor
from veilmatch.baselines.ordinal import OrdinalMeasures
from veilmatch.baselines.uninet import IMPOSTOR_DISTANCE, FeatureCodes, UniNet
from veilmatch.core.crop import CropBatch
from veilmatch.preprocess.crop import FACE, IRIS

BASELINE_NAMES = ["log_gabor", "ordinal", "uninet"]


def create_batch(gray):
    pixels = torch.from_numpy(gray.clip(0, 255).astype(np.uint8))[..., None]
    return CropBatch(pixels, torch.ones(gray.shape, dtype=torch.bool))


def create_textures(count, seed=0):
    noise = np.random.default_rng(seed).normal(size=(count, 128, 256))
    return 110 + 150 * gaussian_filter(noise, (0, 3, 1.5), mode="wrap")


def build_baseline(name):
    torch.manual_seed(0)
    return BASELINES[name](IRIS)


@pytest.mark.parametrize(("crop_spec", "columns"), [(IRIS, 32), (IRIS, 33), (FACE, 32)])
def test_scores_match_reference_loop(monkeypatch, crop_spec, columns):
    monkeypatch.setattr(bit_codes, "BLOCK_SIZE", 3)
    torch.manual_seed(0)
    probes, gallery = (
        BitCodes(torch.rand(n, 2, 5, columns) < 0.5, torch.rand(n, 5, columns) < 0.7)
        for n in (4, 7)
    )
    probes.valid[0] = False
    probes.valid[1, :, 5:] = False  # enough bits at some shifts, and too few at others
    scores = LogGabor(crop_spec).score(probes, gallery)
    assert scores.dtype == torch.float32
    for p, g in itertools.product(range(4), range(7)):
        best = -math.inf
        for shift in range(-2, 3) if crop_spec.wraps else [0]:
            overlap = probes.valid[p] & gallery.valid[g].roll(shift, -1)
            differing = probes.bits[p] ^ gallery.bits[g].roll(shift, -1)
            if overlap.float().mean() >= 0.1:
                best = max(best, 1 - float(differing[:, overlap].float().mean()))
        assert float(scores[p, g]) == pytest.approx(best, abs=1e-6)


@pytest.mark.parametrize("name", BASELINE_NAMES)
def test_rotated_and_dimmed_iris_matches_within_max_shift(name):
    method, gray = build_baseline(name), create_textures(3)
    gallery = method.encode(create_batch(gray))
    assert method.score(gallery, gallery).diagonal().tolist() == [1, 1, 1]
    near, far = (
        method.score(method.encode(create_batch(0.6 * np.roll(gray, shift, -1) + 20)), gallery)
        for shift in (-13, 60)
    )
    assert near.diagonal().min() > 0.9
    assert near[~torch.eye(3, dtype=torch.bool)].max() < 0.62
    assert far.max() < 0.62


@pytest.mark.parametrize("name", BASELINE_NAMES)
def test_masked_pixels_have_no_effect(name):
    method, crops = build_baseline(name), create_batch(create_textures(2))
    crops.valid[0, :, :100] = crops.valid[1] = False
    codes = method.encode(crops)
    crops.pixels[~crops.valid] = 255
    assert torch.equal(method.encode(crops).bits, codes.bits)
    scores = method.score(codes, method.encode(create_batch(create_textures(1))))
    assert scores[0, 0] > 0.9
    assert scores[1, 0] == -math.inf


@pytest.mark.parametrize("name", BASELINE_NAMES)
def test_constant_strip_scores_negative_infinity(name):
    method = build_baseline(name)
    codes = method.encode(create_batch(np.full((1, 128, 256), 90)))
    assert method.score(codes, codes).item() == -math.inf


def test_log_gabor_bits_encode_phase_quadrant():
    phase = 2 * np.pi * 13 * (np.arange(256) + 0.5) / 256
    codes = LogGabor(IRIS).encode(
        create_batch(np.broadcast_to(120 + 100 * np.cos(phase), (1, 128, 256)))
    )
    np.testing.assert_array_equal(codes.bits[0, :, 7], [np.cos(phase) > 0, np.sin(phase) > 0])


def test_ordinal_bits_compare_neighboring_patches():
    crops = create_batch(create_textures(1))
    rings = crops.pixels.numpy().reshape(16, 8, 256).mean(axis=1)
    lobes = gaussian_filter1d(rings, 1.7, mode="wrap")
    middle_brighter = 2 * lobes > np.roll(lobes, 5, -1) + np.roll(lobes, -5, -1)
    left_brighter = sum(np.roll(lobes, s, -1) - np.roll(lobes, -s, -1) for s in (2, 3)) > 0
    bits = OrdinalMeasures(IRIS).encode(crops).bits[0].numpy()
    assert (bits[0] == left_brighter).mean() > 0.98
    assert (bits[1] == middle_brighter).mean() > 0.999


def test_extended_triplet_distance_matches_reference_loop():
    torch.manual_seed(0)
    visible = torch.rand(5, 4, 32) < 0.7
    visible[0] = False
    features = 0.3 * torch.randn(5, 4, 32) * visible
    codes = FeatureCodes(features[:, None] > 0, visible, features, visible)
    scores = UniNet(IRIS).training_score(codes[:2], codes[2:])
    assert scores[0].tolist() == pytest.approx([-IMPOSTOR_DISTANCE] * 3)
    for g in range(3):
        distances = [
            (features[1] - features[2 + g].roll(s, -1))[visible[1] & visible[2 + g].roll(s, -1)]
            for s in range(-2, 3)
        ]
        min_distance = min(float(distance.square().mean()) for distance in distances)
        assert float(scores[1, g]) == pytest.approx(-min_distance, abs=1e-5)


def test_uninet_learns_to_ignore_noise():
    method, gray = build_baseline("uninet"), create_textures(3)
    rng = np.random.default_rng(1)
    optimizer = torch.optim.AdamW(method.parameters(), 2e-3)
    losses = []
    for _ in range(15):
        codes = method.encode(
            create_batch(np.tile(gray, (2, 1, 1)) + rng.normal(0, 30, (6, 128, 256)))
        )
        scores = method.training_score(codes[:3], codes[3:])
        hardest = scores.masked_fill(torch.eye(3, dtype=torch.bool), -math.inf).amax(1)
        loss = (UniNet.published_loss.margin + hardest - scores.diagonal()).relu().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.7 * losses[0]


def test_uninet_stays_finite_under_autocast_with_fully_occluded_iris():
    method, crops = build_baseline("uninet"), create_batch(create_textures(3))
    crops.valid[0] = False
    with torch.autocast("cpu", torch.bfloat16):
        codes = method.encode(crops)
        scores = method.training_score(codes, codes)
    scores.sum().backward()
    assert scores.dtype == torch.float32
    assert scores.isfinite().all()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in method.parameters())
