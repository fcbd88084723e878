"""What jobs record in `resources.storage`, for `pull` and `prune` to read."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from veilmatch.data.settings import Source
from veilmatch.io.files import compute_sha256
from veilmatch_pipelines.execution.run_name import compute_run_name
from veilmatch_pipelines.params.schema import Params
from veilmatch_pipelines.stages import STAGES
from veilmatch_pipelines.stages.check import fingerprint_input, list_dataset_files
from veilmatch_pipelines.storage.base import hash_values, map_concurrently
from veilmatch_pipelines.storage.fetch import get_local_path

PROGRESS_NAME = "progress.json"  # dvc.lock after the latest stage that any job finished
DATASETS_NAME = "datasets.json"  # the `Provenance.dataset` of each stage in that lock file
RESULTS_DIRECTORY = "results"  # one record for each settings hash and last stage


@dataclass(frozen=True)
class Provenance:
    """Fingerprints of what a job's result depends on, apart from the settings in its name."""

    code: str
    inputs: dict[str, str | None]  # by params.yaml key
    dataset: str  # the images, with the settings that select them

    @classmethod
    def compute(cls, params: Params) -> Self:
        inputs = fingerprint_inputs(params, portable=True)
        dataset = hash_values(
            {key: value for key, value in inputs.items() if key.startswith("data.")},
            params.model_dump(mode="json", include={"data", "splits"}),
        )
        return cls(compute_run_name("code", None, []), inputs, dataset)

    def to_result(self, lock_text: str) -> dict[str, Any]:
        return {"lock": lock_text, "code": self.code, "inputs": self.inputs}

    def list_changed_inputs(self, result: dict[str, Any]) -> list[str]:
        return [key for key, value in self.inputs.items() if result["inputs"].get(key) != value]


def fingerprint_inputs(params: Params, *, portable: bool) -> dict[str, str | None]:
    """Return the `check` stage's fingerprints, by params.yaml key.

    Those of local files are valid only on this machine; if `portable`, hash the contents instead.
    """
    sources = {"data.source": params.data, "data.test.source": params.data.test}
    fingerprints: dict[str, str | None] = {}
    for key, location in params.input_locations.items():
        if portable and (path := get_local_path(location)) and path.exists():
            fingerprints[key] = _hash_contents(path, sources.get(key))
        else:
            fingerprints[key] = fingerprint_input(key, location, sources.get(key))
    return fingerprints


def _hash_contents(root: Path, source: Source | None) -> str:
    paths = set(list_dataset_files(root, source)) if source else {root}
    names = {path: os.path.relpath(path, root) for path in paths if path.is_file()}
    return hash_values(
        sorted(zip(names.values(), map_concurrently(compute_sha256, names), strict=True))
    )


def parse_result(record: str | dict[str, Any]) -> dict[str, Any]:
    """Version 0.1 recorded only the lock file, so its code and inputs match no others."""
    return {"lock": record, "code": None, "inputs": {}} if isinstance(record, str) else record


def get_result_name(params: Params, last_stage: str) -> str:
    settings = params.model_dump(mode="json", exclude={"resources"})
    return f"{RESULTS_DIRECTORY}/{hash_values(settings)}-{last_stage}.json"


def get_stages_until(last_stage: str) -> tuple[str, ...]:
    return STAGES[: STAGES.index(last_stage) + 1]


def format_command(name: str, last_stage: str) -> str:
    return f"veilmatch {name}" + ("" if last_stage == STAGES[-1] else f" {last_stage}")
