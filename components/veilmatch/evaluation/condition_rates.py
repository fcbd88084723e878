"""Observed error rates when both images of a pair have the same defect. Axes: B images."""

import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from veilmatch.artifacts.model_directory import ModelDirectory
from veilmatch.core.crop import CropBatch, CropSpec
from veilmatch.core.protocols import Encoder
from veilmatch.core.template import Template
from veilmatch.data.selection import sample_images
from veilmatch.data.shards import CropStore
from veilmatch.errors import UnsupportedRate
from veilmatch.evaluation.conditions import CONDITIONS, add_printed_mask
from veilmatch.evaluation.face_frame import Condition, Frame, Pixels
from veilmatch.evaluation.held_out_conditions import HELD_OUT_CONDITIONS
from veilmatch.evaluation.roc import format_rate_key
from veilmatch.evaluation.verification import get_pair_thresholds
from veilmatch.inference.enrollment import find_reference_fault
from veilmatch.io.progress import track_progress
from veilmatch.preprocess.modality import get_modality

RATES = (0.01, 0.001)
GALLERY_SIZE, GALLERY_COUNT = 20, 200
MIN_DECIDED_PAIRS = 10_000  # with fewer, the FMR is a fraction of all pairs


class EncodedImages:
    """The templates of a list of images, some of which may have none."""

    def __init__(self, templates: Template | None, is_found_B: NDArray[np.bool_]) -> None:
        self.templates, self.is_found_B = templates, is_found_B

    def score(self, references: EncodedImages, score: Callable[..., Any]) -> NDArray[np.float32]:
        """Return the scores of all pairs, with -inf for failures."""
        scores_BB = np.full((len(self.is_found_B), len(references.is_found_B)), -np.inf, np.float32)
        if self.templates and references.templates:
            found = np.ix_(self.is_found_B, references.is_found_B)
            scores_BB[found] = score(self.templates, references.templates)
        return scores_BB


def list_conditions(crop_spec: CropSpec, printed_image: Pixels) -> dict[str, Condition]:
    """Return the modality's conditions. `printed_image` is of a subject outside the test."""
    conditions = CONDITIONS | {"face_print_mask": partial(add_printed_mask, texture=printed_image)}
    excluded = get_modality(crop_spec).inapplicable_conditions
    return {n: c for n, c in (conditions | HELD_OUT_CONDITIONS).items() if n not in excluded}


def apply_condition(condition: Condition, pixels: Pixels, frame: Frame, key: str) -> Pixels:
    """The result depends only on the arguments."""
    rng = np.random.default_rng(zlib.crc32(key.encode()))
    return np.ascontiguousarray(np.atleast_3d(condition(pixels, frame, rng)))


def measure_crop_conditions(
    model: ModelDirectory, encoder: Encoder[Template], store: CropStore, image_count: int
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the metrics of each condition, which is applied to a sample of the stored crops."""
    usable = np.flatnonzero(store.usable)
    is_printed = store.identities[usable] == store.identities[usable[0]]
    if len(identities := set(store.identities[usable[~is_printed]])) < 2:
        return
    per_identity = max(2, image_count // len(identities))
    rows = sample_images(
        store.identities, usable[~is_printed], total=image_count, per_identity=per_identity
    )
    crops, clean = store.read(rows), None
    conditions = list_conditions(model.crop_spec, store.read(usable[:1]).pixels[0])
    for name, condition in track_progress(conditions.items(), "Conditions"):
        pixels = [
            apply_condition(condition, each, Frame.from_crop(each), key)
            for each, key in zip(crops.pixels, store.keys[rows], strict=True)
        ]
        templates = encoder.encode(CropBatch(np.stack(pixels), crops.valid))
        encoded = EncodedImages(templates, np.ones(len(rows), bool))
        clean = clean or encoded
        metrics = measure_condition(model, encoded, clean, store.identities[rows])
        yield name, metrics | {"held_out": name in HELD_OUT_CONDITIONS}


def measure_condition(
    model: ModelDirectory, degraded: EncodedImages, clean: EncodedImages, labels_B: NDArray[Any]
) -> dict[str, Any]:
    """Return the rates at the model's own thresholds. Both sets have the images of `labels_B`."""
    scores_BB = degraded.score(degraded, model.scorer.score)
    is_same_BB = labels_B[:, None] == labels_B
    is_pair_BB = np.triu(np.ones_like(is_same_BB), 1)
    impostor, genuine = scores_BB[is_pair_BB & ~is_same_BB], scores_BB[is_pair_BB & is_same_BB]
    is_mate_BB = is_same_BB & ~np.eye(len(labels_B), dtype=bool)
    one_sided = degraded.score(clean, model.scorer.score)[is_mate_BB]
    decided_count = int(np.count_nonzero(impostor > -np.inf))
    denominator = decided_count if decided_count >= MIN_DECIDED_PAIRS else len(impostor)
    thresholds = get_pair_thresholds(model.calibration, RATES)[0]
    rates = {
        format_rate_key(threshold.rate): {
            "fmr": np.count_nonzero(impostor >= threshold.score) / denominator,
            "genuine_accepted": _compute_fraction(genuine >= threshold.score),
            "genuine_accepted_one_clean": _compute_fraction(one_sided >= threshold.score),
        }
        for threshold in thresholds.values()
    }
    return {
        "impostor_pairs": len(impostor),
        "failed": float(np.mean(scores_BB[is_pair_BB] == -np.inf)),
        "rates": rates,
    } | _measure_searches(model, degraded, scores_BB, labels_B)


def _compute_fraction(values: NDArray[np.bool_]) -> float | None:
    return float(values.mean()) if len(values) else None


def _measure_searches(
    model: ModelDirectory, images: EncodedImages, scores_BB: NDArray[Any], labels_B: NDArray[Any]
) -> dict[str, Any]:
    """Enroll one image of each subject of random galleries, and search for all other subjects."""
    is_enrollable_B = images.is_found_B.copy()
    if templates := images.templates:
        faults = (find_reference_fault(model, templates[row]) for row in range(len(templates)))
        is_enrollable_B[images.is_found_B] = [fault is None for fault in faults]
    metrics = {"enrollments_rejected": 1 - float(is_enrollable_B.mean()), "fpir": None}
    candidates = np.flatnonzero(is_enrollable_B)
    subject_count = min(GALLERY_SIZE, len(set(labels_B[candidates])), len(set(labels_B)) // 2)
    if not subject_count:
        return metrics
    try:
        threshold = model.calibration.get_search_threshold(subject_count)
    except UnsupportedRate:
        return metrics
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(GALLERY_COUNT):
        shuffled = rng.permutation(candidates)
        first_indices = np.sort(np.unique(labels_B[shuffled], return_index=True)[1])
        references = shuffled[first_indices[:subject_count]]
        is_impostor_B = ~np.isin(labels_B, labels_B[references])
        outcomes.append(scores_BB[is_impostor_B][:, references].max(1) >= threshold.score)
    return metrics | {"fpir": float(np.concatenate(outcomes).mean()), "stated_fpir": threshold.rate}
