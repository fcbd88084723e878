"""Trains DGR and its comparison methods with Ray Train and DDP."""

import json
import logging
import shutil
import tempfile
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import ray.train
from ray.train.torch import get_device
from torch import distributed as dist

from veilmatch.backbones.weights import save_weights
from veilmatch.data.shards import CropStore
from veilmatch.device import get_default_device
from veilmatch.graph.trunk_cache import TrunkCache
from veilmatch.training.cohort import fit_cohorts
from veilmatch.training.model_specs import has_parameters
from veilmatch.training.trainer import Trainer
from veilmatch.training.validation import validate
from veilmatch_pipelines.execution.executor import get_executor
from veilmatch_pipelines.execution.failures import unwrap_ray_errors
from veilmatch_pipelines.execution.resources import Resources
from veilmatch_pipelines.execution.run_name import compute_run_name, lock_run
from veilmatch_pipelines.params.schema import Params
from veilmatch_pipelines.stages.live_curves import CurveWriter, get_curve_directory
from veilmatch_pipelines.stages.networks import build_networks, load_networks
from veilmatch_pipelines.stages.training_inputs import INPUT_PATHS, TrainingInputs
from veilmatch_pipelines.storage.base import get_storage
from veilmatch_pipelines.workspace import outputs

HISTORY_COLUMNS = (
    "method",
    "step",
    "loss",
    "triplet",
    "cross_entropy",
    "distillation",
    "node_spread",
    "validation_tpr",
    "validation_eer",
)
RUN_NAME_SECTIONS = {"seed", "preprocess", "backbone", "graph", "matching", "train", "compare"}
LOG_COUNT = 20

type Row = dict[str, Any]


def run(params: Params) -> None:
    outputs.create_directory(outputs.NETWORKS)
    if not params.train.enabled:
        outputs.write_csv(outputs.HISTORY, HISTORY_COLUMNS, [])
        return
    params = params.with_tuned_values(outputs.BEST_DGR)
    methods = [name for name, method in build_networks(params).items() if has_parameters(method)]
    settings = params.model_dump(mode="json", include=RUN_NAME_SECTIONS)
    # The name omits the default worker count, so that a cluster of another size resumes the run.
    run_name = compute_run_name("train", [settings, params.resources.workers], INPUT_PATHS)
    with lock_run(run_name):
        result = _fit_with_ray(params, run_name, methods)
        with result.checkpoint.as_directory() as directory:
            networks = load_networks(params, Path(directory, "networks"), TrunkCache())
            history = json.loads(Path(directory, "history.json").read_bytes())
        outputs.write_csv(outputs.HISTORY, HISTORY_COLUMNS, history)
        store = CropStore.open(outputs.CROPS / "train")
        fit_cohorts(networks, store, params.crop_spec, get_default_device())
        for name in methods:
            save_weights(networks[name], outputs.NETWORKS / f"{name}.safetensors")
        if not get_executor().keeps_final_checkpoint:
            shutil.rmtree(result.path)


def _fit_with_ray(params: Params, run_name: str, methods: list[str]) -> Any:
    executor, storage = get_executor(), get_storage(params)
    resources, inputs = Resources.from_params(params), TrainingInputs.from_params(params, storage)
    bundle = {
        kind: amount for kind, amount in resources.get_bundle(resources.workers).items() if amount
    }
    backend = "nccl" if resources.gpus else "gloo"
    print(f"Training {', '.join(methods)} on {resources.workers} DDP workers ({backend}).")
    with executor.open_session(resources.cpus, resources.gpus), unwrap_ray_errors():
        return executor.create_trainer(
            run_train_loop,
            backend,
            train_loop_config={
                "params": params,
                "inputs": ray.put(inputs),
                "methods": methods,
                "curves": CurveWriter(storage, get_curve_directory(run_name)),
            },
            scaling_config=ray.train.ScalingConfig(
                num_workers=resources.workers,
                use_gpu=bool(resources.gpus),
                resources_per_worker=bundle,
            ),
            run_config=ray.train.RunConfig(
                name=run_name,
                **storage.get_ray_storage_options("train"),
                checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
                failure_config=ray.train.FailureConfig(
                    max_failures=executor.max_train_restarts,
                    controller_failure_limit=executor.max_train_restarts,
                ),
                logging_config=ray.train.LoggingConfig(log_level="WARNING"),
            ),
        ).fit()


