"""Creates a workspace: a Git and DVC repository in which `dvc repro` runs."""

import shlex
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ruamel.yaml.comments import CommentedMap, CommentedSeq

import veilmatch
import veilmatch_pipelines
from veilmatch.artifacts.catalog import CATALOG, CatalogEntry
from veilmatch.data.layouts import LAYOUTS
from veilmatch.data.pair_bin import is_pair_bin
from veilmatch.data.settings import Source, requires_checksum
from veilmatch.errors import SettingsError, WeightsError
from veilmatch_pipelines.params.schema import DERIVED_FIELDS, PARAMS_FILE, Params
from veilmatch_pipelines.params.search_space import is_space
from veilmatch_pipelines.params.yaml_file import read_yaml, write_yaml
from veilmatch_pipelines.stages import require_pipeline
from veilmatch_pipelines.storage.fetch import get_local_path
from veilmatch_pipelines.workspace.presets import PIPELINE_TEMPLATE, PRESETS, TEMPLATE_DIRECTORY
from veilmatch_pipelines.workspace.upgrade import (
    PIPELINE_FILE,
    archive_current_model,
    renew_pipeline,
)

TEMPLATE_FILES = {
    str(PIPELINE_FILE): PIPELINE_TEMPLATE,
    ".dvc/plots/roc.json": TEMPLATE_DIRECTORY / "roc.json",
    ".dvc/plots/training.json": TEMPLATE_DIRECTORY / "training.json",
}
DVC_CONFIG_FILES = {
    ".dvc/config": "[core]\n    analytics = false\n    check_update = false\n",
    ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
    ".dvcignore": "__pycache__/\n",
}
GITIGNORE = "/.bin/\n/.cache/\n/components/\n/pipelines/\n/dvc_plots/\n/models/\n/outputs/\n"
# The irises of subjects 012 and 074 match those of the test subjects 176 and 134.
IITD_SPLITS = {"test_subjects": [91, 180], "exclude": ["012", "074"]}
BIN_LAYOUT = "insightface-bin"
BIN_NOTE = (
    "The test set names no identities, so images that no genuine pair connects count as impostors. "
    "Accuracy over the listed pairs is exact; the other metrics overstate false matches."
)


def init_workspace(
    directory: Path,
    preset: str | None = None,
    data: str | None = None,
    weights: str | None = None,
    test_data: str | None = None,
    accept_license: Callable[[CatalogEntry], bool] = lambda _: False,
) -> str:
    """Create a workspace in `directory`, or upgrade an existing one. Return a message to print.

    `data`, `weights` and `test_data` are paths or URLs that replace the preset's.
    `accept_license` decides on the catalog model that the preset uses. Raise
    SettingsError if an argument is invalid or `directory` holds other files.
    """
    require_pipeline()
    directory = directory.expanduser().absolute()
    if (directory / PARAMS_FILE).exists() and (directory / PIPELINE_FILE).exists():
        if preset or data or weights or test_data:
            raise SettingsError(
                f"{directory} is already a workspace. Edit {PARAMS_FILE}, or name a new directory."
            )
        return _upgrade_workspace(directory)
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise SettingsError(f"{directory} is not an empty directory. Name a new or empty one.")
    preset = preset or ("faces" if data else "quickstart")
    params = load_preset(preset)
    _set_inputs(params, preset, data, weights, test_data)
    steps = [f"Wrote the {preset} workspace. Next:", f"  cd {shlex.quote(str(directory))}"]
    if params["data"]["source"] is None:
        description = LAYOUTS[params["data"]["layout"]].description
        steps.append(f"  In {PARAMS_FILE}, set data.source to {description}")
    for key, source in (("data", params["data"]), ("data.test", params["data"]["test"])):
        if requires_checksum(source["source"] or "") and not source["sha256"]:
            steps.append(f"  In {PARAMS_FILE}, set {key}.sha256 to the download's SHA-256")
    entry = CATALOG.get(params["backbone"]["variant"])
    if entry and not params["backbone"]["weights"]:
        params["backbone"]["accept_license"] = accept_license(entry)
        if not (entry.is_cached or params["backbone"]["accept_license"]):
            steps.append(f"  {entry.license_notice}")
            steps.append(f"  To accept that, set backbone.accept_license to true in {PARAMS_FILE}")
    if preset == "iris" and not params["splits"]["test_subjects"]:
        steps.append(
            f"  To run the IITD benchmark, set in `splits` in {PARAMS_FILE}: {IITD_SPLITS}"
        )
    add_missing_keys(params)
    try:
        _write_workspace(directory, params)
    except OSError as error:
        raise SettingsError(
            f"{directory}: cannot write the workspace ({error.strerror})."
        ) from error
    return "\n".join([*steps, "  dvc repro"])


