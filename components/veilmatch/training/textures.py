"""Synthetic occluder textures, which imitate photographs printed on masks.

Overlapping shapes whose sizes follow a power law (a "dead leaves" image) have the edges and the
spectrum of real scenes, which smooth textures lack.
"""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

MAX_LEAF_COUNT = 600
SKIN_PALETTE_PROBABILITY = 0.6  # skin-colored textures are the hardest to segment


def generate_textures(images_BHWC: Tensor, count: int, seed: int) -> Tensor:
    """Return `count` uint8 textures of the images' shape, some in colors sampled from them."""
    rng, images = np.random.default_rng(seed), images_BHWC.cpu().numpy()
    textures = [_generate_texture(images[rng.integers(len(images))], rng) for _ in range(count)]
    return torch.from_numpy(np.stack(textures)).to(images_BHWC.device)


def _generate_texture(image_HWC: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    height, width, channels = shape = image_HWC.shape
    # A scene has a few colors, each in many shades.
    color_count = rng.integers(2, 7)
    if rng.random() < SKIN_PALETTE_PROBABILITY:
        center_HWC = image_HWC[height // 4 : -height // 4, width // 4 : -width // 4]
        palette = rng.choice(center_HWC.reshape(-1, channels), color_count).astype(float)
        palette += (palette - palette.mean(1, keepdims=True)) * rng.uniform(-0.3, 1)
    else:
        tints = rng.normal(0, rng.uniform(0.05, 0.6), (color_count, channels))
        palette = rng.uniform(20, 240, (color_count, 1)) * (1 + tints)
    canvas = np.full(shape, palette[0].clip(0, 255), np.uint8)
    leaf_count = int(MAX_LEAF_COUNT ** rng.uniform(0.4, 1))
    sizes = width / 2 * np.arange(1, leaf_count + 1) ** -rng.uniform(0.4, 0.8)
    contrast, is_axis_aligned = rng.uniform(0.05, 0.4), rng.random() < 0.4
    for size in sizes:
        color = (rng.choice(palette) * rng.normal(1, contrast)).tolist()
        sides = 2 * size * rng.uniform(0.1, 1), 2 * size * rng.uniform(0.6, 1.6)
        angle = 90 * rng.integers(2) if is_axis_aligned else rng.uniform(0, 180)
        box = (rng.uniform(0, width), rng.uniform(0, height)), sides, float(angle)
        if rng.random() < 0.5:
            cv2.ellipse(canvas, box, color, cv2.FILLED, cv2.LINE_AA)
        else:
            cv2.fillConvexPoly(canvas, cv2.boxPoints(box).astype(np.int32), color, cv2.LINE_AA)
    blurred = cv2.GaussianBlur(canvas, (0, 0), 0.4 + 3 * rng.random() ** 3).reshape(shape)
    illumination = cv2.resize(
        rng.normal(1, 0.15, (4, 4)), (width, height), interpolation=cv2.INTER_CUBIC
    )
    return (blurred * illumination[..., None]).clip(0, 255).astype(np.uint8)
