"""The pipeline's commands, which the `veilmatch` command loads through an entry point."""

from veilmatch_pipelines.cli import commands

COMMANDS = (
    commands.init,
    commands.stage,
    commands.job,
    commands.pull,
    commands.prune,
    commands.summary,
    commands.check_gpu,
)
