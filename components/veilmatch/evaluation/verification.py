"""The verification protocol: clean references against clean or occluded probes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from veilmatch.core.batch import to_numpy
from veilmatch.core.protocols import Threshold
from veilmatch.data.attributes import GroupLabels
from veilmatch.data.selection import RowIndices, index_rows_by_key, sample_images
from veilmatch.data.shards import CropLabels
from veilmatch.errors import DataError, UnsupportedRate
from veilmatch.evaluation.accumulator import ScoreAccumulator
from veilmatch.evaluation.accuracy import cross_validate_accuracy
from veilmatch.evaluation.bootstrap import bootstrap_rates, compute_interval
from veilmatch.evaluation.groups import GroupErrorCounter
from veilmatch.evaluation.roc import (
    MIN_DATA_MESSAGE,
    Curve,
    Floats,
    Roc,
    describe_unmeasurable_rate,
    find_thresholds,
    format_rate_key,
    is_rate_measurable,
)
from veilmatch.evaluation.samples import Samples, describe_samples
from veilmatch.evaluation.scoring import (
    EncodedSet,
    ScoredPairs,
    Scores,
    iter_impostor_blocks,
    list_pairs,
    score_pairs,
)
from veilmatch.evaluation.settings import EvaluateSettings
from veilmatch.evaluation.worst_errors import WorstErrors
from veilmatch.matching.gate import QualityGate
from veilmatch.matching.thresholds import ThresholdTable

MAX_IMAGES_PER_IDENTITY = 50  # with more, one identity would dominate the genuine pairs
LFW_FOLD_COUNT = 10


def sample_listed_pairs(pairs: pa.Table, settings: EvaluateSettings) -> pa.Table:
    """Return at most `max_listed_pairs` genuine and as many impostor pairs, in the file's order."""
    rng, is_genuine = np.random.default_rng(settings.seed), pairs["same"].to_numpy()
    shuffled = [rng.permutation(np.flatnonzero(mask)) for mask in (is_genuine, ~is_genuine)]
    rows = np.concatenate([each[: settings.max_listed_pairs] for each in shuffled])
    return pairs.take(np.sort(rows))


def get_pair_thresholds[R: float | None](
    calibration: ThresholdTable | None, rates: Iterable[R]
) -> tuple[dict[R, Threshold], dict[R, str]]:
    """Return the thresholds of the supported `rates`, and the error messages of the others."""
    if calibration is None:
        return {}, dict.fromkeys(rates, "The model has no thresholds: run `veilmatch calibrate`.")
    thresholds, errors = {}, {}
    for rate in rates:
        try:
            thresholds[rate] = calibration.get_pair_threshold(rate)
        except UnsupportedRate as error:
            errors[rate] = str(error)
    return thresholds, errors


