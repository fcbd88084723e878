"""Commands that set up and run the training pipeline."""

from pathlib import Path

import click

from veilmatch.artifacts.catalog import CatalogEntry
from veilmatch.cli.command import Command
from veilmatch.cli.options import PATH, ask_for_consent
from veilmatch.cli.terminal import print_message, print_warning
from veilmatch_pipelines.stages import STAGES, require_pipeline, run_stage
from veilmatch_pipelines.workspace.presets import PRESETS


class StageCommand(Command):
    shows_traceback = True  # stages run researchers' own backbones and readers


@click.command(cls=Command, short_help="Create a workspace in which `dvc repro` trains a model.")
@click.argument("directory", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--preset",
    type=click.Choice(PRESETS),
    metavar="NAME",
    help=f"One of {', '.join(PRESETS)}.  [default: quickstart, or faces with --data]",
)
@click.option("--data", type=PATH, help="The images: a directory, an archive, a URL or s3://.")
@click.option(
    "--weights",
    type=PATH,
    metavar="FILE",
    help="The backbone's weights: an ONNX file or pack, or a checkpoint.",
)
@click.option("--test-data", type=PATH, help="A second dataset, for testing.")
@click.option("--accept-license", is_flag=True, help="Accept the pretrained model's license.")
def init(
    directory: Path,
    preset: str | None,
    data: str | None,
    weights: str | None,
    test_data: str | None,
    accept_license: bool,
) -> None:
    """Create a workspace in DIR, in which `dvc repro` trains and evaluates a model."""
    require_pipeline()
    from veilmatch_pipelines.workspace.creation import init_workspace

    def get_consent(entry: CatalogEntry) -> bool:
        return accept_license or (not entry.is_cached and ask_for_consent(entry.license_notice))

    _print_lines(init_workspace(directory, preset, data, weights, test_data, get_consent))


@click.command(cls=StageCommand, short_help="Run one stage of the pipeline, as `dvc repro` does.")
@click.argument("name", type=click.Choice(STAGES), metavar="NAME")
def stage(name: str) -> None:
    """Run one stage of the pipeline in this workspace, as `dvc repro` does."""
    run_stage(name)


stage.epilog = f"The stages are {', '.join(STAGES)}."


last_stage_argument = click.argument(
    "last_stage", type=click.Choice(STAGES), default=STAGES[-1], metavar="[STAGE]"
)


@click.command(cls=Command, short_help="Run the pipeline on a cluster, under `ray job submit`.")
@last_stage_argument
def job(last_stage: str) -> None:
    """Run this workspace's pipeline on a Ray cluster, up to STAGE if it is given.

    \b
    ray job submit --working-dir . -- veilmatch job

    Outputs are stored in resources.storage, so a later job skips the finished stages.
    """
    require_pipeline()
    from veilmatch_pipelines.cli.job import run_job

    run_job(last_stage)


@click.command(cls=Command, short_help="Download a job's results into this workspace.")
@last_stage_argument
@click.option("--all", "include_all", is_flag=True, help="Include crops, features and networks.")
@click.option("--allow-stale", is_flag=True, help="Accept a result of other inputs or code.")
def pull(last_stage: str, include_all: bool, allow_stale: bool) -> None:
    """Download the results of the job with this workspace's settings, inputs and code.

    Pass the same STAGE as to the job. The current model is kept in models/, and the current
    dvc.lock in a backup file.
    """
    require_pipeline()
    from veilmatch_pipelines.cli.pull import pull_results

    _print_lines(pull_results(last_stage, include_all=include_all, allow_stale=allow_stale))


@click.command(cls=Command, short_help="Delete cached data that the outputs no longer need.")
@click.option("--dry-run", is_flag=True, help="Print the summary, and delete nothing.")
def prune(dry_run: bool) -> None:
    """Delete the cached crops, features, downloads and checkpoints that no current output needs.

    This covers .cache/, DVC's cache (so the outputs of earlier commits and experiments) and
    resources.storage. To erase a subject, remove their images, run the pipeline, then prune.
    The exit code is 1 if removed images may remain, as when the outputs are out of date.
    """
    require_pipeline()
    from veilmatch_pipelines.cli.prune import prune_workspace

    text, warnings = prune_workspace(dry_run=dry_run)
    _print_lines(text)
    for warning in warnings:
        print_warning(warning)
    click.get_current_context().exit(1 if warnings else 0)


@click.command(cls=Command, short_help="Print this workspace's main metrics.")
def summary() -> None:
    """Print the main metrics of this workspace's last run, and the path of its report."""
    from veilmatch_pipelines.cli.summary import format_summary

    _print_lines(format_summary())


@click.command("check-gpu", cls=Command, short_help="Check and time a GPU against the CPU.")
@click.option("--device", metavar="NAME", default="cuda", show_default=True, help="As in cuda:1.")
def check_gpu(device: str) -> None:
    """Check and time this workspace's training step, templates and matching on a GPU.

    The exit code is 1 if its results differ from the CPU's.
    """
    from veilmatch_pipelines.cli import gpu_check

    text, results_match = gpu_check.check_gpu(device)
    _print_lines(text)
    click.get_current_context().exit(0 if results_match else 1)


def _print_lines(text: str) -> None:
    for line in text.rstrip("\n").split("\n"):
        print_message(line)
