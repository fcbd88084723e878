"""Fits a scorer to one gallery and searches it, reading only the feature rows involved."""

import numpy as np
import torch
from numpy.typing import NDArray

from veilmatch.data.shards import FeatureStore
from veilmatch.device import get_default_device
from veilmatch.evaluation.open_set import GallerySplit, SearchResults, run_scorer
from veilmatch.openset.scorers import GalleryScorer


def search_gallery(
    scorer: GalleryScorer,
    features: FeatureStore,
    usable: NDArray[np.bool_],
    split: GallerySplit,
    seed: int,
) -> SearchResults:
    rows = np.concatenate([split.enrolled, split.probes])
    enrolled, probes = np.split(np.arange(len(rows)), [len(split.enrolled)])
    # Ray passes read-only arrays, for which PyTorch warns.
    subset = GallerySplit(enrolled, split.enrolled_labels.copy(), probes, split.probe_labels.copy())
    features_RD = torch.from_numpy(features[rows]).to(get_default_device())
    return run_scorer(scorer, features_RD, usable[rows], subset, seed)