def run_train_loop(config: dict[str, Any]) -> None:
    """Run one DDP worker, resuming from the latest checkpoint if there is one."""
    logging.getLogger().setLevel(logging.WARNING)  # Ray logs each report through the root logger
    params: Params = config["params"]
    settings, inputs = params.train, ray.get(config["inputs"])
    store = inputs.validation
    model_specs = {name: params.get_model_specs()[name] for name in config["methods"]}
    trainer = Trainer(model_specs, inputs.create_context(params, TrunkCache()), get_device())
    history: list[Row] = []
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as directory:
            trainer.restore(Path(directory))
            history = json.loads(Path(directory, "history.json").read_bytes())
        _print_on_rank_zero(f"Resuming at step {trainer.step}.")
    recent_losses, start_time, start_step = [], time.monotonic(), trainer.step
    while trainer.step < settings.steps:
        recent_losses.append(trainer.train_step())
        step = trainer.step
        is_checkpoint_step = step % settings.validate_every == 0 or step == settings.steps
        if is_checkpoint_step or step % max(1, settings.steps // LOG_COUNT) == 0:
            metrics = _validate_methods(trainer, params, store) if is_checkpoint_step else {}
            rows = [
                {"method": name, "step": step}
                | {
                    term: fmean(losses[name][term].item() for losses in recent_losses)
                    for term in recent_losses[0].get(name, ())
                }
                | metrics.get(name, {})
                for name in model_specs
            ]
            history += rows
            for row in rows if dist.get_rank() == 0 else ():
                config["curves"].write_row(row["method"], row)
            recent_losses = []
            seconds_per_step = (time.monotonic() - start_time) / (step - start_step)
            _print_on_rank_zero(_format_progress(rows[0], settings.steps, seconds_per_step))
        if is_checkpoint_step:
            _report_checkpoint(trainer, history, is_last=step == settings.steps)


def _validate_methods(
    trainer: Trainer, params: Params, store: CropStore
) -> dict[str, dict[str, float]]:
    """Validate each method on one worker, and gather the metrics on all of them."""
    names = list(trainer.methods)[dist.get_rank() :: dist.get_world_size()]
    methods = {name: trainer.methods[name] for name in names}
    image_count, local_metrics = params.train.validation_photos, {}
    if methods:
        local_metrics = validate(methods, store, params.crop_spec, image_count, trainer.device)
    gathered: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(gathered, local_metrics)
    return {name: metrics for part in gathered for name, metrics in part.items()}


def _report_checkpoint(trainer: Trainer, history: list[Row], is_last: bool) -> None:
    with tempfile.TemporaryDirectory() as directory:
        checkpoint = None
        if dist.get_rank() == 0:
            trainer.save(Path(directory))
            outputs.write_json(Path(directory, "history.json"), history)
            for name, method in trainer.methods.items() if is_last else ():
                save_weights(method, Path(directory, "networks", f"{name}.safetensors"))
            checkpoint = ray.train.Checkpoint.from_directory(directory)
        ray.train.report({"step": trainer.step}, checkpoint)


def _format_progress(row: Row, steps: int, seconds_per_step: float) -> str:
    formats = {"loss": "loss {:.3f}", "validation_tpr": "validation TPR {:.1%}"}
    summary = ", ".join(
        template.format(row[name]) for name, template in formats.items() if name in row
    )
    minutes = (steps - row["step"]) * seconds_per_step / 60
    return f"Step {row['step']}/{steps}: {summary}; {minutes:.1f} min left"


def _print_on_rank_zero(message: str) -> None:
    if dist.get_rank() == 0:
        print(message)
