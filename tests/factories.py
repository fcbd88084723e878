"""A tiny backbone, synthetic crop stores and random templates, for fast tests."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from veilmatch.backbones import BACKBONES
from veilmatch.backbones.base import Backbone
from veilmatch.core.config import Architecture, DgrConfig, GraphSettings, MatchingSettings
from veilmatch.core.crop import Crop, CropSpec
from veilmatch.core.template import Template
from veilmatch.data.shards import CropStore, build_crop_table, write_crops
from veilmatch.errors import NoSubjectFound
from veilmatch.matching.normalization import CONDITIONS

CPU = torch.device("cpu")
CROP_SPEC = CropSpec(
    subject="toy", height=16, width=24, channels=3, wraps=False, mirrors=False,
    band_edges=("top", "bottom", "left", "right"),
)  # fmt: skip


class ToyNet(Backbone):
    map_channels = 8
    vector_size = 12

    def __init__(self, crop_spec, variant=None):
        super().__init__(crop_spec, variant)
        self.trunk = nn.Sequential(nn.GroupNorm(1, 3), nn.Conv2d(3, 8, 4, stride=4), nn.Tanh())
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(8 * 4 * 6, 12))


def create_design(graph=None, **matching):
    BACKBONES.paths["toy"] = "factories:ToyNet"
    graph = GraphSettings(
        **{"nodes": 6, "radius": 0.45, "node_size": 8, "heads": 2} | (graph or {})
    )
    return DgrConfig(
        backbone=Architecture(name="toy"), graph=graph, matching=MatchingSettings(**matching)
    )


def create_store(
    directory, identity_count=12, images_per_identity=4, unusable=(), seed=0, shard_size=20
):
    """Write a crop store. Each identity is a random image, to which samples add noise."""
    rng = np.random.default_rng(seed)
    entries, crops = [], []
    for identity in range(identity_count):
        template_pixels = rng.uniform(60, 200, (CROP_SPEC.height, CROP_SPEC.width, 3))
        for image in range(images_per_identity):
            name = f"p{identity:03}"
            pixels = (
                (template_pixels + rng.normal(0, 60, template_pixels.shape))
                .clip(0, 255)
                .astype(np.uint8)
            )
            crop = Crop(pixels, rng.random(template_pixels.shape[:2]) > 0.1, (0, 0, 1, 1))
            crops.append(NoSubjectFound("toy", "") if len(entries) in unusable else crop)
            entries.append({"key": f"{name}/{image}", "identity": name, "subject": name})
    for start in range(0, len(entries), shard_size):
        rows = slice(start, start + shard_size)
        write_crops(build_crop_table(entries[rows], crops[rows]), directory / f"{start:06}.parquet")
    return CropStore.open(directory)


def create_templates(count, nodes=5, views=1, seed=0, model_id=""):
    """Return `count` random NumPy templates. `veilmatch.device.to_tensors` converts them."""
    rng = torch.Generator().manual_seed(seed)
    return Template(
        F.normalize(torch.randn(count, views, 7, generator=rng), dim=-1),
        F.normalize(torch.randn(count, views, nodes, 4, generator=rng), dim=-1),
        torch.rand(count, views, nodes, 2, generator=rng),
        torch.ones(count, views, nodes),
        torch.randn(count, len(CONDITIONS), generator=rng).softmax(-1),
        torch.rand(count, len(CONDITIONS), 2, generator=rng) + 0.5,
        model_id,
    ).map(torch.Tensor.numpy)
