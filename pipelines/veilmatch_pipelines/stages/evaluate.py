"""Scores the model and its baselines on the test identities: verification and open set."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow.parquet as pq

from veilmatch.data.attributes import GroupLabels
from veilmatch.data.manifest import Manifest
from veilmatch.data.selection import RowIndices
from veilmatch.data.shards import CropStore, list_shard_files
from veilmatch.device import get_default_device, move_to_device
from veilmatch.evaluation.condition_rates import measure_crop_conditions
from veilmatch.evaluation.examples import select_examples
from veilmatch.evaluation.observed_rates import measure_observed_rates, sample_rate_rows
from veilmatch.evaluation.occlusion import CLEAN, Occlusion
from veilmatch.evaluation.open_set import (
    GallerySplit,
    SearchResults,
    collect_rows,
    sample_galleries,
    sample_gallery_pool,
    summarize_searches,
)
from veilmatch.evaluation.rescoring import rescore
from veilmatch.evaluation.samples import describe_samples
from veilmatch.evaluation.scoring import EncodedSet, encode_crops
from veilmatch.evaluation.searches import measure_default_rates, search_templates
from veilmatch.evaluation.verification import VerificationProtocol, evaluate_verification
from veilmatch.graph.dgr import Dgr
from veilmatch.graph.trunk_cache import TrunkCache
from veilmatch.inference.onnx_backend import OnnxBackend
from veilmatch.matching.comparison import TemplateScorer
from veilmatch.matching.thresholds import ThresholdTable
from veilmatch.method import TorchBackend
from veilmatch.model_folder import Model
from veilmatch.report.headline import build_headline_metrics
from veilmatch.training.model_specs import load_pretrained_backbone
from veilmatch_pipelines.params.schema import CONTROL_METHOD, Params
from veilmatch_pipelines.stages.networks import load_networks
from veilmatch_pipelines.workspace import outputs

CURVE_COLUMNS = ("method", "fpr", "tpr", "fnr", "threshold")
SEARCH_METHODS = ("dgr", "backbone")

type Galleries = Mapping[str, list[GallerySplit]]


def run(params: Params) -> None:
    params = params.with_tuned_values(outputs.BEST_DGR)
    store = CropStore.open(outputs.CROPS / "test")
    galleries = sample_galleries(store.identities, store.usable, params.open_set, params.seed)
    feasible = {size: splits for size, splits in galleries.items() if not isinstance(splits, str)}
    outputs.create_directory(outputs.VERIFICATION_CURVES)
    outputs.create_directory(outputs.OPEN_SET_CURVES)
    metrics: dict[str, Any] = {"verification": {}, "open_set": dict.fromkeys(galleries)}
    pool = sample_gallery_pool(store.identities, params.open_set, params.seed)
    metrics["samples"] = (
        describe_samples(open_set_photos=(len(pool), len(store))) if feasible else {}
    )
    examples, errors = (
        _evaluate_model(params, store, feasible, metrics) if params.train.enabled else ([], {})
    )
    fitted_results = _read_fitted_results()
    for size, splits in feasible.items():
        method_metrics = metrics["open_set"][size] = metrics["open_set"][size] or {}
        for name, results in fitted_results.get(size, {}).items():
            method_metrics[name] = summarize_searches(splits, results)
        _write_curves(outputs.OPEN_SET_CURVES / f"{size}.csv", _pop_curves(method_metrics))
    reasons = {size: reason for size, reason in galleries.items() if size not in feasible}
    outputs.write_json(outputs.METRICS, metrics | {"reasons": {"open_set": reasons}})
    outputs.write_json(outputs.SUMMARY, build_headline_metrics(metrics))
    outputs.write_json(outputs.EXAMPLES, examples)
    outputs.write_json(outputs.ERRORS, errors)


def _evaluate_model(
    params: Params, store: CropStore, galleries: Galleries, metrics: dict[str, Any]
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Add the trained model's results to `metrics`. Return its example pairs and worst errors."""
    model = Model.open(outputs.MODEL)
    settings, calibration = params.evaluate, model.calibration
    protocol = VerificationProtocol.build(store, Manifest.read_pairs(outputs.MANIFEST), settings)
    groups = None
    if settings.group_by:
        attributes = Manifest.read_attributes(outputs.MANIFEST)
        groups = GroupLabels.build(attributes, settings.group_by, store.keys)
    search_rows = collect_rows(split for splits in galleries.values() for split in splits)
    methods = _load_methods(params)
    cast("Dgr", methods["dgr"].method).scorer = model.scorer
    bands = [Occlusion("occluded", fraction, settings.seed) for fraction in settings.occlusions]
    masked = [Occlusion("masked", fraction, settings.seed) for fraction in settings.masked]
    genuine_scores, errors, metrics["open_set_occluded"] = {}, {}, {}
    for occlusion in (CLEAN, *bands, *masked):
        print(f"Testing: {occlusion.name}")
        has_searches = bool(galleries) and occlusion in (CLEAN, *bands[:1])
        probes = _encode_condition(
            params, methods, protocol, occlusion, search_rows if has_searches else search_rows[:0]
        )
        if occlusion == CLEAN:
            clean = probes
        results = evaluate_verification(
            protocol, clean, probes, calibration, settings, model.scorer.gate, groups
        )
        metrics["verification"][occlusion.name] = results.metrics
        genuine_scores[occlusion] = results.genuine_scores
        if worst_errors := results.worst_errors:
            errors[occlusion.name] = {"occlusion": occlusion.to_json()} | worst_errors.to_json()
        curves = {
            name: curve._asdict() | {"threshold": results.curve_thresholds[name]}
            for name, curve in results.curves.items()
        }
        _write_curves(outputs.VERIFICATION_CURVES / f"{occlusion.name}.csv", curves)
        if has_searches:
            by_size = {
                size: _evaluate_searches(clean, probes, splits, calibration)
                for size, splits in galleries.items()
            }
            if occlusion == CLEAN:
                metrics["open_set"] |= by_size
            else:
                metrics["open_set_occluded"][occlusion.name] = by_size
                for method_metrics in by_size.values():
                    _pop_curves(method_metrics)
        del probes  # free the memory before the next condition is encoded
    examples = select_examples(protocol, genuine_scores, clean["dgr"])
    del clean
    print("Testing: observed FMR and FPIR")
    rows = sample_rate_rows(store, settings)
    metrics["stated_rates"] = measure_observed_rates(
        methods["dgr"], calibration, store, rows, settings, params.crop_spec
    )
    metrics["samples"] |= protocol.samples | describe_samples(
        stated_rate_photos=(len(rows), len(store))
    )
    if settings.condition_photos:
        metrics["shared_conditions"] = dict(
            measure_crop_conditions(
                model, OnnxBackend.load(model), store, settings.condition_photos
            )
        )
    return examples, errors


