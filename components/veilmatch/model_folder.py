"""Opens a model directory of any released format, and its PyTorch network on demand."""

import logging
import os
import re
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Self

from veilmatch.artifacts.catalog import CATALOG, DEFAULT_MODEL
from veilmatch.artifacts.format1 import Format1Model
from veilmatch.artifacts.model_config import CONFIG, FORMAT_VERSION, get_detector_file_name
from veilmatch.artifacts.model_directory import ModelDirectory, read_config_fields
from veilmatch.artifacts.model_files import create_model_directory
from veilmatch.errors import ModelError, SettingsError
from veilmatch.io.output import PathLike
from veilmatch.preprocess import CROPPERS
from veilmatch.pretrained.download import download_model
from veilmatch.pretrained.versions import LATEST_VERSION, derive_version

if TYPE_CHECKING:
    from veilmatch.graph.dgr import Dgr
    from veilmatch.preprocess.crop import Cropper

WORKSPACE_MODEL = "outputs/model"
TORCH_EXTRA_MODULES = ("torch", "onnxscript", "filelock")
TORCH_EXTRA_ADVICE = 'Install veilmatch with the `torch` extra: `pip install ".[torch]"` in a clone'

log = logging.getLogger(__name__)


class Model(ModelDirectory):
    @classmethod
    def open(cls, folder: PathLike | None = None, *, accept_license: bool = False) -> Self:
        """Open a model directory or a catalog model; see `Recognizer.load`.

        A format-1 model is migrated once, into the user's cache directory. Raises ModelError if
        the model is missing, corrupt, in a later format, or needs a migration for which the
        `torch` extra is not installed.
        """
        directory = resolve_model_directory(folder, accept_license=accept_license)
        fields = read_config_fields(directory)
        if (modality := fields.get("modality")) and modality not in list(CROPPERS):
            raise ModelError(
                f"{directory} has the unknown modality {modality!r}. Upgrade veilmatch."
            )
        if fields["format_version"] == FORMAT_VERSION:
            return cls.read(directory)
        source = Format1Model.from_fields(directory, fields)
        if not (source.cache_directory / CONFIG).exists():
            _migrate_into_cache(source)
        return cls.read(directory, source.cache_directory)

    @cached_property
    def network(self) -> Dgr:
        """The PyTorch network, on the CPU. It needs the `torch` extra."""
        require_torch("The PyTorch network")
        from veilmatch.graph.loading import load_network

        return load_network(self)

    def load_cropper(self) -> Cropper:
        """Return the model's detector and aligner. Raises ModelError if they are unknown."""
        cropper, expected = CROPPERS[self.config.modality], self.config.preprocessing
        names = cropper.graph_names.get(expected.detector)
        if names is None or cropper.crop_specs.get(expected.aligner) != expected.crop:
            raise ModelError(
                f"{self.directory} needs the detector {expected.detector!r} and the aligner "
                f"{expected.aligner!r} at {expected.crop.width} × {expected.crop.height} pixels, "
                "which this veilmatch does not have. Upgrade veilmatch."
            )
        graphs = {name: self.verify_file(get_detector_file_name(name)) for name in names}
        return cropper(graphs, expected.detector, expected.aligner)

    def copy_to(self, output_directory: PathLike) -> None:
        """Write the model in the current format. Raises OutputError if the directory has files."""
        with create_model_directory(output_directory) as directory:
            self.write_copy(directory, {})


def resolve_model_directory(name: PathLike | None, *, accept_license: bool = False) -> Path:
    """Return the directory of a model's name or path, after downloading it if that is necessary."""
    if name is None:
        default = WORKSPACE_MODEL if Path(WORKSPACE_MODEL).exists() else DEFAULT_MODEL
        name = os.environ.get("VEILMATCH_MODEL") or default
    directory = Path(name).expanduser().absolute()
    match = re.fullmatch(r"(\w+)(?:@([0-9]{1,4}))?", str(name).lower())
    if (directory / CONFIG).exists() or not (match and (entry := CATALOG.get(match[1]))):
        return directory
    if not entry.is_cached:
        download_model(entry, accept_license)
    return derive_version(ModelDirectory.read(entry.directory), int(match[2] or LATEST_VERSION))


def has_torch_extra() -> bool:
    return all(map(find_spec, TORCH_EXTRA_MODULES))


def require_torch(feature: str) -> None:
    """Raise SettingsError, naming `feature`, unless the `torch` extra is installed."""
    if not has_torch_extra():
        raise SettingsError(f"{feature} needs PyTorch. {TORCH_EXTRA_ADVICE}.")


def _migrate_into_cache(source: Format1Model) -> None:
    if not has_torch_extra():
        raise ModelError(
            f"{source.directory} is in model format 1, which needs PyTorch once to be migrated. "
            f"{TORCH_EXTRA_ADVICE}. Or run `veilmatch migrate --model OLD -o NEW` where it is "
            "installed, and use NEW here. Galleries stay valid."
        )
    from filelock import FileLock

    from veilmatch.export.migration import migrate_model

    target = source.cache_directory
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # models hold templates
        with FileLock(target.with_suffix(".lock")):
            if not (target / CONFIG).exists():
                log.warning(
                    "Migrating %s to format 2 in %s. This happens once.", source.directory, target
                )
                migrate_model(source, target)
    except OSError as error:
        raise ModelError(
            f"{source.directory} is in model format 1, and its migrated copy cannot be written to "
            f"{target} ({error.strerror}). Set XDG_CACHE_HOME to a writable directory."
        ) from error
