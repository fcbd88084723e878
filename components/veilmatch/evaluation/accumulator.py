"""Accumulates blocks of impostor scores in bounded memory."""

from collections.abc import Iterable

import numpy as np

from veilmatch.evaluation.bootstrap import LabeledScores, subsample_scores
from veilmatch.evaluation.roc import Floats, Integers, Roc, count_accepted, validate_scores

MAX_STORED_IMPOSTORS = 5_000_000  # above this, the stored scores are subsampled


class ScoreAccumulator:
    """The ROC and the counts at `thresholds` are exact. Only `labeled_scores` is subsampled."""

    def __init__(
        self,
        genuine: Floats,
        genuine_subjects: Integers,
        subject_count: int,
        thresholds: Iterable[float],
    ) -> None:
        self.genuine, self.genuine_subjects = genuine, genuine_subjects
        self.subject_count, self.impostor_count, self.failure_count = subject_count, 0, 0
        self.false_match_counts = dict.fromkeys(thresholds, 0)
        self._sorted_genuine = np.sort(validate_scores("genuine", genuine))
        self._impostor_counts, self._genuine_counts = count_accepted(
            self._sorted_genuine, genuine[:0]
        )
        self._blocks: list[tuple[Floats, Integers, Integers]] = []

    def add(self, scores: Floats, subjects: Integers) -> None:
        """Add impostor `scores` and their `subjects`, of shape (scores, 2)."""
        if not len(scores):
            return
        sorted_scores = np.sort(validate_scores("impostor", scores))
        self.impostor_count += len(scores)
        self.failure_count += int(np.count_nonzero(scores == -np.inf))
        self._impostor_counts += count_accepted(self._sorted_genuine, sorted_scores)[0]
        for threshold in self.false_match_counts:
            self.false_match_counts[threshold] += int(np.count_nonzero(scores >= threshold))
        self._blocks.append((scores, subjects, np.ones(len(scores), np.int32)))
        if sum(len(block[0]) for block in self._blocks) > MAX_STORED_IMPOSTORS:
            scores, subjects, weights = self._merge_blocks()
            rows, weights = subsample_scores(scores, weights)
            self._blocks = [(scores[rows], subjects[rows], weights.astype(np.int32))]

    @property
    def roc(self) -> Roc:
        return Roc.from_counts(self._impostor_counts, self._genuine_counts, len(self.genuine))

    @property
    def labeled_scores(self) -> LabeledScores:
        scores, subjects, weights = self._merge_blocks()
        return LabeledScores(
            genuine=self.genuine,
            genuine_subjects=self.genuine_subjects,
            impostor=scores,
            impostor_subjects=subjects,
            impostor_weights=weights,
            subject_count=self.subject_count,
        )

    def _merge_blocks(self) -> tuple[Floats, Integers, Integers]:
        scores, subjects, weights = map(np.concatenate, zip(*self._blocks, strict=True))
        self._blocks = [(scores, subjects, weights)]
        return scores, subjects, weights
