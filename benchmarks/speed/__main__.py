"""python -m benchmarks.speed --data DIR --face-model DIR --iris-model DIR [ROW...]"""

import json
import os
import platform
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from benchmarks.measurement import THREAD_LIMIT_VARIABLES

# Each is a module of this package whose `run(context)` yields rows of a table.
ROWS = (
    *("embed", "embed_large", "identify", "cold_start", "matching", "search", "iris"),
    *("loader", "structure", "preset_steps", "training", "ddp"),
    *("siamese", "sweep", "quickstart", "commands"),
)

DIRECTORY = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.argument("rows", type=click.Choice(ROWS), nargs=-1)
@click.option("--data", type=DIRECTORY, help="The directory that contains lfw/ and iitd/.")
@click.option("--face-model", type=DIRECTORY, help="A model directory of the facenet preset.")
@click.option("--iris-model", type=DIRECTORY, help="A model directory of the iris preset.")
@click.option("--facenet-weights", type=FILE, help="FaceNet weights for facenet-pytorch.")
@click.option("--threads", type=click.IntRange(1), default=1, help="For each implementation.")
@click.option("--rounds", type=click.IntRange(1), default=5, help="The number of timed rounds.")
@click.option(
    "--scale",
    type=click.FloatRange(0, min_open=True),
    default=1.0,
    help="Multiplies the numbers of images, templates and training steps.",
)
@click.option(
    "--clock",
    type=click.Choice(["wall", "cpu"]),
    default="wall",
    help="CPU time is more stable on a busy machine, but shows no speedup from threads.",
)
@click.option("--device", default="cpu", help="The PyTorch device of preset_steps.")
@click.option("--exact", is_flag=True, help="Run FaceNet inference in float32.")
@click.option("--json", "json_file", type=Path, help="Also write each round's times to this file.")
def main(rows: tuple[str, ...], json_file: Path | None, **options: Any) -> None:
    """Time veilmatch and its baselines in alternating rounds. Runs all ROWS by default."""
    # Each library reads its limit on import, here and in child processes.
    os.environ.update(dict.fromkeys(THREAD_LIMIT_VARIABLES, str(options["threads"])))
    from benchmarks.speed.harness import BenchmarkContext, MissingInputError

    click.echo(f"{_describe_cpu()}; {options['threads']} thread(s); {options['clock']} time")
    records, skip_messages, header = [], [], None
    for row in rows or ROWS:
        with TemporaryDirectory(prefix="veilmatch-bench-") as directory:
            context = BenchmarkContext(temporary_directory=Path(directory), **options)
            try:
                for result in import_module(f"benchmarks.speed.{row}").run(context):
                    if result.header != header:
                        header = result.header
                        click.echo(f"\n{header}")
                    click.echo(result.format_row())
                    records.append(vars(result) | {"row": row})
            except MissingInputError as error:
                skip_messages.append(f"Skipped {row}: {error}")
    if json_file:
        json_file.write_text(json.dumps(records, indent=2) + "\n", encoding="utf-8")
    if skip_messages:
        raise click.ClickException("\n".join(skip_messages))


def _describe_cpu() -> str:
    import torch

    name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return f"{name} ({torch.backends.cpu.get_cpu_capability()})"


if __name__ == "__main__":
    main()
