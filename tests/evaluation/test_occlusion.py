import numpy as np
import pytest
import torch

from veilmatch.core.crop import CropBatch
from veilmatch.evaluation.occlusion import Occlusion
from veilmatch.preprocess.crop import FACE, IRIS
from veilmatch.training.augment import (
    BatchRandomGenerator,
    add_accessories,
    add_streaks,
    augment,
    sample_occluder_fills,
)
from veilmatch.training.settings import TrainSettings
from veilmatch.training.textures import generate_textures

KEYS = [f"photo{number}" for number in range(24)]


def create_gray_crops(crop_spec, count=24):
    shape = (count, crop_spec.height, crop_spec.width)
    return CropBatch(np.full((*shape, crop_spec.channels), 77, np.uint8), np.ones(shape, bool))


def create_gray_tensors(crop_spec, count=24):
    return create_gray_crops(crop_spec, count).map(torch.from_numpy)


@pytest.mark.parametrize("crop_spec", [FACE, IRIS])
@pytest.mark.parametrize("family", ["occluded", "masked", "patterned", "cloth"])
def test_occlusion_covers_fraction_and_depends_only_on_key(family, crop_spec):
    crops, occlusion = create_gray_crops(crop_spec), Occlusion(family, 0.3)
    occluded = occlusion.apply(crops, KEYS, crop_spec)
    fractions = (occluded.pixels != 77).any(-1).mean((1, 2))
    assert np.median(fractions) == pytest.approx(0.3, abs=0.01)
    assert np.array_equal(
        occlusion.apply(crops[5], KEYS[5:6], crop_spec).pixels[0], occluded.pixels[5]
    )
    assert bool(occluded.valid.all()) == (family != "masked")
    assert (crops.pixels == 77).all()


@pytest.mark.parametrize("crop_spec", [FACE, IRIS])
def test_bands_start_from_each_band_edge(crop_spec):
    occluded = ~Occlusion("masked", 0.3).apply(create_gray_crops(crop_spec), KEYS, crop_spec).valid
    sides = {
        "top": occluded[:, 0],
        "bottom": occluded[:, -1],
        "left": occluded[:, :, 0],
        "right": occluded[:, :, -1],
    }
    assert {edge for edge, line in sides.items() if line.all(1).any()} == set(crop_spec.band_edges)


def test_training_occluders_are_never_noise():
    settings = TrainSettings(occluded_share=1, jitter=0)
    pixels = augment(create_gray_tensors(FACE, 100), FACE, settings, seed=0).pixels.float()
    noise = (
        Occlusion("occluded", 0.3).apply(create_gray_crops(FACE), KEYS, FACE).pixels.astype(float)
    )
    assert 0.1 < (pixels != 77).float().mean() < 0.5
    assert (
        pixels.diff(dim=2).abs().mean((1, 2, 3)).max() < np.abs(np.diff(noise, axis=2)).mean() / 3
    )


def test_disabled_augmentation_leaves_iris_unchanged():
    pixels = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (2, 128, 256, 1), np.uint8))
    crops = CropBatch(pixels, pixels[..., 0] > 50)
    actual = augment(crops, IRIS, TrainSettings(occluded_share=0, jitter=0), seed=0)
    assert torch.equal(actual.pixels, crops.pixels)
    assert torch.equal(actual.valid, crops.valid)


def test_training_fills_are_never_noise():
    """Adjacent noise pixels are uncorrelated, and noise is reserved for testing."""
    ramp = torch.linspace(0, 255, 80).expand(500, 3, 80, 80)
    fills = sample_occluder_fills(ramp, BatchRandomGenerator(0, 500, torch.device("cpu"))).mean(1)
    fills = fills - fills.mean((1, 2), keepdim=True)
    fills = fills[fills.std((1, 2)) > 1]
    for oriented in (fills, fills.mT):
        similarities = torch.cosine_similarity(
            oriented[:, 1:].flatten(1), oriented[:, :-1].flatten(1)
        )
        assert similarities.quantile(0.01) > 0.3


def test_streaks_are_thin_and_inside_their_mask():
    original = create_gray_tensors(IRIS).pixels
    pixels, mask = add_streaks(original, IRIS, 0)
    changed = (pixels != original).any(-1)
    assert not (changed & ~mask).any()
    assert 0 < changed.sum() < 0.5 * mask.sum()


def test_accessory_mask_follows_probability():
    original = create_gray_tensors(FACE).pixels
    textures = generate_textures(original, 3, 0)
    assert add_accessories(original, FACE, 1, textures, 0)[1].float().mean() > 0.65
    pixels, mask = add_accessories(original, FACE, 0, textures, 0)
    assert torch.equal(pixels, original)
    assert not mask.any()
