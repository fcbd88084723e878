"""The networks of one experiment: DGR, its variants and the baselines, built from one seed."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from veilmatch.backbones.weights import load_weights
from veilmatch.baselines import BASELINES
from veilmatch.core.config import DgrConfig, GraphSettings
from veilmatch.core.crop import CropSpec
from veilmatch.graph.dgr import Dgr
from veilmatch.method import Method
from veilmatch.training.settings import TrainSettings

type ModelSpec = DgrConfig | str
"""A DGR design, or the name of a baseline."""


def build_method(model_spec: ModelSpec, crop_spec: CropSpec, seed: int = 0) -> Method[Any]:
    """Build a method. With the same `seed`, all DGR variants have the same initial backbone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if isinstance(model_spec, DgrConfig):
            return Dgr(model_spec, crop_spec)
        return BASELINES[model_spec](crop_spec)


def load_pretrained_backbone(design: DgrConfig, crop_spec: CropSpec, weights: Path) -> Dgr:
    """Return the backbone of `design` with `weights`, as a method that scores by cosine."""
    baseline_design = DgrConfig(backbone=design.backbone, graph=GraphSettings(enabled=False))
    network = Dgr(baseline_design, crop_spec)
    load_weights(network.encoder.backbone, weights)
    return network.eval()


def select_dgr_networks(methods: Iterable[Method[Any]]) -> list[Dgr]:
    return [method for method in methods if isinstance(method, Dgr)]


def get_frozen_part(design: DgrConfig, settings: TrainSettings) -> str:
    """Return `settings.freeze`, or "backbone" if adapters are trained instead of it."""
    return "backbone" if design.graph.uses_adapters else settings.freeze


def has_parameters(method: nn.Module) -> bool:
    return next(method.parameters(), None) is not None