def load_preset(preset: str) -> Any:
    """Return the mapping of a preset's settings, with the quickstart's comments."""
    if preset not in PRESETS:
        raise SettingsError(
            f"There is no preset named {preset!r}; choose from {', '.join(PRESETS)}."
        )
    overrides = read_yaml(TEMPLATE_DIRECTORY / f"{preset}.yaml", keep_comments=True)
    if preset == "quickstart":
        return overrides
    params = load_preset(overrides.pop("extends", "quickstart"))
    _merge_overrides(params, overrides)
    return params


def add_missing_keys(section: Any, defaults: dict[str, Any] | None = None) -> int:
    """Write out each omitted setting's default, as `dvc exp run -S` rejects keys that are absent.

    `section` is the whole file's mapping unless `defaults` is given. Return the number added.
    """
    if defaults is None:
        defaults = Params().model_dump(mode="json", exclude=DERIVED_FIELDS)
        defaults["data"]["test"] = Source().model_dump(mode="json")
    added_count = 0
    for key, default in defaults.items():
        if key not in section or (key == "test" and section[key] is None):
            _set_key(section, key, default)
            added_count += 1
        elif default and isinstance(default, dict) and isinstance(section[key], dict):
            # An alias may share the mapping with a section that has other keys.
            if section[key].anchor.value or section[key].merge:
                section[key] = CommentedMap(section[key].items())
            added_count += add_missing_keys(section[key], default)
    return added_count


def link_code(directory: Path) -> None:
    """Make the workspace in `directory` run this installation, even if it is not activated."""
    link_packages(directory, replace=True)
    launcher = directory / ".bin" / "veilmatch"
    launcher.parent.mkdir(exist_ok=True)
    script = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m veilmatch_pipelines "$@"\n'
    launcher.write_text(script, encoding="utf-8")
    launcher.chmod(0o755)


def link_packages(directory: Path, *, replace: bool) -> None:
    """Symlink the installed packages at their paths in a clone, which dvc.yaml depends on."""
    for parent, package in (("components", veilmatch), ("pipelines", veilmatch_pipelines)):
        link, target = directory / parent / package.__name__, Path(package.__path__[0]).resolve()
        link.parent.mkdir(exist_ok=True)
        if link.is_symlink() and (replace or not link.exists()):
            link.unlink()
        if not link.exists():
            link.symlink_to(target)


def _upgrade_workspace(directory: Path) -> str:
    archive_current_model(directory)
    params = read_yaml(directory / PARAMS_FILE, keep_comments=True)
    link_code(directory)
    lines = [f"{directory} now runs this installation of veilmatch. Its settings are unchanged."]
    if backup := renew_pipeline(directory):
        lines.append(f"Replaced {PIPELINE_FILE}; the previous file is {backup.name}.")
    if isinstance(params, dict) and (added_count := add_missing_keys(params)):
        write_yaml(directory / PARAMS_FILE, params)
        lines.append(f"Added the default values of {added_count} omitted keys to {PARAMS_FILE}.")
    return "\n".join(lines)


def _merge_overrides(section: Any, overrides: Any) -> None:
    for key, value in overrides.items():
        if isinstance(value, dict) and section.get(key) and not is_space(value):
            _merge_overrides(section[key], value)
        else:
            _set_key(section, key, value)


