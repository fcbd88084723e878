"""Selects a report's example pairs by score quantile, so that they include the worst cases."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from veilmatch.evaluation.occlusion import CLEAN, Occlusion
from veilmatch.evaluation.scoring import EncodedSet, Scores, list_pairs, score_impostors
from veilmatch.evaluation.verification import VerificationProtocol

MAX_OCCLUDED_EXAMPLES = 2
MAX_IMPOSTOR_IMAGES = 300


def select_examples(
    protocol: VerificationProtocol, genuine_scores: Mapping[Occlusion, Scores], clean: EncodedSet
) -> list[dict[str, Any]]:
    """Return the entries of `examples.json`. An entry's `occlusion` applies to its `second`."""
    labels, examples = protocol.labels, []

    def add_example(
        title: str, pairs: Any, scores: Scores, quantile: float, occlusion: Occlusion = CLEAN
    ) -> None:
        order = np.argsort(scores, kind="stable")
        if len(order := order[np.isfinite(scores[order])]):
            first, second = pairs[order[round(quantile * (len(order) - 1))]]
            examples.append(
                {
                    "title": title,
                    "first": labels.keys[first],
                    "second": labels.keys[second],
                    "same": labels.identities[first] == labels.identities[second],
                    "occlusion": occlusion.to_json(),
                }
            )

    pairs = protocol.genuine_pairs
    bands = [each for each in genuine_scores if each.family == "occluded" and each.fraction]
    add_example("The median genuine pair", pairs, genuine_scores[CLEAN], 0.5)
    for band in bands[-MAX_OCCLUDED_EXAMPLES:]:
        title = f"The median genuine pair, {band.fraction:.0%} occluded"
        add_example(title, pairs, genuine_scores[band], 0.5, band)
    add_example("The lowest-scoring genuine pair", pairs, genuine_scores[CLEAN], 0)
    rows = protocol.impostor_rows[:MAX_IMPOSTOR_IMAGES]
    title = f"The highest-scoring impostor pair among {len(rows)} images"
    pairs = list_pairs(labels.identities, rows, same=False)
    add_example(title, pairs, score_impostors(clean, clean, labels, rows), 1)
    return examples
