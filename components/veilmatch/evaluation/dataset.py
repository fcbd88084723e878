"""Evaluates a model on a labeled directory, with the pipeline's protocol. No crop is written."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from veilmatch.artifacts.model_config import BACKBONE_GRAPH
from veilmatch.artifacts.model_directory import ModelDirectory
from veilmatch.core.batch import Array, ArrayBatch
from veilmatch.core.crop import CropBatch
from veilmatch.core.protocols import ScoringEncoder
from veilmatch.data.attributes import GroupLabels
from veilmatch.data.layouts.csv_manifest import MANIFEST
from veilmatch.data.manifest import Manifest, read_labeled_directory
from veilmatch.data.selection import sample_images
from veilmatch.data.tables import iterate_rows
from veilmatch.errors import SettingsError
from veilmatch.evaluation.image_encoding import ImageSet
from veilmatch.evaluation.occlusion import CLEAN, Occlusion
from veilmatch.evaluation.samples import describe_samples
from veilmatch.evaluation.score_file import is_score_file, write_scores
from veilmatch.evaluation.scoring import EncodedSet
from veilmatch.evaluation.settings import EvaluateSettings
from veilmatch.evaluation.verification import (
    MAX_IMAGES_PER_IDENTITY,
    VerificationProtocol,
    evaluate_verification,
    sample_listed_pairs,
)
from veilmatch.inference.onnx_backend import BATCH_SIZE, run_graph
from veilmatch.io.output import PathLike, open_output
from veilmatch.preprocess.crop import CropFinder
from veilmatch.preprocess.modality import get_modality
from veilmatch.runtime.session import OnnxSession


@dataclass(frozen=True, eq=False)
class Embeddings(ArrayBatch):
    embedding: Array  # (images, width), L2-normalized


@dataclass(frozen=True, eq=False)
class BackboneBaseline:
    """A model's backbone alone, scored by cosine."""

    session: OnnxSession
    batch_size: int = BATCH_SIZE

    def encode(self, crops: CropBatch) -> Embeddings:
        return Embeddings(**run_graph(self.session, crops.pixels))

    def score(self, probes: Embeddings, references: Embeddings) -> Array:
        return probes.embedding @ references.embedding.T


def evaluate_dataset(
    model: ModelDirectory,
    cropper: CropFinder,
    encoder: ScoringEncoder,
    directory: Path,
    *,
    pairs: Path | None,
    occlude: float,
    layout: str | None,
    max_images: int | None,
    group_by: str | None = None,
    scores_file: PathLike | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Return the metrics that `evaluate --json` prints, and write `scores_file` if given.

    Raises DataError, SettingsError or OutputError.
    """
    if not 0 <= occlude < 1:
        raise SettingsError(f"occlude must be in [0, 1), such as 0.3 for 30%; got {occlude:g}.")
    if max_images is not None and max_images < 4:
        raise SettingsError(f"Error rates need at least 4 images; got {max_images}.")
    settings = EvaluateSettings() if max_images is None else EvaluateSettings(max_photos=max_images)
    if not layout and directory.suffix.lower() in MANIFEST.suffixes and not directory.is_dir():
        layout = "manifest"
    layout = layout or get_modality(model.crop_spec).default_layout
    manifest = read_labeled_directory(directory, pairs, layout)
    images = _select_images(manifest, settings)
    image_set = ImageSet(images, cropper)
    protocol = VerificationProtocol.build(image_set.labels, manifest.pairs, settings)
    groups = None
    if group_by is not None:
        groups = GroupLabels.build(manifest.attributes, group_by, image_set.labels.keys)
    occlusion = Occlusion("occluded", occlude, settings.seed) if occlude else CLEAN
    image_files = (file for (file,) in iterate_rows(manifest.photos, "file"))
    inputs = chain([directory, pairs], model.storage_directory.iterdir(), image_files)
    with (
        nullcontext()
        if scores_file is None
        else open_output(scores_file, inputs, is_score_file, force=force)
    ) as temporary_path:
        encoded = _encode_images(model, encoder, image_set, protocol, occlusion)
        references, probes = encoded[CLEAN], encoded[occlusion]
        if temporary_path:
            metadata = {"model_id": model.id, "condition": occlusion.name}
            write_scores(temporary_path, protocol, references, probes, groups, metadata)
    table = model.calibration if model.is_calibrated else None
    results = evaluate_verification(
        protocol, references, probes, table, settings, model.scorer.gate, groups
    )
    samples = protocol.samples
    if not len(manifest.pairs):  # `_select_images` has sampled already
        samples = describe_samples(compared_photos=(len(images), len(manifest.photos)))
    return results.metrics | {
        "condition": occlusion.name,
        "photos": len(images),
        "photos_in_folder": len(manifest.photos),
        "samples": samples,
        "failures": dict(image_set.failure_counts),
        "skipped_files": manifest.skipped,
    }


def _encode_images(
    model: ModelDirectory,
    encoder: ScoringEncoder,
    image_set: ImageSet,
    protocol: VerificationProtocol,
    occlusion: Occlusion,
) -> dict[Occlusion, dict[str, EncodedSet]]:
    """Return the templates of the model and of its backbone, clean and under `occlusion`."""
    encoders: dict[str, ScoringEncoder] = {"dgr": encoder}
    if not model.is_imported:
        encoders["backbone"] = BackboneBaseline(OnnxSession(model.verify_file(BACKBONE_GRAPH)))
    encoded = image_set.encode(encoders, protocol.rows, {CLEAN, occlusion})
    for methods in encoded.values():  # an imported model's backbone gives its global vectors
        cosine_scorer = replace(model.scorer, mask_correction=None)
        methods.setdefault("backbone", replace(methods["dgr"], scorer=cosine_scorer))
    return encoded


def _select_images(manifest: Manifest, settings: EvaluateSettings) -> pa.Table:
    """Return the rows that the protocol may compare, so that no other image is cropped."""
    images = manifest.photos
    if len(manifest.pairs):
        pairs = sample_listed_pairs(manifest.pairs, settings)
        keys = pa.chunked_array(pairs["first"].chunks + pairs["second"].chunks)
        return images.filter(pc.is_in(images["key"], keys))
    rows = sample_images(
        images["identity"].to_numpy(),
        np.arange(len(images)),
        total=settings.max_photos,
        per_identity=MAX_IMAGES_PER_IDENTITY,
        seed=settings.seed,
    )
    return images.take(rows)
