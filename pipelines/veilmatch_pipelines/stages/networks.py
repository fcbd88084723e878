"""The networks of a workspace, built from its settings."""

from pathlib import Path
from typing import Any

from veilmatch.backbones.weights import load_weights
from veilmatch.device import get_default_device, move_to_device
from veilmatch.graph.dgr import Dgr
from veilmatch.graph.trunk_cache import TrunkCache
from veilmatch.method import Method
from veilmatch.training.model_specs import build_method, get_frozen_part, has_parameters
from veilmatch_pipelines.params.schema import Params


def build_networks(params: Params) -> dict[str, Method[Any]]:
    return {
        name: build_method(model_spec, params.crop_spec)
        for name, model_spec in params.get_model_specs().items()
    }


def load_networks(
    params: Params, directory: Path, trunk_cache: TrunkCache | None = None
) -> dict[str, Method[Any]]:
    """Return every trained network, in evaluation mode. Frozen trunks share `trunk_cache`."""
    networks = build_networks(params)
    for name, method in networks.items():
        if has_parameters(method):
            load_weights(method, directory / f"{name}.safetensors")
        if isinstance(method, Dgr) and get_frozen_part(method.design, params.train) != "nothing":
            method.encoder.trunk_cache = trunk_cache
        move_to_device(method, get_default_device()).eval()
    return networks
