"""Fetches the dataset, builds its manifest, and fetches pretrained weights."""

import shutil
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from veilmatch.artifacts.catalog import CATALOG, DEFAULT_MODEL
from veilmatch.backbones.settings import NetworkSource
from veilmatch.data.manifest import LocalDataset, build_manifest
from veilmatch.data.settings import Source
from veilmatch.errors import WeightsError
from veilmatch.pretrained.download import download_model
from veilmatch_pipelines.execution.checksums import add_remote_checksums
from veilmatch_pipelines.params.schema import Params, PreprocessSettings
from veilmatch_pipelines.stages.check_splits import require_split_sizes
from veilmatch_pipelines.storage.fetch import fetch_file, get_local_path
from veilmatch_pipelines.storage.remote_images import RemoteSources
from veilmatch_pipelines.workspace import outputs

if TYPE_CHECKING:
    from veilmatch.pretrained.pack import Pack


def run(params: Params) -> None:
    fetch_data(params)
    fetch_weights(params)


def fetch_data(params: Params) -> None:
    """Write the manifest. Raise DataError if the dataset is invalid or a split is too small."""
    data = params.data
    outputs.create_directory(outputs.RAW)
    remote_sources = RemoteSources((data, data.test), outputs.RAW)

    def fetch_dataset(source: Source) -> LocalDataset:
        dataset = remote_sources.fetch(source, outputs.DOWNLOADS)
        if source not in remote_sources:
            return dataset
        return dataset._replace(add_checksums=partial(add_remote_checksums, remote_sources, params))

    dataset, test_dataset = fetch_dataset(data), fetch_dataset(data.test) if data.test else None
    manifest = build_manifest(data, params.splits, dataset, test_dataset)
    problems = manifest.photos["problem"]
    images = manifest.photos.append_column("usable", problems.is_null())
    require_split_sizes(images, params, f"first: {next(iter(problems.drop_null()), None)}")
    manifest.write(outputs.MANIFEST)
    counts = ", ".join(
        f"{size['photos']:,} {split}" for split, size in manifest.count_by_split().items()
    )
    print(f"Images: {counts}. Files skipped: {manifest.skipped:,}.")


def fetch_weights(params: Params) -> None:
    """Write the pretrained weights that are used. Raise WeightsError if they do not fit."""
    is_pretrained = params.train.enabled and params.backbone.pretrained
    for section, is_used, write_weights, target in (
        ("backbone", is_pretrained, _convert_weights, outputs.BACKBONE_WEIGHTS),
        ("features", params.features.enabled, _convert_weights, outputs.FEATURE_WEIGHTS),
        (
            "preprocess",
            params.preprocess.detector == "scrfd",
            _copy_detector,
            outputs.DETECTOR_WEIGHTS,
        ),
    ):
        outputs.create_directory(target.parent)
        if is_used:
            try:
                write_weights(section, params, target)
            except WeightsError as error:
                raise WeightsError(f"{section}.weights: {error}") from None


def _convert_weights(section: str, params: Params, target: Path) -> None:
    """Load a checkpoint into the network, which validates it, and save it as safetensors."""
    from veilmatch.backbones.base import build_backbone  # imports PyTorch
    from veilmatch.backbones.weights import save_weights

    source: NetworkSource = getattr(params, section)
    file, architecture = _fetch_weights_file(source), source.architecture
    with ExitStack() as stack:
        if source.name == "onnx":
            from veilmatch.backbones.onnx_network import read_topology

            pack = stack.enter_context(_open_pack(file, source.variant, params))
            topology = read_topology(file := pack.require_recognizer())
            outputs.TOPOLOGIES[section].write_text(topology, encoding="utf-8")
            architecture = architecture.model_copy(update={"topology": topology})
        network = build_backbone(architecture, params.crop_spec)
        network.load_pretrained(file)
    save_weights(network, target)


def _copy_detector(section: str, params: Params, target: Path) -> None:
    name = params.backbone.variant if params.backbone.variant in CATALOG else None
    with _open_pack(_fetch_weights_file(getattr(params, section)), name, params) as pack:
        shutil.copyfile(pack.require_detector(), target)


def _fetch_weights_file(source: NetworkSource | PreprocessSettings) -> Path | None:
    if not (location := source.weights):
        return None
    file = get_local_path(location)
    if file is None or source.weights_sha256:
        return fetch_file(location, source.weights_sha256, outputs.DOWNLOADS)
    return file


def _open_pack(file: Path | None, name: str | None, params: Params) -> AbstractContextManager[Pack]:
    """Open `file`, or without one, the catalog model `name`."""
    from veilmatch.pretrained.pack import open_pack  # imports onnx and onnxruntime

    if file:
        return open_pack(file)
    if not (entry := CATALOG.get(name or DEFAULT_MODEL)):
        raise WeightsError(f"name a file, or set variant to one of {', '.join(CATALOG)}.")
    if not entry.is_cached:
        if not params.backbone.accept_license:
            raise WeightsError(
                f"{entry.license_notice} To accept and download it, set backbone.accept_license to "
                "true in params.yaml. Offline, run `veilmatch import-model` on its pack."
            )
        download_model(entry, accept_license=True)
    return open_pack(entry.directory)