def _set_key(section: Any, key: str, value: Any) -> None:
    if type(value) is list:
        (value := CommentedSeq(value)).fa.set_flow_style()
    if key in section:
        section[key] = value
    else:  # ruamel attaches the blank line that ends a section to its last key
        section.insert(max(0, len(section) - 1), key, value)


def _set_inputs(
    params: Any, preset: str, data: str | None, weights: str | None, test_data: str | None
) -> None:
    if data:
        _set_source(params["data"], data, "--data")
    root = data and get_local_path(data)
    if root and params["data"]["layout"] == "recordio" and LAYOUTS[BIN_LAYOUT].find_pairs(root):
        test_data = test_data or data
    if test_data:
        _set_test_source(params, test_data)
    if weights:
        is_used = {
            "backbone": params["train"]["enabled"] and params["backbone"]["pretrained"],
            "features": params["features"]["enabled"],
        }
        if not any(is_used.values()):
            raise SettingsError(f"The {preset} preset trains from scratch; omit --weights.")
        location = _resolve_location(weights, "--weights")
        for section in filter(is_used.get, is_used):
            params[section]["weights"] = location
        _match_network_to_weights(params, location)
    if preset == "iris" and root and _is_iitd(root):
        note = "Portions of the work tested on the IITD Iris Database version 1.0."
        _merge_overrides(params, {"splits": IITD_SPLITS, "report": {"note": note}})


def _set_test_source(params: Any, location: str) -> None:
    source, layout = params["data"]["test"], params["data"]["layout"]
    if layout == "recordio" or is_pair_bin(Path(location)):
        source.update(layout=BIN_LAYOUT, pairs=None, pairs_sha256=None)
        params["report"]["note"] = BIN_NOTE
    elif source["source"] is None:
        source["layout"] = layout
    _set_source(source, location, "--test-data")


def _match_network_to_weights(params: Any, location: str) -> None:
    from veilmatch_pipelines.workspace.weights_settings import infer_weights_settings  # PyTorch

    path, needs_pack = get_local_path(location), params["backbone"]["name"] == "onnx"
    if not (path or needs_pack):
        return
    try:
        _merge_overrides(params, infer_weights_settings(location, path))
    except WeightsError:
        if needs_pack or location.lower().endswith(".onnx"):
            raise  # any other backbone validates its own weights, in `download`


def _is_iitd(root: Path) -> bool:
    """Return whether `root` has the subjects of the IITD benchmark."""
    return all(any(root.glob(f"{subject}/01_[LR].*")) for subject in ("001", "091", "180"))


def _set_source(source: Any, location: str, option: str) -> None:
    if location == source["source"]:
        return
    source["source"] = _resolve_location(location, option)
    path = get_local_path(location)
    # The preset's checksums and pairs belong to the publisher's download.
    source["sha256"] = None
    if path and path.is_dir() and LAYOUTS[source["layout"]].find_pairs(path):
        source["pairs"] = source["pairs_sha256"] = None


def _resolve_location(location: str, option: str) -> str:
    if (path := get_local_path(location)) is None:
        return location
    if not path.exists():
        raise SettingsError(f"{option} {path}: there is no such file or directory.")
    return str(path.absolute())


def _write_workspace(directory: Path, params: Any) -> None:
    from dulwich import porcelain

    (directory / ".dvc" / "plots").mkdir(parents=True)
    for name, template in TEMPLATE_FILES.items():
        shutil.copyfile(template, directory / name)
    for name, text in (DVC_CONFIG_FILES | {".gitignore": GITIGNORE}).items():
        (directory / name).write_text(text, encoding="utf-8")
    write_yaml(directory / PARAMS_FILE, params)
    # `dvc exp run` needs a baseline commit.
    with porcelain.init(directory) as repository:
        porcelain.add(repository)
        author = b"veilmatch <>"
        porcelain.commit(
            repository, message=b"Start a workspace", author=author, committer=author, sign=False
        )
    link_code(directory)
