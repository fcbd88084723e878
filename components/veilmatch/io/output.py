"""Writes a command's result atomically, and never over unrelated data."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from veilmatch.errors import OutputError
from veilmatch.io.files import write_atomically

type PathLike = str | os.PathLike[str]


@contextmanager
def open_output(
    file: PathLike,
    inputs: Iterable[object],
    is_earlier_result: Callable[[Path], bool],
    *,
    force: bool = False,
) -> Iterator[Path]:
    """Yield a temporary path to write, which then replaces `file`.

    An existing `file` must be empty or satisfy `is_earlier_result`, unless `force` is set. It may
    never be one of the paths in `inputs`. Raises OutputError otherwise, and if writing fails.
    """
    name = os.fsdecode(file)
    input_paths = [path for path in inputs if isinstance(path, str | os.PathLike)]

    def check_replaceable(target: Path) -> None:
        if not target.exists():
            return
        if not target.is_file():
            raise OutputError(f"{name} is a directory or a device. Name a file to write.")
        if any(Path(path).exists() and target.samefile(path) for path in input_paths):
            raise OutputError(f"{name} is one of the inputs. Name another file to write.")
        if not force and target.stat().st_size and not is_earlier_result(target):
            raise OutputError(
                f"{name} exists, and is not an earlier result of this command. Name another file, "
                "or pass --force (`force=True` in Python) to replace it."
            )

    try:
        check_replaceable(target := Path(file).expanduser().resolve())
        with write_atomically(target) as temporary_path:
            temporary_path.touch()  # an invalid name fails before any work
            yield temporary_path
            check_replaceable(target)  # it may have been created in the meantime
    except OSError as error:
        raise OutputError(
            f"{name} cannot be written ({error.strerror or error}). Check the directory, its "
            "permissions and the free space."
        ) from error
