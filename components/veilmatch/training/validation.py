"""The validation metrics that training logs and tuning optimizes: TPR and EER under occlusion."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from veilmatch.core.crop import CropSpec
from veilmatch.data.selection import sample_images
from veilmatch.data.shards import CropStore
from veilmatch.errors import DataError
from veilmatch.evaluation.occlusion import CLEAN, Occlusion
from veilmatch.evaluation.roc import Roc
from veilmatch.evaluation.scoring import encode_crops
from veilmatch.evaluation.settings import VALIDATION_FAR, VALIDATION_OCCLUSION
from veilmatch.method import Method, TorchBackend

OCCLUSION = Occlusion("patterned", VALIDATION_OCCLUSION)


def validate(
    methods: Mapping[str, Method[Any]],
    store: CropStore,
    crop_spec: CropSpec,
    image_count: int,
    device: torch.device,
) -> dict[str, dict[str, float]]:
    """Return each method's metrics on all (occluded, clean) pairs of up to `image_count` images.

    Raises DataError if `store` has fewer than two identities with genuine pairs.
    """
    usable = np.flatnonzero(store.usable)
    rows = sample_images(store.identities, usable, total=image_count, per_identity=6, min_images=2)
    if len(set(store.identities[rows])) < 2:
        raise DataError(
            "The validation split has fewer than two identities with two usable images each. "
            "Add identities, or raise splits.validation."
        )
    encoders = {
        name: TorchBackend(method, device, uses_mixed_precision=True)
        for name, method in methods.items()
    }
    references, probes = (
        encode_crops(encoders, store, rows, crop_spec, occlusion)
        for occlusion in (CLEAN, OCCLUSION)
    )
    is_genuine = store.identities[rows, None] == store.identities[rows]
    metrics = {}
    for name in methods:
        scores = probes[name].score_rows(rows, references[name], rows)
        roc = Roc.from_scores(
            genuine=scores[is_genuine & (rows[:, None] != rows)], impostor=scores[~is_genuine]
        )
        metrics[name] = {"validation_tpr": roc.get_tpr(VALIDATION_FAR), "validation_eer": roc.eer}
    return metrics
