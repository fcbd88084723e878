"""Calibrates thresholds on identities outside the training split."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain, starmap

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

from veilmatch.artifacts import model_config as files
from veilmatch.artifacts.impostors import ImpostorSet
from veilmatch.core.batch import to_numpy
from veilmatch.core.config import GateLimits
from veilmatch.core.crop import CropSpec
from veilmatch.core.protocols import ScoringEncoder
from veilmatch.data.selection import RowIndices, sample_images
from veilmatch.data.shards import CropLabels, CropStore
from veilmatch.errors import DataError, UnsupportedRate
from veilmatch.evaluation.occlusion import CLEAN, Occlusion
from veilmatch.evaluation.quality_fitting import fit_quality_model
from veilmatch.evaluation.quality_samples import encode_quality_samples
from veilmatch.evaluation.scoring import EncodedSet, encode_crops, score_impostors
from veilmatch.evaluation.settings import CalibrateSettings
from veilmatch.inference.onnx_backend import OnnxBackend
from veilmatch.matching.comparison import TemplateScorer
from veilmatch.matching.gate import QualityGate
from veilmatch.matching.thresholds import (
    DEFAULT_REFERENCE_COUNT,
    MAX_RATE,
    MIN_ERRORS,
    ThresholdTable,
    estimate_thresholds,
)
from veilmatch.preprocess.modality import get_modality

MAX_IMAGES_PER_IDENTITY = 10
MIN_MATED_IDENTITIES = 30
CONDITION_COUNT_RANGE = 300, 2000  # of the default, which is a third of the images

log = logging.getLogger(__name__)


def calibrate(
    backend: OnnxBackend, store: CropStore, crop_spec: CropSpec, settings: CalibrateSettings
) -> dict[str, bytes]:
    """Return a model's calibration files by name. Raises DataError for too few images.

    A quality model is fitted unless the scorer already has a correction.
    """
    rows = sample_calibration_rows(store.identities, np.flatnonzero(store.usable), settings)
    encoded = encode_calibration_set(backend, store, rows, crop_spec)
    scorer, contents = backend.scorer, {}
    is_corrected = scorer.gate.quality_model or scorer.mask_correction
    if not is_corrected and _supports_quality_model(store.identities[rows], crop_spec):
        count = settings.conditions or int(np.clip(len(rows) // 3, *CONDITION_COUNT_RANGE))
        samples = encode_quality_samples(
            backend, store, rows, encoded[CLEAN][rows], get_modality(crop_spec), count
        )
        scorer = scorer.with_quality_model(model := fit_quality_model(samples, scorer.matcher))
        contents[files.QUALITY] = save(model.get_arrays())
    encoded = {occlusion: replace(each, scorer=scorer) for occlusion, each in encoded.items()}
    table, impostors = fit_calibration(encoded, store, rows, crop_spec, settings)
    thresholds = table.thresholds
    if scorer.gate.quality_model:
        # Its penalties aim at the scores of clean impostors without any, so those set a minimum.
        plain = replace(
            encoded[CLEAN], scorer=TemplateScorer(scorer.matcher, QualityGate(GateLimits()))
        )
        scores = score_impostors(plain, plain, store, rows)
        thresholds = tuple(
            np.maximum(thresholds, estimate_thresholds(scores, table.rates)).tolist()
        )
    table = table.model_copy(
        update={"thresholds": thresholds, "mask_correction": scorer.mask_correction}
    )
    return contents | {
        # One line, so that a conversion of line endings cannot change its checksum.
        files.THRESHOLDS: table.model_dump_json().encode(),
        files.IMPOSTORS: save(impostors.fit_statistics()),
    }


def _supports_quality_model(identities: NDArray[np.object_], crop_spec: CropSpec) -> bool:
    """Without genuine pairs, it would learn that every moderate score is an impostor's."""
    image_counts = np.unique(identities, return_counts=True)[1]
    minimum, mated_count = get_modality(crop_spec).min_quality_identities, sum(image_counts > 1)
    if len(image_counts) >= minimum and mated_count >= MIN_MATED_IDENTITIES:
        return True
    log.warning(
        "The model gets no quality model, so its rates do not hold if both images of a pair are "
        "degraded. It needs %d calibration identities, %d with two images; got %d and %d.",
        *(minimum, MIN_MATED_IDENTITIES, len(image_counts), mated_count),
    )
    return False


