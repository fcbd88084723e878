"""Trains the occlusion segmenter on synthetic occluders, whose masks are known."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from veilmatch.core.crop import CropSpec
from veilmatch.data.selection import sample_images
from veilmatch.data.shards import CropStore
from veilmatch.device import copy_to_device, mixed_precision, move_to_device, to_tensors
from veilmatch.errors import DataError
from veilmatch.graph.segmenter import OcclusionSegmenter
from veilmatch.io.progress import track_progress
from veilmatch.preprocess.modality import get_modality
from veilmatch.training.augment import (
    BatchRandomGenerator,
    add_accessories,
    add_streaks,
    augment_batch,
)
from veilmatch.training.schedule import get_learning_rate_factor
from veilmatch.training.settings import VisibilitySettings
from veilmatch.training.textures import generate_textures

MAX_IMAGES = 4000  # held in memory: the variety of occluders matters more than that of identities
BATCH_SIZE = 24
OCCLUDED_FRACTION = 0.75
GRAYSCALE_PROBABILITY = 0.15
TEXTURE_COUNT = 1000
ACCESSORY_PROBABILITY = 0.7


def train_segmenter(
    store: CropStore,
    crop_spec: CropSpec,
    settings: VisibilitySettings,
    seed: int,
    device: torch.device,
) -> OcclusionSegmenter:
    """Return a trained segmenter. Invalid pixels, such as eyelids, are labeled as occluded too.

    Raises DataError if `store` has no usable crop.
    """
    usable = np.flatnonzero(store.usable)
    rows = sample_images(store.identities, usable, total=MAX_IMAGES, per_identity=5)
    if not len(rows):
        raise DataError(f"No image of the training split has a usable {crop_spec.subject}.")
    images = to_tensors(store.read(rows), device)
    add_occluders, extra_rows = _create_occluder_generator(images.pixels, crop_spec, seed)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = move_to_device(OcclusionSegmenter(crop_spec), device)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    rng = np.random.default_rng(seed)
    for step in track_progress(range(settings.steps), "Visibility"):
        indices_B = torch.from_numpy(rng.integers(len(images), size=BATCH_SIZE))
        batch = images[copy_to_device(indices_B, device)]
        batch_seed, extra_seed, color_seed = rng.integers(2**62, size=3).tolist()
        crops, masks_BHW = augment_batch(batch, crop_spec, 0, OCCLUDED_FRACTION, batch_seed)
        crops.pixels[extra_rows], extra = add_occluders(crops.pixels[extra_rows], seed=extra_seed)
        masks_BHW[extra_rows] |= extra
        pixels_BCHW = _apply_color_jitter(crops.pixels, color_seed)
        targets_B1HW = F.avg_pool2d((masks_BHW | ~crops.valid)[:, None].float(), 4)
        with mixed_precision(device):
            logits = F.interpolate(network(pixels_BCHW), targets_B1HW.shape[2:], mode="bilinear")
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(logits, targets_B1HW).backward()
        factor = get_learning_rate_factor(step, settings.steps)
        optimizer.param_groups[0]["lr"] = settings.learning_rate * factor
        optimizer.step()
    return network.eval()


def _create_occluder_generator(
    images_BHWC: Tensor, crop_spec: CropSpec, seed: int
) -> tuple[Callable[..., tuple[Tensor, Tensor]], slice]:
    """Return the modality's extra occluder generator, and the rows of a batch that it modifies.

    A segmenter that is trained on one occluder per crop misses a second one.
    """
    match get_modality(crop_spec).occluder_generator:
        case "streaks":
            return partial(add_streaks, crop_spec=crop_spec), slice(6)
        case "accessories":
            return partial(
                add_accessories,
                crop_spec=crop_spec,
                probability=ACCESSORY_PROBABILITY,
                textures_THWC=generate_textures(images_BHWC, TEXTURE_COUNT, seed),
            ), slice(9)


def _apply_color_jitter(pixels_BHWC: Tensor, seed: int) -> Tensor:
    """Return (B, C, H, W) pixels with random saturation, tint, gain and offset."""
    rng = BatchRandomGenerator(seed, len(pixels_BHWC), pixels_BHWC.device)
    pixels_BCHW = pixels_BHWC.permute(0, 3, 1, 2).contiguous().float()
    saturation = rng(0.6, 1.3) * (rng() > GRAYSCALE_PROBABILITY)
    tint = 1 + rng(-0.12, 0.12, (pixels_BCHW.shape[1], 1, 1)) * saturation
    pixels_BCHW = pixels_BCHW.mean(1, keepdim=True).lerp(pixels_BCHW, saturation)
    return pixels_BCHW.mul_(rng(0.55, 1.25) * tint).add_(rng(-20, 45)).clamp_(0, 255)
