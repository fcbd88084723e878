"""The Siamese network of one gallery, with its thresholds.

Axes: Q probes, G references, S calibration images, C their conditions, D a vector's width.
"""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load, save
from torch import Tensor

from veilmatch.artifacts.impostors import ImpostorSet
from veilmatch.artifacts.model_config import IMPOSTORS
from veilmatch.artifacts.model_directory import ModelDirectory
from veilmatch.core.protocols import Threshold
from veilmatch.errors import GalleryError
from veilmatch.gallery.store import Gallery, GallerySnapshot
from veilmatch.matching.thresholds import (
    MIN_ERRORS,
    ThresholdTable,
    estimate_thresholds,
    resolve_rate,
)
from veilmatch.openset.fitting import score_in_blocks
from veilmatch.openset.settings import SiameseSettings
from veilmatch.openset.siamese import Siamese

MAX_TRAINING_PAIRS = 10_000_000  # P1 pairs each reference with every other subject
IMPOSTOR_SCORES_KEY = "strangers"  # in the stored state


@dataclass(frozen=True, eq=False)
class SiameseGalleryScorer:
    siamese: Siamese
    impostor_scores_CS: NDArray[np.float32]  # the best score of each impostor search
    table: ThresholdTable

    def score_references(self, vectors_QD: NDArray[np.float32]) -> NDArray[np.float32]:
        return self.siamese.score_references(torch.tensor(vectors_QD)).numpy()

    def get_threshold(self, fpir: float | None) -> Threshold:
        """Each calibration image is a whole search, so the gallery's size is accounted for."""
        min_rate = MIN_ERRORS / max(1, self.impostor_scores_CS.shape[1])
        rate = resolve_rate(
            "fpir",
            fpir,
            self.table.get_default_fpir(min_rate),
            min_rate,
            " with the Siamese scorer",
        )
        scores = (estimate_thresholds(scores_S, [rate])[0] for scores_S in self.impostor_scores_CS)
        return Threshold(max(scores), rate)


def load_gallery_scorer(
    model: ModelDirectory,
    gallery: Gallery,
    snapshot: GallerySnapshot,
    vectors_GD: NDArray[np.float32],
) -> SiameseGalleryScorer:
    """Read the network from `gallery`, or fit and store it. Raises GalleryError if it cannot."""
    settings, impostors = SiameseSettings.model_validate(model.config.siamese), model.impostors
    recipe = settings.model_dump_json() + model.config.sha256[IMPOSTORS]
    key = f"siamese {hashlib.sha256(recipe.encode()).hexdigest()}"
    if stored := gallery.read_cache_entry(snapshot, key):
        state = load(stored)
    else:
        state = _fit_state(settings, impostors, snapshot, torch.tensor(vectors_GD))
        gallery.write_cache_entry(snapshot, key, save(state))
    scores_CS = state.pop(IMPOSTOR_SCORES_KEY).numpy()
    return SiameseGalleryScorer(Siamese.restore(settings, state), scores_CS, model.calibration)


def find_true_impostors(impostors: ImpostorSet, vectors_GD: Tensor) -> Tensor:
    """Return (S,) booleans: False for calibration identities that are evidently enrolled.

    Excluding a true impostor would loosen the threshold, so an identity must be more similar to a
    reference than any calibration impostor pair is, and than the median genuine pair.
    """
    clean_SD, labels_S = torch.tensor(impostors.vectors[0]), torch.tensor(impostors.people)
    cosines_SS, is_genuine_SS = clean_SD @ clean_SD.T, labels_S[:, None] == labels_S
    threshold = cosines_SS[~is_genuine_SS].max()
    if len(genuine := cosines_SS[is_genuine_SS.triu(1)]):
        threshold = threshold.maximum(genuine.median())
    best_S = score_in_blocks(lambda rows: (rows @ vectors_GD.T).amax(1), clean_SD, len(vectors_GD))
    return ~torch.isin(labels_S, labels_S[best_S > threshold])


def _fit_state(
    settings: SiameseSettings, impostors: ImpostorSet, snapshot: GallerySnapshot, vectors_GD: Tensor
) -> dict[str, Tensor]:
    partner_count = len(snapshot.subjects) - 1 if settings.pairing == "P1" else 1
    if (pair_count := 2 * len(snapshot) * partner_count * settings.z) > MAX_TRAINING_PAIRS:
        raise GalleryError(
            f"The Siamese scorer is limited to {MAX_TRAINING_PAIRS:,} training pairs, and this "
            f"gallery has {pair_count:,}. Choose the graph scorer."
        )
    siamese = Siamese(settings).fit(vectors_GD, torch.from_numpy(snapshot.subject_indices))
    vectors_CSD = torch.tensor(impostors.vectors)[:, find_true_impostors(impostors, vectors_GD)]
    scores_CS = torch.stack([siamese.score(vectors_SD).amax(1) for vectors_SD in vectors_CSD])
    return siamese.state() | {IMPOSTOR_SCORES_KEY: scores_CS}
