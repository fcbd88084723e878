import sys

import pytest

from veilmatch.backbones import BACKBONES
from veilmatch.baselines import BASELINES
from veilmatch.data.layouts import LAYOUTS
from veilmatch.errors import MAX_MESSAGE_LENGTH, SettingsError

MODULE_NAME = "veilmatch_test_plugin"
REGISTRIES = {
    "veilmatch.backbones": BACKBONES,
    "veilmatch.baselines": BASELINES,
    "veilmatch.layouts": LAYOUTS,
}


@pytest.fixture(params=REGISTRIES)
def registry(request, tmp_path, monkeypatch):
    """A registry, with a distribution on `sys.path` that adds a name and redefines a built-in."""
    group, registry = request.param, REGISTRIES[request.param]
    (tmp_path / f"{MODULE_NAME}.py").write_text("class Plugin: ...")
    (metadata := tmp_path / f"{MODULE_NAME}-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {MODULE_NAME}\nVersion: 1.0")
    entries = [f"{name} = {MODULE_NAME}:Plugin" for name in ("custom", next(iter(registry.paths)))]
    (metadata / "entry_points.txt").write_text("\n".join([f"[{group}]", *entries]))
    monkeypatch.syspath_prepend(tmp_path)
    vars(registry).pop("_plugin_paths", None)
    yield registry
    vars(registry).pop("_plugin_paths", None)
    sys.modules.pop(MODULE_NAME, None)


def test_plugin_is_listed_and_imported_on_first_use(registry):
    assert list(registry) == [*registry.paths, "custom"]
    assert registry.validate("custom") == "custom"
    assert MODULE_NAME not in sys.modules
    assert registry["custom"] is sys.modules[MODULE_NAME].Plugin


def test_plugin_cannot_replace_a_built_in_name(registry):
    assert registry.get_path(next(iter(registry))).startswith("veilmatch.")


def test_unknown_name_error_lists_built_ins_and_plugins(registry):
    expected = f"no {registry.kind} named 'absent'; choose from {next(iter(registry))}, .*, custom"
    with pytest.raises(SettingsError, match=expected):
        registry["absent"]
    with pytest.raises(ValueError, match=expected):
        registry.validate("absent")
    with pytest.raises(ValueError, match="choose from") as raised:
        registry.validate("x" * 100_000)
    assert len(str(raised.value)) <= MAX_MESSAGE_LENGTH
