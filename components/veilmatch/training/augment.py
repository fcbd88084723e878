"""Training augmentation, batched on the crops' device: affine and color jitter, and occluders.

Occluders are shapes filled with a color, a texture or a patch of another image. They exclude the
noise bands of the test protocol and the striped blocks of validation. The order in which random
values are sampled determines the result for a seed.

Axes: B images, C channels, H and W the crop's size, T textures.
"""

import math
from collections.abc import Iterable
from copy import copy

import torch
from torch import Tensor
from torch.nn import functional as F

from veilmatch.core.crop import CropBatch, CropSpec
from veilmatch.device import copy_to_device, is_host
from veilmatch.training.settings import TrainSettings

OCCLUDER_STRIDE = 2  # occluders are rendered at half resolution, in a quarter of the time
TEXTURE_PROBABILITY = 0.6
STREAK_COUNT = 2
STREAK_MARGIN = 6  # pixels labeled around a streak, which is thinner than a segmenter's cell


class BatchRandomGenerator:
    """Samples seeded uniform values of shape (image_count, *shape), equal on every device."""

    def __init__(self, seed: int, image_count: int, device: torch.device) -> None:
        self.generator = torch.Generator().manual_seed(seed)
        self.image_count = image_count
        self.device = device
        self.rows: Tensor | slice = slice(None)

    def __call__(
        self, low: float = 0, high: float = 1, shape: tuple[int, ...] = (1, 1, 1)
    ) -> Tensor:
        values = torch.rand(self.image_count, *shape, generator=self.generator)[self.rows]
        return copy_to_device(low + (high - low) * values, self.device)

    def select_rows(self, rows: Tensor) -> BatchRandomGenerator:
        """Return a generator that shares this random stream, and returns only the host `rows`."""
        selection = copy(self)
        selection.rows = rows
        return selection


def augment(crops: CropBatch, crop_spec: CropSpec, settings: TrainSettings, seed: int) -> CropBatch:
    return augment_batch(crops, crop_spec, settings.jitter, settings.occluded_share, seed)[0]


def augment_batch(
    crops: CropBatch, crop_spec: CropSpec, jitter: float, occluded_fraction: float, seed: int
) -> tuple[CropBatch, Tensor]:
    """Return augmented crops, `occluded_fraction` of them occluded, and (B, H, W) masks."""
    rng = BatchRandomGenerator(seed, len(crops), crops.pixels.device)
    stacked_BCHW = torch.cat([crops.pixels.permute(0, 3, 1, 2), crops.valid[:, None]], 1)
    stacked_BCHW = stacked_BCHW.contiguous().float()
    if crop_spec.mirrors:
        stacked_BCHW = torch.where(rng() < 0.5, stacked_BCHW.flip(3), stacked_BCHW)
    if jitter:
        stacked_BCHW = _apply_affine_jitter(stacked_BCHW, crop_spec, jitter, rng)
        stacked_BCHW[:, :-1].sub_(128).mul_(rng(0.85, 1.15)).add_(rng(113, 143))
    pixels_BCHW, valid_BHW = stacked_BCHW[:, :-1], stacked_BCHW[:, -1] > 0.5
    if not occluded_fraction:
        return CropBatch(_to_uint8_crops(pixels_BCHW), valid_BHW), torch.zeros_like(valid_BHW)
    shapes_B1HW = _sample_occluder_shapes(crop_spec, rng) & (rng() < occluded_fraction)
    pixels_BCHW, alpha_B1HW = _draw_occluder(pixels_BCHW, shapes_B1HW, rng)
    return CropBatch(_to_uint8_crops(pixels_BCHW), valid_BHW), alpha_B1HW[:, 0] > 0.5


def add_occlusion(pixels_BHWC: Tensor, crop_spec: CropSpec, condition: str, seed: int) -> Tensor:
    """Occlude each crop as `condition` names, such as "deep_top" or "mask+cap"."""
    rng = BatchRandomGenerator(seed, len(pixels_BHWC), pixels_BHWC.device)
    shapes = (_sample_named_shapes(name, crop_spec, rng) for name in condition.split("+"))
    return _draw_occluders(pixels_BHWC, shapes, rng)[0]


