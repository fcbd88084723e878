"""Checks and times a workspace's recipe on a GPU, against the CPU."""

import torch

from veilmatch.device import resolve_device
from veilmatch.errors import VeilmatchError
from veilmatch.training.device_check import compare_with_cpu
from veilmatch_pipelines.cli.summary import format_table
from veilmatch_pipelines.params.schema import load_params
from veilmatch_pipelines.stages.training_inputs import TrainingInputs
from veilmatch_pipelines.storage.base import get_storage
from veilmatch_pipelines.workspace import outputs

HEADER = ["Work", "Unit", "CPU", "Device", "Ratio", "Difference", "Limit", "Agrees"]


def check_gpu(name: str) -> tuple[str, bool]:
    """Return the result table, and whether every difference is within its limit."""
    device, params = resolve_device(name), load_params().with_topologies()
    if not params.train.enabled:
        raise VeilmatchError("train.enabled is false, so this workspace has no network to check.")
    if not all(path.exists() for path in (outputs.FEATURES, outputs.VISIBILITY.parent)):
        raise VeilmatchError(
            "The check uses this workspace's images and weights. Run "
            "`dvc repro features train_visibility` first."
        )
    results = compare_with_cpu(
        params.design,
        TrainingInputs.from_params(params, get_storage(params)).create_context(params),
        device,
    )
    rows = [
        [
            each.operation,
            each.unit,
            f"{each.cpu_rate:,.0f}",
            f"{each.device_rate:,.0f}",
            f"{each.device_rate / each.cpu_rate:.1f}×",
            f"{each.difference:.1e}",
            f"{each.limit:.0e}",
            "yes" if each.is_within_limit else "NO",
        ]
        for each in results
    ]
    label = torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
    title = f"{label}, against {torch.get_num_threads()} CPU threads:"
    return f"{title}\n{format_table(HEADER, rows)}", all(each.is_within_limit for each in results)
