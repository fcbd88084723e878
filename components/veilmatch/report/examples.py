"""Draws the example pairs that evaluation selected."""

from collections.abc import Mapping, Sequence
from typing import Any

from veilmatch.artifacts.model_directory import ModelDirectory
from veilmatch.core.crop import Crop, CropBatch
from veilmatch.core.protocols import Threshold
from veilmatch.data.selection import index_rows_by_key
from veilmatch.data.shards import CropStore
from veilmatch.errors import UnsupportedRate
from veilmatch.evaluation.occlusion import CLEAN, Occlusion
from veilmatch.inference.onnx_backend import OnnxBackend
from veilmatch.report.evidence import compute_evidence
from veilmatch.report.explain import draw_match
from veilmatch.report.results import Example


def draw_examples(
    model: ModelDirectory, store: CropStore, pairs: Sequence[Mapping[str, Any]]
) -> list[Example]:
    """Draw each of `pairs`, from `select_examples`, as `verify` decides it by default."""
    try:
        threshold = model.calibration.get_pair_threshold()
    except UnsupportedRate:  # each figure states its rate
        threshold = Threshold(model.calibration.thresholds[0], model.calibration.rates[0])
    keys = {pair[side] for pair in pairs for side in ("first", "second")}
    rows, crop_spec = index_rows_by_key(store.keys, keys), model.crop_spec
    encoder = OnnxBackend.load(model)

    def read_crop(key: str, occlusion: Occlusion) -> Crop:
        batch = occlusion.apply(store.read([rows[key]]), [key], crop_spec)
        return Crop(batch.pixels[0], batch.valid[0], (0, 0, crop_spec.width, crop_spec.height))

    examples = []
    for pair in pairs:
        labels = pair["first"], pair["second"]
        occlusion = Occlusion.from_json(pair["occlusion"])
        crops = read_crop(labels[0], CLEAN), read_crop(labels[1], occlusion)
        templates = encoder.encode(CropBatch.stack(crops))
        if model.scorer.compare(templates[0], templates[1]).failure_codes_QG.item():
            continue
        evidence = compute_evidence(model.config.design, crop_spec, templates[0], templates[1])
        figure = draw_match(evidence, crops, threshold, labels)
        is_accepted = evidence.score >= threshold.score
        examples.append(Example(pair["title"], pair["same"], is_accepted, figure))
    return examples
