"""Named plug-ins, built in or registered through entry points, that are imported on first use."""

from collections.abc import Iterator
from functools import cached_property
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import cast

from veilmatch.errors import SettingsError


class Registry[T]:
    """Maps names in `params.yaml` to `module:attribute` paths.

    Installed packages add names in `entry_point_group`. They cannot replace a built-in name.
    """

    def __init__(self, kind: str, entry_point_group: str | None = None, /, **paths: str) -> None:
        self.kind = kind
        self.entry_point_group = entry_point_group
        self.paths = paths

    def __iter__(self) -> Iterator[str]:
        return iter(self.paths | self._plugin_paths)

    def __getitem__(self, name: str) -> T:
        """Import the plug-in. Raises SettingsError if `name` is unknown."""
        return cast("T", resolve_name(self.get_path(name)))

    def get_path(self, name: str) -> str:
        """Return the plug-in's `module:attribute`. Raises SettingsError if `name` is unknown."""
        if path := self.paths.get(name) or self._plugin_paths.get(name):
            return path
        raise SettingsError(
            f"there is no {self.kind} named {name!r}; choose from {', '.join(self)}"
        )

    def validate(self, name: str) -> str:
        """A pydantic validator for a field that holds one of the names."""
        try:
            self.get_path(name)
        except SettingsError as error:
            raise ValueError(str(error)) from None
        return name

    @cached_property
    def _plugin_paths(self) -> dict[str, str]:
        group = self.entry_point_group
        return {each.name: each.value for each in entry_points(group=group)} if group else {}
