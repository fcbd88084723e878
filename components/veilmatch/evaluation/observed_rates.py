"""Observed FMR and FPIR at the model's thresholds, with and without a mask."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from veilmatch.core.crop import CropSpec
from veilmatch.core.protocols import ScoringEncoder, Threshold
from veilmatch.data.selection import RowIndices, group_rows_by_identity, sample_images
from veilmatch.data.shards import CropStore
from veilmatch.errors import UnsupportedRate
from veilmatch.evaluation.occlusion import CLEAN, Occlusion
from veilmatch.evaluation.roc import describe_unmeasurable_rate, format_rate_key, is_rate_measurable
from veilmatch.evaluation.scoring import ROW_BLOCK_SIZE, Scores, encode_crops
from veilmatch.evaluation.settings import EvaluateSettings
from veilmatch.evaluation.verification import get_pair_thresholds
from veilmatch.matching.thresholds import ThresholdTable

MASK = Occlusion("respirator", 0.52)
CONDITIONS = {"clean": (CLEAN, CLEAN), "masked_strangers": (CLEAN, MASK), "same_mask": (MASK, MASK)}
"""The occlusions of the reference and of the probe, by key in the metrics."""

MAX_IMAGES_PER_IDENTITY = 4
MIN_SINGLE_REFERENCE_SIZE = 100  # a gallery with this many subjects has one reference for each


def sample_rate_rows(store: CropStore, settings: EvaluateSettings) -> RowIndices:
    return sample_images(
        store.identities,
        np.arange(len(store)),
        total=settings.max_photos,
        per_identity=MAX_IMAGES_PER_IDENTITY,
        seed=settings.seed,
    )


def measure_observed_rates(
    encoder: ScoringEncoder,
    calibration: ThresholdTable,
    store: CropStore,
    rows: RowIndices,
    settings: EvaluateSettings,
    crop_spec: CropSpec,
) -> dict[str, Any]:
    """Return each condition's failure rate, and its target and observed FMR and FPIR."""
    encoded = {
        occlusion: encode_crops({"dgr": encoder}, store, rows, crop_spec, occlusion)["dgr"]
        for occlusion in (CLEAN, MASK)
    }
    groups = group_rows_by_identity(store.identities[rows], np.arange(len(rows)))
    labels = np.unique(store.identities[rows], return_inverse=True)[1]
    metrics = {}
    for name, (reference, probe) in CONDITIONS.items():
        pairs = FmrCounter(settings.rates, calibration)
        searches = {
            str(size): FpirCounter(groups, size, calibration, settings)
            for size in settings.gallery_sizes
        }
        for start in range(0, len(rows), ROW_BLOCK_SIZE):
            block = np.arange(start, min(start + ROW_BLOCK_SIZE, len(rows)))
            scores = encoded[probe].score_rows(rows[block], encoded[reference], rows)
            pairs.add(scores[labels[block, None] != labels])
            for counter in searches.values():
                counter.add(scores, block)
        metrics[name] = {
            "failed": pairs.failure_count / pairs.comparison_count,
            "pairs": {
                format_rate_key(rate): pairs.compute_metrics(rate) for rate in settings.rates
            },
            "galleries": {size: counter.compute_metrics() for size, counter in searches.items()},
        }
    return metrics


class FmrCounter:
    """Counts false matches at the model's threshold for each of `rates`."""

    def __init__(self, rates: Sequence[float], calibration: ThresholdTable) -> None:
        self.thresholds, self.errors = get_pair_thresholds(calibration, rates)
        self.false_match_counts = dict.fromkeys(self.thresholds, 0)
        self.comparison_count = self.failure_count = 0

    def add(self, impostor_scores: Scores) -> None:
        """Add a block of scores. All blocks together contain each pair in both orders."""
        self.comparison_count += len(impostor_scores)
        self.failure_count += int(np.count_nonzero(impostor_scores == -np.inf))
        for rate, threshold in self.thresholds.items():
            is_accepted = impostor_scores >= threshold.score
            self.false_match_counts[rate] += int(np.count_nonzero(is_accepted))

    def compute_metrics(self, rate: float) -> dict[str, Any]:
        decided_count = self.comparison_count - self.failure_count
        if not is_rate_measurable(rate, pair_count := decided_count // 2):
            return _build_null_metrics(describe_unmeasurable_rate(rate, pair_count))
        if rate in self.errors:
            return _build_null_metrics(self.errors[rate])
        return {"stated": rate, "realised": self.false_match_counts[rate] / decided_count}


class FpirCounter:
    """Counts false positives of impostor searches in random galleries, at the default FPIR."""

    def __init__(
        self,
        identity_groups: list[RowIndices],
        size: int,
        calibration: ThresholdTable,
        settings: EvaluateSettings,
    ) -> None:
        self.galleries: list[tuple[RowIndices, RowIndices, Threshold]] = []
        self.counts = np.zeros((settings.galleries, 3), np.int64)  # searches, accepted, failed
        self.error = ""
        if (count := len(identity_groups)) < 2 * size:
            self.error = f"this needs {2 * size:,} test identities, and there are {count:,}"
            return
        rng = np.random.default_rng([settings.seed, size])
        max_references = 1 if size >= MIN_SINGLE_REFERENCE_SIZE else None
        for _ in range(settings.galleries):
            mated = [identity_groups[index] for index in rng.choice(count, size, replace=False)]
            references = np.concatenate([rows[:max_references] for rows in mated])
            try:
                threshold = calibration.get_search_threshold(len(references))
            except UnsupportedRate as error:
                self.galleries, self.error = [], str(error)
                return
            self.galleries.append((references, np.concatenate(mated), threshold))

    def add(self, scores: Scores, probes: RowIndices) -> None:
        """Add the (probes, all images) `scores`."""
        for index, (references, mated, threshold) in enumerate(self.galleries):
            best = scores[:, references].max(1)[~np.isin(probes, mated)]
            is_match, is_failure = best >= threshold.score, best == -np.inf
            self.counts[index] += np.array([len(best), is_match.sum(), is_failure.sum()])

    def compute_metrics(self) -> dict[str, Any]:
        """Return the mean rates of the galleries."""
        if self.error:
            return _build_null_metrics(self.error)
        target_rates = [threshold.rate for *_, threshold in self.galleries]
        rates = np.column_stack([target_rates, self.counts[:, 1:] / self.counts[:, :1]])
        return dict(zip(("stated", "realised", "failed"), rates.mean(0).tolist(), strict=True))


def _build_null_metrics(reason: str) -> dict[str, Any]:
    return {"stated": None, "realised": None, "reason": reason}