@dataclass(frozen=True, eq=False)
class VerificationProtocol:
    """The rows of `labels` that are compared."""

    labels: CropLabels
    genuine_pairs: NDArray[np.intp]  # (pairs, 2): reference row and probe row
    impostor_rows: RowIndices  # each pair of these with different identities is an impostor pair
    fold_pairs: pa.Table | None = None  # the rows, labels and folds of LFW's accuracy test
    samples: Samples = field(default_factory=dict)

    @classmethod
    def build(cls, labels: CropLabels, pairs: pa.Table | None, settings: EvaluateSettings) -> Self:
        """Use the genuine `pairs`, or else all pairs of a sample. Raises DataError for too few."""

        def sample_rows(candidates: RowIndices) -> RowIndices:
            rows = sample_images(
                labels.identities,
                candidates,
                total=settings.max_photos,
                per_identity=MAX_IMAGES_PER_IDENTITY,
                seed=settings.seed,
            )
            # The later row of a pair is the probe, so shuffle to give all identities that role.
            return np.random.default_rng(settings.seed).permutation(rows)

        if pairs is None or not len(pairs):
            rows = sample_rows(np.arange(len(labels)))
            samples = describe_samples(compared_photos=(len(rows), len(labels)))
            return cls(labels, list_pairs(labels.identities, rows, same=True), rows, None, samples)
        pair_count, pairs = len(pairs), sample_listed_pairs(pairs, settings)
        keys = {side: pairs[side].to_pylist() for side in ("first", "second")}
        row_by_key = index_rows_by_key(labels.keys, {*keys["first"], *keys["second"]})
        columns = {side: [row_by_key[key] for key in each] for side, each in keys.items()}
        genuine_pairs = np.column_stack(list(columns.values()))[pairs["same"].to_numpy()]
        fold_pairs = None
        if len(pairs["fold"].unique()) == LFW_FOLD_COUNT:
            fold_pairs = pa.table(columns | {"same": pairs["same"], "fold": pairs["fold"]})
        rows = sample_rows(paired_rows := np.unique(genuine_pairs))
        samples = describe_samples(
            listed_pairs=(len(pairs), pair_count), compared_photos=(len(rows), len(paired_rows))
        )
        return cls(labels, genuine_pairs, rows, fold_pairs, samples)

    def __post_init__(self) -> None:
        if not len(self.genuine_pairs) or len(set(self.labels.identities[self.impostor_rows])) < 2:
            raise DataError(MIN_DATA_MESSAGE)

    @cached_property
    def rows(self) -> RowIndices:
        """Every row that is compared, in ascending order."""
        listed = [self.fold_pairs[side] for side in ("first", "second")] if self.fold_pairs else []
        return np.unique(np.concatenate([self.genuine_pairs.ravel(), self.impostor_rows, *listed]))

    def iter_scores(self, references: EncodedSet, probes: EncodedSet) -> Iterator[ScoredPairs]:
        """Yield the genuine pairs, then blocks of the impostor pairs."""
        scores = score_pairs(references, probes, self.genuine_pairs)
        yield ScoredPairs(self.genuine_pairs, scores, is_genuine=True)
        yield from iter_impostor_blocks(references, probes, self.labels, self.impostor_rows)

    def compare(
        self,
        references: EncodedSet,
        probes: EncodedSet,
        thresholds: Iterable[float] = (),
        observers: Sequence[Callable[[ScoredPairs], None]] = (),
    ) -> ScoreAccumulator:
        """Score all pairs, and count false matches at `thresholds`. `observers` get each block."""
        subjects = np.zeros(len(self.labels), np.int32)
        names, subjects[self.rows] = np.unique(self.labels.subjects[self.rows], return_inverse=True)
        for block in self.iter_scores(references, probes):
            if block.is_genuine:
                genuine_subjects = subjects[block.pairs[:, 0]]
                accumulator = ScoreAccumulator(
                    block.scores, genuine_subjects, len(names), thresholds
                )
            else:
                accumulator.add(block.scores, subjects[block.pairs])
            for observe in observers:
                observe(block)
        return accumulator


@dataclass(frozen=True, eq=False)
class VerificationResults:
    """The results of one test condition."""

    metrics: dict[str, Any]  # JSON-serializable
    curves: dict[str, Curve]
    genuine_scores: Scores  # DGR's scores of the protocol's genuine pairs
    curve_thresholds: dict[str, Floats]  # of each point of `curves`
    worst_errors: WorstErrors | None  # DGR's, at the default threshold if there is one


