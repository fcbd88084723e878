"""Fits the score normalizer and the condition classifier of trained networks.

Axes: B images, C channels, H and W the crop's size, K conditions, M cohort images, F features.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn import functional as F

from veilmatch.core.batch import ArrayBatch, BatchAccumulator, to_numpy
from veilmatch.core.crop import CropSpec
from veilmatch.core.template import Template
from veilmatch.data.selection import sample_images
from veilmatch.data.shards import CropStore
from veilmatch.device import get_batch_size, mixed_precision
from veilmatch.graph.dgr import Dgr
from veilmatch.io.progress import track_progress
from veilmatch.matching.embedding_distribution import EmbeddingDistribution
from veilmatch.matching.normalization import CONDITIONS, compute_top_statistics
from veilmatch.method import Method
from veilmatch.training.augment import add_occlusion
from veilmatch.training.model_specs import select_dgr_networks

# With fewer identities, per-image statistics are noisy, and biased if the image's identity is in
# the cohort. Only the prior is then stored.
MIN_COHORT_SIZE = 200


@dataclass(frozen=True, eq=False)
class ConditionFeatures(ArrayBatch):
    values_BF: Tensor


@torch.no_grad()
def fit_cohorts(
    methods: Mapping[str, Method[Any]], store: CropStore, crop_spec: CropSpec, device: torch.device
) -> None:
    """Fit each DGR network whose `matching.cohort` is not 0, on the training split `store`."""
    networks = [network.eval() for network in select_dgr_networks(methods.values())]
    for size in {network.design.matching.cohort for network in networks} - {0}:
        group = [network for network in networks if network.design.matching.cohort == size]
        _fit_normalizers(group, size, store, crop_spec, device)


def _fit_normalizers(
    networks: list[Dgr], size: int, store: CropStore, crop_spec: CropSpec, device: torch.device
) -> None:
    usable = np.flatnonzero(store.usable)
    identity_count = len(set(store.identities[usable]))
    stores_cohort = min(identity_count, size) >= MIN_COHORT_SIZE
    per_identity = 1 if stores_cohort else -(-size // identity_count)
    if not stores_cohort:  # all pairs are scored
        size = min(size, 2 * MIN_COHORT_SIZE)
    rows = sample_images(store.identities, usable, total=size, per_identity=per_identity)
    capacity = len(CONDITIONS) * len(rows)
    accumulators = [
        (BatchAccumulator[Template](capacity), BatchAccumulator[ConditionFeatures](capacity))
        for _ in networks
    ]
    starts = range(0, len(rows), get_batch_size(device))
    images_MHWC = torch.from_numpy(store.read(rows).pixels)
    jobs = [(condition, start) for condition in CONDITIONS for start in starts]
    with mixed_precision(device):
        for seed, (condition, start) in enumerate(track_progress(jobs, "Cohort")):
            pixels = images_MHWC[start : start + starts.step].to(device)
            if condition != "clean":
                pixels = add_occlusion(pixels, crop_spec, condition, seed)
            for network, (members, features) in zip(networks, accumulators, strict=True):
                templates, features_BF = network.encoder.extract_features(pixels)
                members.add(templates)
                features.add(ConditionFeatures(features_BF))
    is_impostor_MM = torch.from_numpy(store.identities[rows, None] != store.identities[rows])
    for network, (members, features) in zip(networks, accumulators, strict=True):
        templates = members.batch
        _fit_condition_classifier(network, features.batch.values_BF)
        cohort = network.cohort
        if stores_cohort:
            cohort.cohort_vectors = templates.global_vector
            cohort.cohort_nodes = templates.nodes
            cohort.cohort_visible = templates.visible
            cohort.prior_KK2 = network.normalizer.estimate_prior()
            synthetic = synthesize_cohort(templates)
            cohort.cohort_vectors, cohort.cohort_nodes, cohort.cohort_visible = synthetic
        else:
            shape = (len(CONDITIONS), len(rows)) * 2
            scores = network.scorer.matcher.compute_raw_scores(templates, templates)
            scores_KKMM = scores.view(shape).transpose(1, 2)
            cohort.prior_KK2 = compute_top_statistics(scores_KKMM[..., is_impostor_MM])


def synthesize_cohort(members: Template) -> tuple[Tensor, Tensor, Tensor]:
    """Return vectors, nodes and visibility that are drawn from each condition's distribution.

    The model then stores no subject's template.
    """
    parts = members.global_vector, members.nodes, members.visible
    values_KMF = torch.cat([part.flatten(1) for part in parts], 1).unflatten(
        0, (len(CONDITIONS), -1)
    )
    samples = [
        EmbeddingDistribution.fit(to_numpy(values_MF)).sample(len(values_MF), seed)
        for seed, values_MF in enumerate(values_KMF)
    ]
    columns = values_KMF.new_tensor(np.concatenate(samples)).split([p[0].numel() for p in parts], 1)
    vectors, nodes, visible = (c.reshape(p.shape) for c, p in zip(columns, parts, strict=True))
    return F.normalize(vectors, dim=-1), F.normalize(nodes, dim=-1), visible.clamp(0, 1)


def _fit_condition_classifier(network: Dgr, features_BF: Tensor) -> None:
    """Fit a linear classifier to `features_BF`, whose rows are grouped by condition."""
    labels_B = np.arange(len(CONDITIONS)).repeat(len(features_BF) // len(CONDITIONS))
    mean_F = features_BF.mean(0)
    std_F = features_BF.std(0)
    scale_F = (std_F + 0.1 * std_F.mean() + 1e-6) * len(mean_F) ** 0.5
    inputs_BF = ((features_BF - mean_F) / scale_F).cpu().numpy()
    classifier = LogisticRegression(alpha=0.03, max_iter=300).fit(inputs_BF, labels_B)
    weights_KF = torch.from_numpy(classifier.coef_).to(mean_F) / scale_F
    bias_K = torch.from_numpy(classifier.intercept_).to(mean_F) - weights_KF @ mean_F
    network.encoder.condition_weight_KF, network.encoder.condition_bias_K = weights_KF, bias_K
