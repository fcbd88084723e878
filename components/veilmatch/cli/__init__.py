"""The `veilmatch` command. Each subcommand imports its dependencies when it runs."""

from importlib.metadata import entry_points
from typing import Any

import click

from veilmatch.cli import catalog, galleries, gallery_upkeep, models
from veilmatch.cli.command import truncate_usage_errors

ENTRY_POINT_GROUP = "veilmatch.commands"
COMMANDS = (
    models.verify,
    galleries.enroll,
    galleries.identify,
    gallery_upkeep.list_subjects,
    gallery_upkeep.rename,
    gallery_upkeep.forget,
    gallery_upkeep.backup,
    models.explain,
    models.embed,
    models.evaluate,
    models.export,
    catalog.list_models,
    catalog.import_files,
    catalog.calibrate,
    catalog.migrate,
)


class PluginGroup(click.Group):
    """Loads more commands from entry points, unless a built-in command is invoked."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        self._load_plugins()
        return list(self.commands)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands:
            self._load_plugins()
        return super().get_command(ctx, cmd_name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with truncate_usage_errors():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with truncate_usage_errors():
            return super().invoke(ctx)

    def _load_plugins(self) -> None:
        for entry_point in entry_points(group=ENTRY_POINT_GROUP):
            for command in entry_point.load():
                self.commands.setdefault(command.name, command)


@click.group(
    "veilmatch",
    cls=PluginGroup,
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="veilmatch", message="%(package)s %(version)s")
def main() -> None:
    """Occlusion-robust face and iris recognition.

    \b
    Enroll subjects:  veilmatch enroll staff.gallery subjects/
    Identify a face:  veilmatch identify staff.gallery visitor.jpg
    Train a model:    veilmatch init study && cd study && dvc repro
    Tab completion:   eval "$(_VEILMATCH_COMPLETE=bash_source veilmatch)"
    """
