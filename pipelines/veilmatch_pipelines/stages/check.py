"""Validates the settings and fingerprints the inputs. Runs on every `dvc repro`, so it is quick."""

import hashlib
import os
import platform
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG

from veilmatch.data.layouts import LAYOUTS
from veilmatch.data.layouts.base import Dataset
from veilmatch.data.settings import Source
from veilmatch.errors import DataError, SettingsError
from veilmatch_pipelines.execution.executor import get_executor
from veilmatch_pipelines.execution.resources import Resources
from veilmatch_pipelines.params.schema import PARAMS_FILE, Params
from veilmatch_pipelines.storage.base import hash_values
from veilmatch_pipelines.storage.fetch import get_local_path
from veilmatch_pipelines.workspace import outputs
from veilmatch_pipelines.workspace.creation import link_packages


def run(params: Params) -> None:
    link_packages(Path(), replace=False)  # Git ignores the links, so a temporary copy lacks them
    _validate_resources(params)
    sources = {"data.source": params.data, "data.test.source": params.data.test}
    fingerprints = {
        key: fingerprint_input(key, location, sources.get(key))
        for key, location in params.input_locations.items()
    }
    outputs.write_json(outputs.FINGERPRINTS, fingerprints)


def _validate_resources(params: Params) -> None:
    """Counting this machine's devices imports PyTorch and Ray, so do it only for a new request."""
    requested = params.resources
    is_explicit = requested.workers or requested.gpus or params.tune.parallel_trials > 1
    settings = params.model_dump_json(include={"resources", "tune", "train", "spaces"})
    key = hash_values(settings, platform.node(), os.environ.get("CUDA_VISIBLE_DEVICES"))
    stamp_file = outputs.CACHE / "validated" / key
    if not get_executor().has_known_nodes(requested):
        return  # the first stage that needs a worker starts one, and validates the request
    if not get_executor().is_worker or (is_explicit and not stamp_file.exists()):
        Resources.from_params(params)
        outputs.write_json(stamp_file, True)


def fingerprint_input(key: str, location: str, source: Source | None) -> str | None:
    """Return a hash that changes with the input, or None for a download that a checksum pins."""
    if location.lower().startswith("s3://"):
        from veilmatch_pipelines.storage.s3_source import Location  # slow to import

        return Location(location).compute_fingerprint()
    if (path := get_local_path(location)) is None:
        return None
    if not path.exists():
        raise SettingsError(
            f"{PARAMS_FILE}: {key} is {path}, and there is no such file or directory."
        )
    if Path.cwd().is_relative_to(path.resolve()):
        raise SettingsError(
            f"{PARAMS_FILE}: {key} is {path}, which contains this workspace. Move one of them."
        )
    if source:
        return _hash_file_metadata(list_dataset_files(path, source))
    return _hash_file_metadata([path, *sorted(path.glob("*")), *sorted(path.glob("*/*"))])  # a pack


def list_dataset_files(root: Path, source: Source) -> Iterator[Path]:
    """Yield the files that the layout's reader opens or lists, wherever they are."""
    layout, dataset = LAYOUTS[source.layout], Dataset(root, source.variant)
    yield from filter(None, [root, layout.find_pairs(root)])
    if root.is_file() and root.suffix.lower() not in layout.suffixes:
        return  # an archive
    with suppress(DataError):  # `download` reports an invalid dataset
        yield from dataset.discovered.files
        yield from dataset.discovered.skipped  # includes manifests and indexes
        for entry in layout.read(dataset):
            yield entry.path
            if entry.offset is not None:  # all entries are records of this RecordIO file
                yield entry.path.with_suffix(".idx")
                return


def _hash_file_metadata(paths: Iterable[Path]) -> str:
    """A false positive reruns only `download`, whose manifest holds checksums of the contents."""
    digest = hashlib.sha256()
    for path in paths:
        metadata = None
        with suppress(OSError):
            if S_ISREG((stat := path.stat()).st_mode):
                metadata = (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
        digest.update(ascii((str(path), metadata)).encode())
    return digest.hexdigest()
