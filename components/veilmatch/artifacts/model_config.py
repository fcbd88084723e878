"""The contents of `model.json`, in format 2."""

import hashlib
import json
from collections.abc import Container, Mapping
from typing import Any, Literal

from pydantic import Field

from veilmatch.core.config import DgrConfig, GateLimits
from veilmatch.core.crop import CropSpec
from veilmatch.core.results import Scorer
from veilmatch.core.settings import Settings

FORMAT_VERSION = 2
CONFIG = "model.json"
CARD = "README.md"
THRESHOLDS = "thresholds.json"
COHORT = "cohort.safetensors"
IMPOSTORS = "impostors.safetensors"
QUALITY = "quality.safetensors"
ENCODER_WEIGHTS = "weights.safetensors"
BACKBONE_WEIGHTS = "backbone.safetensors"
ENCODER_GRAPH = "encoder.onnx"
QUANTIZED_ENCODER_GRAPH = "encoder.int8.onnx"
BACKBONE_GRAPH = "backbone.onnx"
RECOGNIZER_GRAPH = "recognizer.onnx"  # an imported model has this in place of the weights files


def get_detector_file_name(graph_name: str) -> str:
    return f"detector.{graph_name}.onnx"


def select_encoder_graph(file_names: Container[str]) -> str:
    """Return the name of the graph that is calibrated, and served by default."""
    return QUANTIZED_ENCODER_GRAPH if QUANTIZED_ENCODER_GRAPH in file_names else ENCODER_GRAPH


def hash_json(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


class PreprocessingConfig(Settings):
    detector: str
    aligner: str
    crop: CropSpec
    pixel_scaling: Literal["0-255"] = "0-255"
    """The range of the encoder's input. Any further scaling is part of its graph."""


class ModelSettings(Settings):
    modality: str
    preprocessing: PreprocessingConfig
    design: DgrConfig
    gate: GateLimits
    siamese: dict[str, Any] = Field(default_factory=dict)
    scorer: Scorer = "graph"
    demonstration: bool = False
    inherited_id: str | None = None
    """The id that a migrated model keeps. The id of any other model is its fingerprint."""


class ModelConfig(ModelSettings):
    format_version: Literal[2]
    id: str
    fingerprint: str
    sha256: dict[str, str]


def compute_fingerprint(fields: Mapping[str, Any], checksums: Mapping[str, str]) -> str:
    """Hash all that templates and scores depend on, except for the calibration.

    `fields` are as stored, so that a later release may add settings that have defaults.
    """
    settings = [
        fields.get(name) for name in ("modality", "preprocessing", "design", "gate", "inherited_id")
    ]
    weights = checksums.get(ENCODER_WEIGHTS) or checksums.get(RECOGNIZER_GRAPH)
    return hash_json(weights, checksums.get(COHORT), *settings)