def evaluate_verification(
    protocol: VerificationProtocol,
    references: Mapping[str, EncodedSet],
    probes: Mapping[str, EncodedSet],
    calibration: ThresholdTable | None,
    settings: EvaluateSettings,
    gate: QualityGate | None = None,
    groups: GroupLabels | None = None,
) -> VerificationResults:
    """Evaluate each method, of which "dgr" must be first, and DGR at its calibrated thresholds."""
    metrics: dict[str, Any] = {}
    curves, curve_thresholds = {}, {}
    thresholds, errors = get_pair_thresholds(calibration, [*settings.rates, None])
    default, labels = thresholds.get(None), protocol.labels
    worst_errors = WorstErrors(labels, default.score) if default else None
    counter = GroupErrorCounter(groups, labels.subjects, default) if groups and default else None
    for name in probes:
        observers = [each.add for each in (worst_errors, counter) if each and name == "dgr"]
        scores = protocol.compare(
            references[name], probes[name], [each.score for each in thresholds.values()], observers
        )
        roc, stored = scores.roc, scores.labeled_scores
        rates = [rate for rate in settings.rates if is_rate_measurable(rate, roc.impostor_count)]
        replicates = bootstrap_rates(stored, rates, settings.resamples, settings.seed)
        curves[name] = roc.sample_curve()
        curve_thresholds[name] = find_thresholds(
            curves[name].fpr, stored.genuine, stored.impostor, stored.impostor_weights
        )
        metrics[name] = _summarize_roc(roc, replicates, settings)
        metrics[name] |= _measure_accuracy(protocol.fold_pairs, references[name], probes[name])
        if name == "dgr":
            dgr_replicates, genuine_scores = replicates, np.asarray(scores.genuine, np.float32)
            model_metrics = _measure_thresholds(scores, thresholds, errors, settings) | {
                "genuine_pairs": len(genuine_scores),
                "impostor_pairs": scores.impostor_count,
                "people": scores.subject_count,
            }
        else:  # both methods have the same resamples, so these intervals are paired
            metrics[name]["dgr_minus_this"] = {
                key: compute_interval(dgr_replicates[key] - replicates[key]) for key in replicates
            }
        del scores, stored  # free the memory before the next method is scored
    usable_rows = protocol.rows[protocol.labels.usable[protocol.rows]]
    is_too_occluded = gate.is_too_occluded(probes["dgr"][usable_rows]) if gate else []
    metrics |= model_metrics | {
        "failed_photos": len(protocol.rows) - len(usable_rows),
        "hidden_photos": int(to_numpy(is_too_occluded).sum()),
    }
    if groups:
        metrics["by_group"] = (
            counter.compute_metrics()
            if counter
            else {"column": groups.column, "reason": errors[None]}
        )
    return VerificationResults(metrics, curves, genuine_scores, curve_thresholds, worst_errors)


def _summarize_roc(
    roc: Roc, replicates: Mapping[str, Floats], settings: EvaluateSettings
) -> dict[str, Any]:
    rates = {format_rate_key(rate): rate for rate in settings.rates}
    return {
        "eer": roc.eer,
        "auc": roc.auc,
        "tpr_at_fpr": {
            key: roc.get_tpr(rate) if key in replicates else None for key, rate in rates.items()
        },
        "intervals": {key: compute_interval(values) for key, values in replicates.items()},
        "reasons": {
            key: describe_unmeasurable_rate(rate, roc.impostor_count)
            for key, rate in rates.items()
            if key not in replicates
        },
    }


def _measure_accuracy(
    pairs: pa.Table | None, references: EncodedSet, probes: EncodedSet
) -> dict[str, float]:
    if pairs is None:
        return {}
    scores = score_pairs(references, probes, np.column_stack([pairs["first"], pairs["second"]]))
    mean, std = cross_validate_accuracy(scores, pairs["same"], pairs["fold"])
    return {"accuracy": mean, "accuracy_deviation": std}


def _measure_thresholds(
    scores: ScoreAccumulator,
    thresholds: Mapping[float | None, Threshold],
    errors: Mapping[float | None, str],
    settings: EvaluateSettings,
) -> dict[str, Any]:
    """Return the observed FMR and FNMR at each target rate. The key None is the default rate."""
    # As in calibration, the FMR is a fraction of the pairs that have a decision.
    count, observed = scores.impostor_count - scores.failure_count, {}
    for rate, threshold in thresholds.items():
        fmr = scores.false_match_counts[threshold.score] / max(1, count)
        observed[rate] = {
            "far": threshold.rate,
            "threshold": threshold.score,
            "false_accept_rate": fmr if is_rate_measurable(threshold.rate, count) else None,
            "false_reject_rate": float(np.mean(scores.genuine < threshold.score)),
        }
    rates = {format_rate_key(rate): rate for rate in settings.rates}
    metrics: dict[str, Any] = {
        name: {key: observed.get(rate, {}).get(name) for key, rate in rates.items()}
        for name in ("false_accept_rate", "false_reject_rate")
    }
    reasons = {
        key: errors.get(rate) or describe_unmeasurable_rate(rate, count)
        for key, rate in rates.items()
        if metrics["false_accept_rate"][key] is None
    }
    metrics["failed_impostor_pairs"] = scores.failure_count
    return metrics | {"reasons": reasons, "default_threshold": observed.get(None)}