def sample_calibration_rows(
    identities: NDArray[np.object_], rows: RowIndices, settings: CalibrateSettings
) -> RowIndices:
    total = settings.max_photos
    return sample_images(identities, rows, total=total, per_identity=MAX_IMAGES_PER_IDENTITY)


def encode_calibration_set(
    encoder: ScoringEncoder, store: CropStore, rows: RowIndices, crop_spec: CropSpec
) -> dict[Occlusion, EncodedSet]:
    specs = dict.fromkeys(chain(*get_modality(crop_spec).calibration_conditions))
    return {
        occlusion: encode_crops({"dgr": encoder}, store, rows, crop_spec, occlusion)["dgr"]
        for occlusion in starmap(Occlusion, specs)
    }


def fit_calibration(
    encoded: Mapping[Occlusion, EncodedSet],
    store: CropLabels,
    rows: RowIndices,
    crop_spec: CropSpec,
    settings: CalibrateSettings,
) -> tuple[ThresholdTable, ImpostorSet]:
    """Return the thresholds and the impostors' vectors, from `encode_calibration_set`."""
    labels = np.unique(store.identities[rows], return_inverse=True)[1]
    image_counts = np.bincount(labels)
    pair_count = int(len(rows) ** 2 - np.square(image_counts).sum()) // 2
    if pair_count * MAX_RATE <= MIN_ERRORS:
        raise DataError(
            f"The calibration set has {len(rows)} usable images of {len(image_counts)} identities, "
            "too few to set any threshold. Add identities, or in a workspace, raise "
            "splits.calibration."
        )
    conditions = [
        (Occlusion(*reference), Occlusion(*probe))
        for reference, probe in get_modality(crop_spec).calibration_conditions
    ]
    rates = np.geomspace(MIN_ERRORS / pair_count, MAX_RATE, 100).tolist()
    thresholds = []
    for reference, probe in conditions:
        scores = score_impostors(encoded[reference], encoded[probe], store, rows)
        scores = scores[scores > -np.inf]  # the FMR excludes failed comparisons
        if probe == CLEAN and 2 * len(scores) < pair_count:
            raise DataError(
                f"Most of the calibration split's {crop_spec.subject} images are too occluded for "
                "the model. Raise visibility.steps, or lower matching.min_visible."
            )
        if len(scores):
            thresholds.append(estimate_thresholds(scores, rates))
    calibration = ThresholdTable(
        rates=tuple(rates),
        thresholds=tuple(np.max(thresholds, axis=0).tolist()),
        far=settings.far,
        fpir=settings.fpir,
        people=len(image_counts),
        impostor_pairs=pair_count,
    )
    vectors = np.stack([to_numpy(each[rows].unrotated_vector) for each in encoded.values()])
    return calibration.with_supported_defaults(), ImpostorSet(vectors, labels)


def describe_loosened_defaults(table: ThresholdTable, settings: CalibrateSettings) -> list[str]:
    """Return a warning for each default rate that is looser than requested, or unsupported."""
    warnings = [
        f"calibrate.{name} is {requested:g}, but the calibration data is too small for that. The "
        f"model's default is {stored:g}. Calibrate on more subjects for a lower rate."
        for name in ("far", "fpir")
        if (stored := getattr(table, name)) > (requested := getattr(settings, name))
    ]
    try:
        table.get_search_threshold(DEFAULT_REFERENCE_COUNT)
    except UnsupportedRate as error:
        warnings.append(str(error))
    return warnings
