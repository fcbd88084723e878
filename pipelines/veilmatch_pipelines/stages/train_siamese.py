"""Fits the Siamese network, and the open-set baselines, to each random gallery, in parallel."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from veilmatch.data.shards import CropStore, FeatureStore
from veilmatch.evaluation.open_set import GallerySplit, SearchResults, sample_galleries
from veilmatch.io.progress import track_progress
from veilmatch.openset.scorers import GALLERY_SCORERS, GalleryScorer
from veilmatch.openset.siamese import Siamese
from veilmatch_pipelines.execution.parallel import run_jobs
from veilmatch_pipelines.execution.resources import Resources
from veilmatch_pipelines.params.schema import Params
from veilmatch_pipelines.stages.gallery_search import search_gallery
from veilmatch_pipelines.storage.base import get_storage
from veilmatch_pipelines.workspace import outputs

MAX_THREADED_FITS = 64  # up to this many run on threads, which is faster than starting Ray


def run(params: Params) -> None:
    outputs.create_directory(outputs.SIAMESE_SCORES)
    if not params.features.enabled:
        return
    store = CropStore.open(outputs.CROPS / "test")
    galleries = sample_galleries(store.identities, store.usable, params.open_set, params.seed)
    features = FeatureStore.open(outputs.FEATURES / "test").relocate(
        get_storage(params).share_files
    )
    labels, jobs = [], []
    for method, scorer in _list_scorers(params.with_tuned_values(outputs.BEST_SIAMESE)).items():
        for gallery, splits in galleries.items():
            for repeat, split in enumerate([] if isinstance(splits, str) else splits):
                labels.append({"method": method, "gallery": gallery, "repeat": repeat})
                jobs.append((scorer, features, store.usable, split, params.seed + repeat))
    if not jobs:
        return
    results = run_jobs(
        _run_search,
        track_progress(jobs, "Galleries"),
        Resources.from_params(params),
        MAX_THREADED_FITS,
    )
    rows = [label | vars(result) for label, result in zip(labels, results, strict=True)]
    pq.write_table(pa.Table.from_pylist(rows), outputs.SIAMESE_SCORES / "scores.parquet")


def _list_scorers(params: Params) -> dict[str, Callable[[], GalleryScorer]]:
    overrides: dict[str, dict[str, object]] = {"siamese": {}}
    overrides |= {
        f"siamese_{pairing}": {"pairing": pairing}
        for pairing in params.open_set.pairings
        if pairing != params.siamese.pairing
    }
    overrides |= {f"siamese_z{z}": {"z": z} for z in params.open_set.z_study}
    scorers: dict[str, Callable[[], GalleryScorer]] = {
        name: partial(Siamese, params.siamese.model_copy(update=override))
        for name, override in overrides.items()
    }
    return scorers | {name: GALLERY_SCORERS[name] for name in params.open_set.baselines}


def _run_search(
    create_scorer: Callable[[], GalleryScorer],
    features: FeatureStore,
    usable: NDArray[np.bool_],
    split: GallerySplit,
    seed: int,
) -> SearchResults:
    return search_gallery(create_scorer(), features, usable, split, seed)
