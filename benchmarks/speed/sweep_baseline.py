"""python sweep_baseline.py OUTPUT_FILE

Trains each DGR trial of the current workspace for all its steps, and writes their metrics as JSON.
"""

import json
import sys
from pathlib import Path

import torch

from veilmatch.training.trainer import Trainer
from veilmatch.training.validation import validate
from veilmatch_pipelines.params.schema import Params, load_params
from veilmatch_pipelines.stages.training_inputs import TrainingInputs
from veilmatch_pipelines.storage.base import get_storage
from veilmatch_pipelines.workspace import outputs


def run_trial(params: Params, inputs: TrainingInputs) -> dict[str, float]:
    device, image_count = torch.device("cpu"), params.train.validation_photos
    trainer = Trainer({"dgr": params.design}, inputs.create_context(params), device)
    for _ in range(params.train.steps):
        trainer.train_step()
    return validate(trainer.methods, inputs.validation, params.crop_spec, image_count, device)[
        "dgr"
    ]


def main(output_file: Path) -> None:
    params = load_params()
    inputs = TrainingInputs.from_params(params, get_storage(params))
    metrics = [
        run_trial(params.with_values(trial["values"] | {"train.steps": params.tune.steps}), inputs)
        for trial in json.loads(outputs.TRIALS.read_bytes())["dgr"]
    ]
    outputs.write_json(output_file, metrics)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
