"""Searches the settings that `params.yaml` gives as spaces, on validation identities only."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from ray import tune

from veilmatch.data.shards import CropStore, FeatureStore
from veilmatch.device import get_default_device
from veilmatch.evaluation import open_set
from veilmatch.evaluation.searches import sample_validation_galleries
from veilmatch.graph.trunk_cache import TrunkCache
from veilmatch.openset.siamese import Siamese
from veilmatch.training.trainer import Trainer
from veilmatch.training.validation import validate
from veilmatch_pipelines.execution.executor import get_executor
from veilmatch_pipelines.execution.resources import Resources
from veilmatch_pipelines.execution.run_name import compute_run_name, lock_run
from veilmatch_pipelines.execution.sweep import (
    RUNG_COUNT,
    Trial,
    report_history,
    run_sweep,
    select_best_trial,
)
from veilmatch_pipelines.params.schema import Params
from veilmatch_pipelines.params.search_space import Space
from veilmatch_pipelines.stages.gallery_search import search_gallery
from veilmatch_pipelines.stages.live_curves import CurveWriter, get_curve_directory
from veilmatch_pipelines.stages.training_inputs import INPUT_PATHS, TrainingInputs
from veilmatch_pipelines.storage.base import Storage, get_storage
from veilmatch_pipelines.workspace import outputs

# ASHA promotes one trial in this many. The Siamese metric is noisy after a single gallery.
REDUCTION_FACTORS = {"dgr": 4, "siamese": 2}

type Rung = dict[str, float]  # the `step` and validation metrics at which ASHA may stop a trial


class Search(NamedTuple):
    kind: str
    spaces: dict[str, Space]
    trainable: Callable[..., Iterator[Rung]]
    arguments: dict[str, Any]  # of `trainable`, besides the sampled values and `params`
    metric: str
    sections: set[str]  # the sections of params.yaml that affect the result
    input_paths: Sequence[Path]


def run(params: Params) -> None:
    trials: dict[str, list[Trial]] = {"dgr": [], "siamese": []}
    best_values: dict[str, dict[str, Any]] = {"dgr": {}, "siamese": {}}
    if params.tune.enabled and (searches := list(_list_searches(params))):
        resources = Resources.from_params(params)
        with get_executor().open_session(resources.cpus, resources.gpus):
            for kind, spaces, trainable, arguments, metric, sections, input_paths in searches:
                settings = params.model_dump(mode="json", include={"seed", "tune", *sections})
                name = compute_run_name(kind, [settings, repr(spaces)], input_paths)
                bound = tune.with_parameters(
                    _run_trial,
                    kind=kind,
                    iter_rungs=partial(trainable, params=params, **arguments),
                    storage=get_storage(params),
                    curve_directory=get_curve_directory(name),
                )
                with lock_run(name):
                    trials[kind] = run_sweep(
                        name, bound, spaces, metric, REDUCTION_FACTORS[kind], params
                    )
                best_values[kind] = select_best_trial(trials[kind], metric)["values"]
                print(f"Best of {len(trials[kind])} trials: {_format_values(best_values[kind])}")
    outputs.write_json(outputs.BEST_DGR, best_values["dgr"])
    outputs.write_json(outputs.BEST_SIAMESE, best_values["siamese"])
    outputs.write_json(outputs.TRIALS, trials)


def _list_searches(params: Params) -> Iterator[Search]:
    storage = get_storage(params)
    siamese = {name: space for name, space in params.spaces.items() if name.startswith("siamese.")}
    dgr = {name: space for name, space in params.spaces.items() if name not in siamese}
    arguments: dict[str, Any]
    if dgr and params.train.enabled:
        arguments = {"inputs": TrainingInputs.from_params(params, storage)}
        sections = {"preprocess", "backbone", "graph", "matching", "train"}
        yield Search("dgr", dgr, run_dgr_trial, arguments, "validation_tpr", sections, INPUT_PATHS)
    if siamese and params.features.enabled:
        store = CropStore.open(outputs.CROPS / "validation")
        directory = outputs.FEATURES / "validation"
        arguments = {
            "features": FeatureStore.open(directory).relocate(storage.share_files),
            "usable": store.usable,
            "splits": sample_validation_galleries(
                store.identities.tolist(), store.usable, RUNG_COUNT
            ),
        }
        trainable, paths = run_siamese_trial, [directory]
        yield Search("siamese", siamese, trainable, arguments, "validation_auc", {"siamese"}, paths)


def run_dgr_trial(values: dict[str, Any], params: Params, inputs: TrainingInputs) -> Iterator[Rung]:
    """Train briefly in this process: starting a Ray Train run would take longer than the trial."""
    params = params.with_values(values | {"train.steps": params.tune.steps})
    device, store = get_default_device(), inputs.validation
    trunk_cache = _get_trunk_cache(
        int(params.tune.cache_gigabytes * 2**30 / params.tune.parallel_trials)
    )
    trainer = Trainer({"dgr": params.design}, inputs.create_context(params, trunk_cache), device)
    for rung in range(1, RUNG_COUNT + 1):
        rung_steps = params.tune.steps // REDUCTION_FACTORS["dgr"] ** (RUNG_COUNT - rung)
        while trainer.step < max(rung, rung_steps):
            trainer.train_step()
        metrics = validate(
            trainer.methods, store, params.crop_spec, params.train.validation_photos, device
        )
        yield {"step": trainer.step} | metrics["dgr"]


def run_siamese_trial(
    values: dict[str, Any],
    params: Params,
    features: FeatureStore,
    usable: NDArray[np.bool_],
    splits: list[open_set.GallerySplit],
) -> Iterator[Rung]:
    """Search one more gallery at each rung, and yield the mean AUC so far."""
    settings = params.with_values(values).siamese
    results = []
    for step, split in enumerate(splits, start=1):
        results.append(search_gallery(Siamese(settings), features, usable, split, params.seed))
        auc = open_set.summarize_searches(splits[:step], results)["auc"]
        yield {"step": step, "validation_auc": auc}


def _run_trial(
    values: dict[str, Any],
    kind: str,
    iter_rungs: Callable[[dict[str, Any]], Iterator[Rung]],
    storage: Storage,
    curve_directory: str,
) -> None:
    """Report each rung to the terminal, to TensorBoard and to Tune, which may stop the trial."""
    history, description = [], _format_values(values)
    series = f"{tune.get_context().get_trial_id()},{description.replace(', ', ',')}"
    with closing(CurveWriter(storage, curve_directory)) as curves:
        for rung in iter_rungs(values):
            history.append(rung)
            print(f"{description}: {_format_values(rung)}")
            curves.write_row(series.replace(" ", "="), rung)
            report_history(history, REDUCTION_FACTORS[kind])


def _format_values(values: dict[str, Any]) -> str:
    return ", ".join(
        f"{key} {value:.4g}" if isinstance(value, float) else f"{key} {value}"
        for key, value in values.items()
    )


@cache
def _get_trunk_cache(max_bytes: int) -> TrunkCache:
    """Return the cache that the trials of one reused Tune actor share."""
    return TrunkCache(max_bytes)
