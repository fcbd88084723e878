"""Caches a pretrained network's features of every crop, in parallel."""

from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from veilmatch.backbones.base import Backbone, build_backbone
from veilmatch.backbones.weights import load_weights
from veilmatch.core.config import Architecture
from veilmatch.core.crop import CropSpec
from veilmatch.data.shards import (
    CropStore,
    File,
    build_feature_table,
    list_shard_files,
    write_features,
)
from veilmatch.device import get_batch_size, get_default_device, mixed_precision, move_to_device
from veilmatch.io.progress import track_progress
from veilmatch_pipelines.execution.resources import Resources
from veilmatch_pipelines.execution.run_name import LIBRARY, compute_run_name
from veilmatch_pipelines.execution.shard_cache import ShardCache, ShardRequest
from veilmatch_pipelines.params.schema import Params
from veilmatch_pipelines.storage.base import get_storage, hash_values
from veilmatch_pipelines.workspace import outputs

CODE = (
    *(LIBRARY / package for package in ("backbones", "core", "data", "runtime")),
    Path(__file__),
)
LABEL_COLUMNS = ["key", "identity", "usable"]


def run(params: Params) -> None:
    for split in outputs.SPLITS:
        outputs.create_directory(outputs.FEATURES / split)
    if not params.features.enabled:
        return
    architecture, storage = params.features.architecture, get_storage(params)
    files = [file for split in outputs.SPLITS for file in list_shard_files(outputs.CROPS / split)]
    weights, *shared_files = storage.share_files([outputs.FEATURE_WEIGHTS, *files])
    settings = [architecture.model_dump(), repr(params.crop_spec)]
    features = ShardCache(
        storage, compute_run_name("features", settings, [outputs.FEATURE_WEIGHTS], CODE)
    )
    compute = partial(_compute_features, architecture, params.crop_spec, weights)
    shards = map(_build_request, track_progress(files, "Shards"), shared_files, strict=True)
    features.build_shards(shards, compute, write_features, Resources.from_params(params))
    print(f"Computed the features of {features.computed_row_count:,} new crops.")


def _build_request(crop_file: Path, shared_file: File) -> ShardRequest:
    table = pq.ParquetFile(crop_file).read([*LABEL_COLUMNS, "sha256"])
    return ShardRequest(
        outputs.FEATURES / crop_file.relative_to(outputs.CROPS),
        table.select(LABEL_COLUMNS),
        [hash_values(sha256) for sha256 in table["sha256"].to_pylist()],
        lambda rows: (shared_file, rows),
    )


def _compute_features(
    architecture: Architecture, crop_spec: CropSpec, weights: File, inputs: tuple[File, list[int]]
) -> pa.Table:
    network, device = _load_network(architecture, crop_spec, Path(weights)), get_default_device()
    store, requested_rows = CropStore([Path(inputs[0])]), np.array(inputs[1])
    features_RD = torch.zeros(len(store), network.vector_size)
    with torch.no_grad(), mixed_precision(device):
        for rows, batch in store.iter_batches(
            requested_rows[store.usable[requested_rows]], get_batch_size(device)
        ):
            pixels_BCHW = torch.from_numpy(batch.pixels).to(device).permute(0, 3, 1, 2).float()
            features_RD[rows] = network(pixels_BCHW).float().cpu()
    return build_feature_table(features_RD[inputs[1]].numpy())


@cache
def _load_network(architecture: Architecture, crop_spec: CropSpec, weights: Path) -> Backbone:
    network = build_backbone(architecture, crop_spec)
    load_weights(network, weights)
    return move_to_device(network, get_default_device()).eval()
