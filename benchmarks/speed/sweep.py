"""The quickstart's `tune` stage, against the same trials run sequentially without early stopping.

Both use every core, and run once.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measurement import VEILMATCH_COMMAND, measure_command
from benchmarks.speed.harness import BenchmarkContext, Ratio
from veilmatch_pipelines.execution.sweep import select_best_trial
from veilmatch_pipelines.params.schema import PARAMS_FILE, TuneSettings
from veilmatch_pipelines.workspace import outputs
from veilmatch_pipelines.workspace.creation import init_workspace, load_preset

TRIAL_COUNT = 16
METRIC = "validation_tpr"
BASELINE_SCRIPT = Path(__file__).with_name("sweep_baseline.py")


def run(context: BenchmarkContext) -> Iterator[Ratio]:
    workspace = context.temporary_directory / "workspace"
    baseline_file = context.temporary_directory / "baseline.json"
    init_workspace(workspace)
    params = load_preset("quickstart")
    step_count = max(3, context.scale_count(TuneSettings().steps))
    params["tune"] = {"trials": TRIAL_COUNT, "steps": step_count}
    params["siamese"]["z"] = 2
    params["resources"]["gpus"] = 0
    (workspace / PARAMS_FILE).write_text(json.dumps(params), encoding="utf-8")

    def time_command(*command: object) -> float:
        return measure_command(
            *command, directory=workspace, log_file=context.log_file, sample_usage=False
        )["seconds"]

    time_command(sys.executable, "-m", "dvc", "repro", "features", "train_visibility")
    ours = time_command(*VEILMATCH_COMMAND, "stage", "tune")
    theirs = time_command(sys.executable, "-P", BASELINE_SCRIPT, baseline_file)
    trials = json.loads((workspace / outputs.TRIALS).read_bytes())["dgr"]
    best_tpr = select_best_trial(trials, METRIC)["history"][-1][METRIC]
    baseline_tprs = [metrics[METRIC] for metrics in json.loads(baseline_file.read_bytes())]
    yield Ratio(
        work=f"A sweep of {TRIAL_COUNT} trials",
        ours=[ours],
        peer="no early stopping",
        theirs=[theirs],
        checks=f"validation TPR {best_tpr:.1%}; baseline {max(baseline_tprs):.1%} "
        f"(worst trial {min(baseline_tprs):.1%})",
    )
