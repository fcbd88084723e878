"""A resumable Ray Tune search, with Optuna's TPE sampler and ASHA early stopping."""

import json
import math
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

import optuna
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import BasicVariantGenerator, ConcurrencyLimiter
from ray.tune.search.optuna import OptunaSearch

from veilmatch.errors import VeilmatchError
from veilmatch_pipelines.execution.failures import find_permanent_error, unwrap_ray_errors
from veilmatch_pipelines.execution.resources import Resources
from veilmatch_pipelines.execution.trial_failures import (
    TrialMonitor,
    add_gpu_check,
    skip_futile_restarts,
)
from veilmatch_pipelines.params.schema import Params
from veilmatch_pipelines.params.search_space import Space
from veilmatch_pipelines.storage.base import get_storage

RUNG_COUNT = 3  # a trial reports at each rung, where ASHA may stop it
TIME_ATTRIBUTE = "rung_time"  # ASHA expects rung times to grow by the reduction factor
MAX_TRIAL_RESTARTS = 2

type Trial = dict[str, Any]


def run_sweep(
    name: str,
    trainable: Callable[[dict[str, Any]], None],
    spaces: Mapping[str, Space],
    metric: str,
    reduction_factor: int,
    params: Params,
) -> list[Trial]:
    """Maximize `metric` over `spaces`. One trial in `reduction_factor` passes each rung.

    Return each trial's `values`, `history` and `stopped_early`, in order of completion. Raise
    VeilmatchError if the search is interrupted, or the first trial's error if all trials fail.
    """
    settings, storage = params.tune, get_storage(params).get_ray_storage_options("tune")
    path, filesystem = f"{storage['storage_path']}/{name}", storage["storage_filesystem"]
    bundle = Resources.from_params(params).get_bundle(settings.parallel_trials)
    trainable = tune.with_resources(add_gpu_check(trainable), bundle)
    # By default, Optuna's trials are pending one at a time, so an autoscaler adds nodes in series.
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(settings.parallel_trials)
    grid_size = math.prod(len(space.choice or ()) or math.inf for space in spaces.values())
    is_grid = grid_size <= settings.trials  # TPE would sample duplicates
    if tune.Tuner.can_restore(path, filesystem):
        print(f"Resuming the search {name}.")
        tuner = tune.Tuner.restore(
            path, trainable, restart_errored=True, storage_filesystem=filesystem
        )
    else:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=max(2, settings.trials // 3), seed=params.seed
        )
        searcher = (
            BasicVariantGenerator(max_concurrent=settings.parallel_trials)
            if is_grid
            else ConcurrencyLimiter(OptunaSearch(sampler=sampler), settings.parallel_trials)
        )
        tuner = tune.Tuner(
            trainable,
            param_space={key: _build_domain(space, is_grid) for key, space in spaces.items()},
            tune_config=tune.TuneConfig(
                metric=metric,
                mode="max",
                num_samples=1 if is_grid else settings.trials,
                search_alg=searcher,
                scheduler=ASHAScheduler(
                    TIME_ATTRIBUTE,
                    max_t=reduction_factor ** (RUNG_COUNT - 1),
                    reduction_factor=reduction_factor,
                ),
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=name,
                **storage,
                verbose=0,
                callbacks=[TrialMonitor()],
                failure_config=tune.FailureConfig(MAX_TRIAL_RESTARTS),
            ),
        )
    # Tune ends the whole search if Ray's memory monitor kills a trial.
    with skip_futile_restarts(), unwrap_ray_errors():
        results = tuner.fit()
    finished = [result for result in results if not result.error and result.metrics.get("done")]
    # After SIGINT, Tune returns partial results.
    if len(finished) + results.num_errors < min(grid_size, settings.trials):
        raise VeilmatchError("The search was interrupted. Run it again to resume it.")
    if not finished:
        with unwrap_ray_errors():
            raise results.errors[0]
    if results.errors:
        print(f"{results.num_errors} of {len(results)} trials failed, and are excluded.")
        causes = filter(None, map(find_permanent_error, results.errors))
        for message in dict.fromkeys(map(str, causes)):
            print(message)
    finished.sort(key=lambda result: result.metrics["finished_at"])
    return [_summarize_trial(result) for result in finished]


def report_history(history: list[dict[str, float]], reduction_factor: int) -> None:
    """Report a rung with the trial's history: Tune's log of a restarted trial mixes attempts."""
    fields = {
        "history": json.dumps(history),
        "finished_at": time.time(),
        TIME_ATTRIBUTE: reduction_factor ** (len(history) - 1),
    }
    tune.report(history[-1] | fields)


def select_best_trial(trials: list[Trial], metric: str) -> Trial:
    """Return the first trial with the highest `metric` among those that reached the last rung."""
    return max(trials, key=lambda trial: (len(trial["history"]), trial["history"][-1][metric]))


def _build_domain(space: Space, is_grid: bool) -> Any:
    if space.choice:
        return (tune.grid_search if is_grid else tune.choice)(list(space.choice))
    return (
        tune.uniform(*space.uniform) if space.uniform else tune.loguniform(*space.loguniform or ())
    )


def _summarize_trial(result: Any) -> Trial:
    history = json.loads(result.metrics["history"])
    return {"values": result.config, "history": history, "stopped_early": len(history) < RUNG_COUNT}
