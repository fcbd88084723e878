"""The cross-validated accuracy of the LFW protocol."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from veilmatch.errors import DataError
from veilmatch.evaluation.roc import Floats


def cross_validate_accuracy(
    scores: ArrayLike, is_genuine: ArrayLike, folds: ArrayLike
) -> tuple[float, float]:
    """Return the mean and sample standard deviation of the folds' accuracies.

    Each fold uses the best threshold of the others. Raises DataError for fewer than two folds.
    """
    scores, labels = np.asarray(scores, np.float64), np.asarray(is_genuine, bool)
    test_masks = [np.asarray(folds) == fold for fold in np.unique(folds)]
    if len(test_masks) < 2:
        raise DataError("Cross-validated accuracy needs pairs from at least two folds.")
    accuracies = [
        np.mean(
            (scores[test] >= _find_best_threshold(scores[~test], labels[~test])) == labels[test]
        )
        for test in test_masks
    ]
    return float(np.mean(accuracies)), float(np.std(accuracies, ddof=1))


def _find_best_threshold(scores: Floats, is_genuine: NDArray[np.bool_]) -> float:
    values = np.unique(scores[scores > -np.inf])
    thresholds = np.concatenate([values[:1], (values[:-1] + values[1:]) / 2, [np.inf]])
    rejected_genuine = np.sort(scores[is_genuine]).searchsorted(thresholds)
    rejected_impostors = np.sort(scores[~is_genuine]).searchsorted(thresholds)
    return float(thresholds[np.argmax(rejected_impostors - rejected_genuine)])
