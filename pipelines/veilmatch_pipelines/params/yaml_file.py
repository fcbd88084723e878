"""Reads and writes `params.yaml` as plain data, preserving its comments."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, SequenceNode
from ruamel.yaml.error import YAMLError

from veilmatch.errors import SettingsError
from veilmatch.io.files import write_atomically

MAX_NODE_COUNT = 100_000  # after aliases are expanded
MAX_DEPTH = 32


def read_yaml(file: Path, *, keep_comments: bool = False) -> Any:
    """Parse `file`. Raise SettingsError if it is missing or invalid, or expands without bound."""
    yaml_type = "rt" if keep_comments else "safe"
    try:
        text = file.read_text(encoding="utf-8-sig").expandtabs(2)
        _require_bounded(YAML(typ="safe", pure=True).compose(text), file)
        return YAML(typ=yaml_type).load(text)
    except FileNotFoundError:
        raise SettingsError(
            f"There is no {file} in {Path.cwd()}. Run this in a workspace; "
            "`veilmatch init` creates one."
        ) from None
    except UnicodeDecodeError:
        raise SettingsError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, YAMLError, ValueError, RecursionError) as error:
        raise SettingsError(f"{file} cannot be read as YAML: {error}") from None


def write_yaml(file: Path, value: Any) -> None:
    yaml = YAML()
    yaml.width = 4096
    yaml.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    with write_atomically(file.resolve()) as temporary_path:
        yaml.dump(value, temporary_path)


def _require_bounded(root: Any, file: Path) -> None:
    """Traverse the node graph, in which an alias is a second reference to its anchor's node."""
    stack = [(root, 0)]
    for _ in range(MAX_NODE_COUNT):
        if not stack:
            return
        node, depth = stack.pop()
        if depth > MAX_DEPTH:
            raise SettingsError(
                f"{file}, line {node.start_mark.line + 1}: values are nested more than {MAX_DEPTH} "
                "levels deep, as when an alias is inside its own anchor. Write the values out."
            )
        if isinstance(node, MappingNode):
            stack += [(child, depth + 1) for pair in node.value for child in pair]
        elif isinstance(node, SequenceNode):
            stack += [(child, depth + 1) for child in node.value]
        if len(stack) > MAX_NODE_COUNT:
            break
    raise SettingsError(
        f"{file} has more than {MAX_NODE_COUNT:,} values once its aliases are expanded. "
        "Remove aliases of values that contain aliases."
    )