def add_accessories(
    pixels_BHWC: Tensor, crop_spec: CropSpec, probability: float, textures_THWC: Tensor, seed: int
) -> tuple[Tensor, Tensor]:
    """Add each accessory with `probability`. Returns the crops and (B, H, W) occlusion masks."""
    rng = BatchRandomGenerator(seed, len(pixels_BHWC), pixels_BHWC.device)
    shapes = (
        sample_shapes(crop_spec, rng) & (rng() < probability)
        for sample_shapes in ACCESSORY_SHAPES.values()
    )
    return _draw_occluders(pixels_BHWC, shapes, rng, textures_THWC)


def add_streaks(pixels_BHWC: Tensor, crop_spec: CropSpec, seed: int) -> tuple[Tensor, Tensor]:
    """Add thin curves that resemble hairs. Returns the crops and (B, H, W) occlusion masks."""
    rng = BatchRandomGenerator(seed, len(pixels_BHWC), pixels_BHWC.device)
    x, y = _create_coordinates(crop_spec, rng.device)
    x, y = x * crop_spec.width / 2, y * crop_spec.height / 2
    pixels_BCHW, masks = _to_float_planes(pixels_BHWC), []
    for _ in range(STREAK_COUNT):
        dx, dy = x - rng(-0.5, 0.5) * crop_spec.width, y - rng(-0.5, 0.5) * crop_spec.height
        angle, width = rng(0, math.pi), rng(0.7, 4)
        along = dx * angle.cos() + dy * angle.sin()
        lateral = dy * angle.cos() - dx * angle.sin() + rng(-0.004, 0.004) * along.square()
        distance_B1HW = torch.maximum(lateral.abs() - width, along.abs() - rng(10, 70))
        intensity = torch.where(rng() < 0.7, rng(150, 255), rng(0, 30))
        pixels_BCHW = pixels_BCHW.lerp(intensity, (0.5 - distance_B1HW).clamp(0, 1))
        masks.append(distance_B1HW < STREAK_MARGIN)
    return _to_uint8_crops(pixels_BCHW), torch.cat(masks, 1).any(1)


def _sample_named_shapes(name: str, crop_spec: CropSpec, rng: BatchRandomGenerator) -> Tensor:
    """Return an accessory, or a block from one edge over about 40% (if "deep", 60%) of a crop."""
    if name in ACCESSORY_SHAPES:
        return ACCESSORY_SHAPES[name](crop_spec, rng)
    x, y = _create_coordinates(crop_spec, rng.device, OCCLUDER_STRIDE)
    is_deep, _, side = name.rpartition("_")
    inward, along = {"bottom": (y, x), "top": (-y, x), "left": (-x, y), "right": (x, y)}[side]
    edge = rng(-0.35, -0.05) if is_deep else rng(-0.05, 0.45)
    return inward + rng(-0.15, 0.15) * along > edge


def _to_float_planes(pixels_BHWC: Tensor) -> Tensor:
    return pixels_BHWC.permute(0, 3, 1, 2).contiguous().float()


def _to_uint8_crops(pixels_BCHW: Tensor) -> Tensor:
    return pixels_BCHW.clamp_(0, 255).round_().byte().permute(0, 2, 3, 1).contiguous()