def _load_methods(params: Params) -> dict[str, TorchBackend[Any]]:
    """Load each method. "backbone" is the pretrained network, or else the trained control."""
    trunk_cache, device = TrunkCache(), get_default_device()
    networks = load_networks(params, outputs.NETWORKS, trunk_cache)
    if params.backbone.pretrained:
        backbone = load_pretrained_backbone(
            params.design, params.crop_spec, outputs.BACKBONE_WEIGHTS
        )
        move_to_device(backbone, device).encoder.trunk_cache = trunk_cache
    else:
        backbone = cast("Dgr", networks.pop(CONTROL_METHOD))
    networks = {"dgr": networks["dgr"], "backbone": backbone} | networks
    return {name: TorchBackend(network, device) for name, network in networks.items()}


def _encode_condition(
    params: Params,
    methods: Mapping[str, TorchBackend[Any]],
    protocol: VerificationProtocol,
    occlusion: Occlusion,
    search_rows: RowIndices,
) -> dict[str, EncodedSet]:
    """Encode the protocol's rows with every method, and `search_rows` with `SEARCH_METHODS`."""
    store, crop_spec = cast("CropStore", protocol.labels), params.crop_spec
    normalizer = cast("Dgr", methods["dgr"].method).normalizer
    encoded = encode_crops(methods, store, protocol.rows, crop_spec, occlusion)
    rescored = {
        name: rescore(encoded["dgr"], normalizer, TemplateScorer.from_config(design, crop_spec))
        for name, design in params.get_scorings().items()
    }
    if len(extra_rows := np.setdiff1d(search_rows[store.usable[search_rows]], protocol.rows)):
        search_methods = {name: methods[name] for name in SEARCH_METHODS}
        extra = encode_crops(search_methods, store, extra_rows, crop_spec, occlusion)
        encoded |= {name: encoded[name].merge(extra[name]) for name in SEARCH_METHODS}
    return encoded | rescored


def _evaluate_searches(
    clean: Mapping[str, EncodedSet],
    probes: Mapping[str, EncodedSet],
    splits: list[GallerySplit],
    calibration: ThresholdTable,
) -> dict[str, Any]:
    results = {
        name: [search_templates(clean[name], probes[name], split) for split in splits]
        for name in SEARCH_METHODS
    }
    method_metrics = {name: summarize_searches(splits, each) for name, each in results.items()}
    method_metrics["dgr"] |= measure_default_rates(splits, results["dgr"], calibration)
    return method_metrics


def _pop_curves(method_metrics: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    return {name: each.pop("curve") for name, each in method_metrics.items()}


def _read_fitted_results() -> dict[str, dict[str, list[SearchResults]]]:
    """Read the results of `train_siamese`, by gallery size and method, in repeat order."""
    results: dict[str, dict[str, list[SearchResults]]] = {}
    for file in list_shard_files(outputs.SIAMESE_SCORES):
        for batch in pq.ParquetFile(file).iter_batches(1, use_threads=False):
            scores, labels = (batch[n].flatten().to_numpy() for n in ("best_score", "best_person"))
            methods = results.setdefault(batch["gallery"][0].as_py(), {})
            result = SearchResults(scores.astype(np.float32), labels.astype(np.int32))
            methods.setdefault(batch["method"][0].as_py(), []).append(result)
    return results


def _write_curves(file: Path, curves: Mapping[str, Mapping[str, Any]]) -> None:
    rows = [
        dict(zip(CURVE_COLUMNS, (method, fpr, tpr, 1 - tpr, threshold), strict=True))
        for method, curve in curves.items()
        for fpr, tpr, threshold in np.column_stack(
            [curve["fpr"], curve["tpr"], curve["threshold"]]
        ).tolist()
    ]
    outputs.write_csv(file, CURVE_COLUMNS, rows)
