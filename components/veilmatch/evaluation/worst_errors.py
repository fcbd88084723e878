"""The highest-scoring false matches and the lowest-scoring false non-matches."""

from typing import Any

import numpy as np

from veilmatch.data.shards import CropLabels
from veilmatch.evaluation.scoring import ScoredPairs

MAX_LISTED_ERRORS = 8
ERROR_KINDS = {False: "false_matches", True: "false_non_matches"}  # by whether pairs are genuine


class WorstErrors:
    """Keeps one pair for each pair of identities, so that one bad image cannot fill a list.

    A failed comparison has no score to rank, so it is only counted.
    """

    def __init__(self, labels: CropLabels, threshold: float) -> None:
        self.labels, self.threshold = labels, threshold
        self.identities = np.unique(labels.identities, return_inverse=True)[1]
        self.error_counts = dict.fromkeys(ERROR_KINDS, 0)
        self.failure_counts = dict.fromkeys(ERROR_KINDS, 0)
        self.worst = {
            is_genuine: ScoredPairs(np.empty((0, 2), np.intp), np.empty(0, np.float32), is_genuine)
            for is_genuine in ERROR_KINDS
        }

    def add(self, block: ScoredPairs) -> None:
        is_genuine, kept = block.is_genuine, self.worst[block.is_genuine]
        errors = np.flatnonzero((block.scores >= self.threshold) != is_genuine)
        scored = errors[block.scores[errors] > -np.inf]
        self.error_counts[is_genuine] += len(errors)
        self.failure_counts[is_genuine] += len(errors) - len(scored)
        pairs = np.concatenate([kept.pairs, block.pairs[scored]])
        scores = np.concatenate([kept.scores, block.scores[scored]])
        order = np.argsort(scores if is_genuine else -scores, kind="stable")
        first, second = np.sort(self.identities[pairs[order]], axis=1).T
        distinct = np.unique(first * len(self.identities) + second, return_index=True)[1]
        rows = order[np.sort(distinct)[:MAX_LISTED_ERRORS]]
        self.worst[is_genuine] = ScoredPairs(pairs[rows], scores[rows], is_genuine)

    def to_json(self) -> dict[str, Any]:
        """Return each kind's `count`, its `failed` comparisons, and its worst `pairs` by key."""
        keys = self.labels.keys
        return {"threshold": self.threshold} | {
            ERROR_KINDS[is_genuine]: {
                "count": self.error_counts[is_genuine],
                "failed": self.failure_counts[is_genuine],
                "pairs": [
                    {"first": keys[first], "second": keys[second], "score": float(score)}
                    for (first, second), score in zip(pairs, scores, strict=True)
                ],
            }
            for pairs, scores, is_genuine in self.worst.values()
        }