def _create_coordinates(
    crop_spec: CropSpec, device: torch.device, stride: int = 1
) -> tuple[Tensor, Tensor]:
    """Return x and y of pixel centers, from -1 to 1, which broadcast over (B, 1, H, W)."""
    x_W, y_H = (
        (torch.arange(size, device=device) * 2 + 1) / size - 1
        for size in (crop_spec.width // stride, crop_spec.height // stride)
    )
    return x_W.view(1, 1, 1, -1), y_H.view(1, 1, -1, 1)


def _apply_affine_jitter(
    images_BCHW: Tensor, crop_spec: CropSpec, magnitude: float, rng: BatchRandomGenerator
) -> Tensor:
    """Simulate alignment errors with a random scale, shift and rotation."""
    x, y = _create_coordinates(crop_spec, rng.device)
    scale = rng(1 - 2 * magnitude, 1 + 2 * magnitude)
    shift_x, shift_y = rng(-2 * magnitude, 2 * magnitude), rng(-2 * magnitude, 2 * magnitude)
    if crop_spec.wraps:
        x, y = (x + shift_x + 1) % 2 - 1, y * scale + shift_y
    else:
        rotation = rng(-2 * magnitude, 2 * magnitude)
        x, y = scale * (x - rotation * y) + shift_x, scale * (y + rotation * x) + shift_y
    grid_BHW2 = torch.cat(torch.broadcast_tensors(x, y), dim=1).permute(0, 2, 3, 1)
    return F.grid_sample(images_BCHW, grid_BHW2, padding_mode="border", align_corners=False)


def _draw_occluders(
    pixels_BHWC: Tensor,
    shapes: Iterable[Tensor],
    rng: BatchRandomGenerator,
    textures_THWC: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    pixels_BCHW, alphas = _to_float_planes(pixels_BHWC), []
    for shapes_B1HW in shapes:
        pixels_BCHW, alpha_B1HW = _draw_occluder(pixels_BCHW, shapes_B1HW, rng, textures_THWC)
        alphas.append(alpha_B1HW)
    return _to_uint8_crops(pixels_BCHW), torch.cat(alphas, 1).amax(1) > 0.5


def _draw_occluder(
    pixels_BCHW: Tensor,
    shapes_B1HW: Tensor,
    rng: BatchRandomGenerator,
    textures_THWC: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Fill the shapes in `pixels_BCHW`, in place. Returns it and the (B, 1, H, W) opacity."""
    size = pixels_BCHW.shape[2:]
    rows = torch.arange(len(pixels_BCHW), device=rng.device)
    if is_host(rng.device):  # skips empty shapes, which on a GPU would need a synchronization
        rows = rows[shapes_B1HW.flatten(1).any(1)]
        rng = rng.select_rows(rows)
    # Real occluders have soft edges, so the network must not depend on sharp ones.
    alpha_B1HW = F.interpolate(F.avg_pool2d(shapes_B1HW[rows].float(), 2), size, mode="bilinear")
    alpha_B1HW.sub_(0.5).mul_(rng(1, 3).square()).add_(0.5).clamp_(0, 1)
    downsampled_BCHW = pixels_BCHW[..., ::OCCLUDER_STRIDE, ::OCCLUDER_STRIDE]
    donors_BCHW = downsampled_BCHW[rows - len(pixels_BCHW) // 2]
    fills_BCHW = F.interpolate(sample_occluder_fills(donors_BCHW, rng), size, mode="bilinear")
    if textures_THWC is not None:
        textures_BCHW = _to_float_planes(textures_THWC[rng(0, len(textures_THWC)).flatten().long()])
        fills_BCHW = torch.where(rng() < TEXTURE_PROBABILITY, textures_BCHW, fills_BCHW)
    pixels_BCHW[rows] = pixels_BCHW[rows].lerp_(fills_BCHW, alpha_B1HW)
    return pixels_BCHW, torch.zeros_like(pixels_BCHW[:, :1]).index_copy_(0, rows, alpha_B1HW)


def _sample_occluder_shapes(crop_spec: CropSpec, rng: BatchRandomGenerator) -> Tensor:
    """Return (B, 1, H, W): a half-plane, a corner, an ellipse, or a mask and/or glasses."""
    x, y = _create_coordinates(crop_spec, rng.device, OCCLUDER_STRIDE)
    # Scarves, brims and door frames are nearly horizontal or vertical.
    angle = rng(0, 4).floor() * math.pi / 2 + rng(-1, 1) ** 3 * math.pi / 4
    half_plane = x * angle.cos() + y * angle.sin() > rng(-0.2, 0.5)
    ellipse = ((x - rng(-0.7, 0.7)) / rng(0.3, 0.9)).square() + (
        (y - rng(-0.7, 0.7)) / rng(0.3, 0.9)
    ).square() < 1
    corner = half_plane & (y * angle.cos() - x * angle.sin() > rng(-0.8, 0))
    selector = rng()
    return (
        half_plane & (selector < 0.52)
        | corner & (selector < 0.6)
        | ellipse & (selector >= 0.6) & (selector < 0.68)
        | _sample_mask_shapes(crop_spec, rng) & (selector >= 0.68) & (selector < 0.94)
        | _sample_glasses_shapes(crop_spec, rng) & (selector >= 0.92)
    )


def _sample_glasses_shapes(crop_spec: CropSpec, rng: BatchRandomGenerator) -> Tensor:
    """Return (B, 1, H, W): two lenses on the eye line."""
    x, y = _create_coordinates(crop_spec, rng.device, OCCLUDER_STRIDE)
    lateral = (x.abs() - 0.34) / rng(0.28, 0.42)
    return lateral.square() + ((y - rng(-0.25, -0.12)) / rng(0.13, 0.25)) ** 4 < 1


def _sample_mask_shapes(crop_spec: CropSpec, rng: BatchRandomGenerator) -> Tensor:
    """Return (B, 1, H, W): a face mask that peaks on the nose and covers the cheeks and chin."""
    x, y = _create_coordinates(crop_spec, rng.device, OCCLUDER_STRIDE)
    x = x - rng(-0.12, 0.12)
    below_top = y > rng(-0.15, 0.2) + rng(0.05, 0.4) * x.abs()
    return below_top & ((x / rng(0.65, 1.0)).square() + ((y - 0.1) / rng(0.8, 1.2)).square() < 1)


def _sample_cap_shapes(crop_spec: CropSpec, rng: BatchRandomGenerator) -> Tensor:
    """Return (B, 1, H, W): a brim that ends on the forehead or at the brows."""
    x, y = _create_coordinates(crop_spec, rng.device, OCCLUDER_STRIDE)
    return y < rng(-0.55, -0.3) + rng(-0.1, 0.1) * x + rng(-0.1, 0.3) * x.square()


ACCESSORY_SHAPES = {
    "mask": _sample_mask_shapes,
    "cap": _sample_cap_shapes,
    "glasses": _sample_glasses_shapes,
}


def sample_occluder_fills(pixels_BCHW: Tensor, rng: BatchRandomGenerator) -> Tensor:
    """Return (B, C, H, W): a flat or shaded color, noise, contours, or a patch of the image."""
    channels, size = pixels_BCHW.shape[1], pixels_BCHW.shape[2:]

    def sample_noise(channel_count: int, rows: int, columns: int) -> Tensor:
        return F.interpolate(rng(-1, 1, (channel_count, rows, columns)), size, mode="bilinear")

    def sample_color() -> Tensor:
        return rng(0, 255) + rng(-170, 170, (channels, 1, 1)) * rng().square()

    shading = 1 + sample_noise(1, 4, 4) * rng(0, 0.3) + sample_noise(1, 18, 4) * rng(0, 0.2)
    noise = sample_noise(channels, 20, 20)
    # Contour lines of a smooth surface, at every angle. A steeper one would alias into noise.
    contours = (sample_noise(1, 3, 3) * rng(4, 26) + noise[:, :1] * rng(0, 1.2) ** 3).sin()
    blend_weight = (contours * rng(0.5, 4) + rng(0, 0.7)).clamp(0, 1)
    selector = rng()
    fills = sample_color() + noise * rng(0, 80) * (selector > 0.3)
    fills = fills * torch.where(selector < 0.06, 1, shading)
    fills = torch.where(selector > 0.45, sample_color().lerp(sample_color(), blend_weight), fills)
    return torch.where(selector > 0.75, _sample_patches(pixels_BCHW, rng), fills)


def _sample_patches(pixels_BCHW: Tensor, rng: BatchRandomGenerator) -> Tensor:
    """Return each image rotated by at least 72°, and magnified or tiled."""
    rows, columns = (torch.linspace(-1, 1, n, device=rng.device) for n in pixels_BCHW.shape[2:])
    x, y = columns.view(1, 1, 1, -1), rows.view(1, 1, -1, 1)
    angle, scale = rng(0.4 * math.pi, 1.6 * math.pi), torch.pow(3, rng(-1.2, 1.2))
    cos, sin = scale * angle.cos(), scale * angle.sin()
    coordinates = [x * cos - y * sin + rng(-1, 1), x * sin + y * cos + rng(-1, 1)]
    grid_BHW2 = torch.stack(coordinates, dim=-1)[:, 0]
    return F.grid_sample(pixels_BCHW, grid_BHW2, padding_mode="reflection", align_corners=False)
