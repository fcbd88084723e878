"""The contribution of each node to the score of one pair. Axes: N nodes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from veilmatch.core.config import DgrConfig
from veilmatch.core.crop import CropSpec
from veilmatch.core.template import Template
from veilmatch.matching.comparison import TemplateScorer
from veilmatch.matching.geometry import get_view_rotations


@dataclass(frozen=True, eq=False)
class Evidence:
    """The best pair of views. Node n of one crop is compared with node n of the other."""

    design: DgrConfig
    crop_spec: CropSpec
    score: float
    global_cosine: float
    cosines_N: NDArray[np.float32]
    is_visible_N: NDArray[np.bool_]  # in both crops
    is_counted_N: NDArray[np.bool_]
    positions_2N2: NDArray[np.float32]  # x and y as fractions of each unrotated crop
    rotation: float  # the first crop's offset to the right, as a fraction of its width


def compute_evidence(
    design: DgrConfig, crop_spec: CropSpec, first: Template, second: Template
) -> Evidence:
    """Return the evidence for two NumPy templates of one image each, ignoring the quality gate."""
    scorer = TemplateScorer.from_config(design, crop_spec)
    matches = list(scorer.matcher.match_views(first, second))
    best = int(np.argmax([match.scores_QG for match in matches]))
    views, nodes = [best, len(matches) - 1 - best], matches[best].nodes
    positions_2N2 = np.stack([first.positions[0, views[0]], second.positions[0, views[1]]])
    rotations_2 = np.array(get_view_rotations(design.matching, crop_spec.width))[views]
    if crop_spec.wraps:
        positions_2N2[..., 0] = (positions_2N2[..., 0] + rotations_2[:, None]) % 1
    return Evidence(
        design=design,
        crop_spec=crop_spec,
        score=scorer.compare(first, second).scores_QG.item(),
        global_cosine=float(first.global_vector[0, views[0]] @ second.global_vector[0, views[1]]),
        cosines_N=nodes.compute_cosines().ravel(),
        is_visible_N=nodes.compute_mutual_visibility().ravel() > 0.5,
        is_counted_N=nodes.compute_weights().ravel() > 0.5,
        positions_2N2=positions_2N2,
        rotation=float(rotations_2[0] - rotations_2[1]),
    )
