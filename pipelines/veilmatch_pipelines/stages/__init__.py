"""The stages of dvc.yaml. Each has a module of the same name with a function `run(params)`."""

import os
from importlib import import_module
from importlib.util import find_spec

from veilmatch.errors import VeilmatchError

STAGES = (
    "check",
    "download",
    "preprocess",
    "check_splits",
    "find_duplicates",
    "features",
    "train_visibility",
    "tune",
    "train_dgr",
    "train_siamese",
    "calibrate",
    "evaluate",
    "report",
)


def require_pipeline() -> None:
    """Raise VeilmatchError unless the `pipeline` extra is installed."""
    if missing := [name for name in ("ray", "dvc", "s3fs", "optuna") if not find_spec(name)]:
        raise VeilmatchError(
            f"This command needs the `pipeline` extra, and {', '.join(missing)} is not installed. "
            'Reinstall veilmatch with it: in a clone, `pip install ".[pipeline]"`.'
        )


def run_stage(name: str) -> None:
    """Run the stage `name` in the workspace that is the current directory."""
    # OpenMP reads this when PyTorch loads. Spin-waiting is many times slower on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    require_pipeline()
    from veilmatch_pipelines.execution.executor import get_executor
    from veilmatch_pipelines.params.schema import load_params
    from veilmatch_pipelines.workspace import outputs, upgrade

    upgrade.archive_current_model()  # before DVC deletes it to rerun `calibrate`
    upgrade.require_current_pipeline()
    params = load_params().with_topologies()
    # Git-ignored inputs exist only in the workspace, not in a temporary experiment's copy of it.
    params = params.with_values(
        {
            key: str(outputs.WORKSPACE / location)
            for key, location in params.input_locations.items()
            if not os.path.lexists(location) and os.path.lexists(outputs.WORKSPACE / location)
        }
    )
    get_executor().start(params.resources)
    import_module(f"{__name__}.{name}").run(params)
