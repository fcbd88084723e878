"""The Siamese paper's open-set protocols: EP-I enrolls a fraction of subjects, EP-II a number."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from veilmatch.core.batch import Array, get_namespace, to_numpy
from veilmatch.data.selection import RowIndices, sample_images
from veilmatch.evaluation.roc import (
    Floats,
    Integers,
    Roc,
    describe_unmeasurable_rate,
    find_thresholds,
    format_rate_key,
    is_rate_measurable,
)
from veilmatch.openset.scorers import GalleryScorer
from veilmatch.openset.settings import OpenSetSettings

type Identities = Sequence[str] | NDArray[np.object_]

IMPOSTOR = -1
MIN_IMPOSTOR_IDENTITIES = 2
POOL_IMAGES_PER_IDENTITY = 20  # a low limit gives the pool many identities


@dataclass(frozen=True, eq=False)
class GallerySplit:
    """Rows of a dataset, with labels from 0 for enrolled subjects and `IMPOSTOR` for the rest."""

    enrolled: RowIndices
    enrolled_labels: Integers
    probes: RowIndices
    probe_labels: Integers


@dataclass(frozen=True, eq=False)
class SearchResults:
    """The best score and label of each probe: -inf and `IMPOSTOR` if its search failed.

    The field names are the columns of the pipeline's Parquet score files.
    """

    best_score: Floats
    best_person: Integers


def sample_gallery_pool(identities: Identities, settings: OpenSetSettings, seed: int) -> RowIndices:
    """Return the rows that splits may use: all, or a sample of `settings.total_photos`."""
    rows, total = np.arange(len(identities)), settings.total_photos
    if len(rows) <= total:
        return rows
    mean_count = total // len(set(identities))
    per_identity = max(
        POOL_IMAGES_PER_IDENTITY, mean_count, settings.min_photos, settings.max_photos or 0
    )
    names = np.asarray(identities, object)
    return sample_images(names, rows, total=total, per_identity=per_identity, seed=seed)


def collect_rows(splits: Iterable[GallerySplit]) -> RowIndices:
    """Return the sorted, unique rows of `splits`."""
    parts = (rows for split in splits for rows in (split.enrolled, split.probes))
    return np.unique(np.concatenate([np.empty(0, np.intp), *parts]))


def sample_galleries(
    identities: Identities, usable: ArrayLike, settings: OpenSetSettings, seed: int
) -> dict[str, list[GallerySplit] | str]:
    """Return the splits of each gallery size ("5") and fraction ("10%"), or why there are none.

    A split depends only on the rows, `seed`, its size and its repeat index.
    """
    pool = sample_gallery_pool(identities, settings, seed)
    usable = np.asarray(usable, bool)[pool]
    names, labels = np.unique(np.asarray(identities, object)[pool].astype(str), return_inverse=True)
    eligible = np.flatnonzero(
        (np.bincount(labels) >= settings.min_photos)
        & (np.bincount(labels[usable], minlength=len(names)) >= settings.min_photos // 2)
    )
    sizes = {str(size): size for size in settings.gallery_sizes}
    sizes |= {f"{each * 100:g}%": round(each * len(names)) for each in settings.known_shares}

    galleries: dict[str, list[GallerySplit] | str] = {}
    for key, size in sizes.items():
        if size < 2:
            galleries[key] = f"{key} of {len(names)} identities is below the minimum gallery of 2"
        elif size > len(eligible):
            galleries[key] = (
                f"a gallery of {size} needs {size} identities with at least {settings.min_photos} "
                f"images each, and there are {len(eligible)}"
            )
        elif len(names) - size < MIN_IMPOSTOR_IDENTITIES:
            galleries[key] = (
                f"a gallery of {size} leaves fewer than {MIN_IMPOSTOR_IDENTITIES} of the "
                f"{len(names)} identities as impostors"
            )
        else:
            rngs = (np.random.default_rng([seed, size, n]) for n in range(settings.repeats))
            galleries[key] = [
                _sample_split(
                    pool, labels, usable, rng.permutation(eligible)[:size], settings.max_photos, rng
                )
                for rng in rngs
            ]
    if len(pool) < len(identities):
        hint = f", in the sample of {len(pool):,} images that open_set.total_photos allows"
        galleries |= {key: each + hint for key, each in galleries.items() if isinstance(each, str)}
    return galleries


def _sample_split(
    pool: RowIndices,
    labels: Integers,
    usable: NDArray[np.bool_],
    enrolled_identities: Integers,
    max_images: int | None,
    rng: np.random.Generator,
) -> GallerySplit:
    references, probes = [], []
    for identity in enrolled_identities:
        rows = rng.permutation(np.flatnonzero(labels == identity))
        image_count = len(rows[:max_images])
        is_reference = usable[rows] & (usable[rows].cumsum() <= image_count // 2)
        references.append(rows[is_reference])
        probes.append(rows[~is_reference][: image_count - is_reference.sum()])
    label_map = np.full(labels.max() + 1, IMPOSTOR)
    label_map[enrolled_identities] = np.arange(len(enrolled_identities))
    labels = label_map[labels]
    reference_rows = np.concatenate(references)
    probe_rows = np.concatenate([*probes, np.flatnonzero(labels == IMPOSTOR)])
    return GallerySplit(
        pool[reference_rows], labels[reference_rows], pool[probe_rows], labels[probe_rows]
    )


def select_best_matches(subject_scores: Array, usable: ArrayLike | None = None) -> SearchResults:
    """Return the maximum of each row of the (probes, subjects) `subject_scores`.

    `usable` has an entry for each probe of the split. The scores may omit the unusable probes.
    """
    scores = to_numpy(subject_scores)
    maxima, labels = scores.max(1), scores.argmax(1)
    usable = np.ones(len(scores), bool) if usable is None else np.asarray(usable, bool)
    if len(scores) == len(usable):
        maxima, labels = maxima[usable], labels[usable]
    best_scores = np.full(len(usable), -np.inf, np.float32)
    best_labels = np.full(len(usable), IMPOSTOR)
    best_scores[usable] = maxima
    best_labels[usable] = np.where(maxima > -np.inf, labels, IMPOSTOR)
    return SearchResults(best_scores, best_labels)


def run_scorer(
    scorer: GalleryScorer, features: Array, usable: ArrayLike, split: GallerySplit, seed: int
) -> SearchResults:
    """Fit `scorer` to `split` and search it. `features` and `usable` cover the whole dataset."""
    is_usable = np.asarray(usable, bool)[split.probes]
    labels = get_namespace(features).asarray(split.enrolled_labels)
    scorer.fit(features[split.enrolled], labels, seed)
    return select_best_matches(scorer.score(features[split.probes[is_usable]]), is_usable)


def summarize_searches(
    splits: Sequence[GallerySplit],
    results: Sequence[SearchResults],
    rates: Sequence[float] = (0.01, 0.001),
) -> dict[str, Any]:
    """Return the JSON metrics of one gallery size, as means over `splits`.

    Scores are not pooled: the splits share their impostors, and each scorer has its own scale.
    """
    detection_rocs, identification_rocs, score_sets = [], [], []
    for split, result in zip(splits, results, strict=True):
        is_mated = split.probe_labels != IMPOSTOR
        scores, impostor = result.best_score, result.best_score[~is_mated]
        rank1_scores = np.where(result.best_person == split.probe_labels, scores, -np.inf)
        score_sets.append((scores[is_mated], impostor))
        detection_rocs.append(Roc.from_scores(genuine=scores[is_mated], impostor=impostor))
        identification_rocs.append(
            Roc.from_scores(genuine=rank1_scores[is_mated], impostor=impostor)
        )

    search_count = min(roc.impostor_count for roc in detection_rocs)
    tpir: dict[str, float | None] = dict.fromkeys(map(format_rate_key, rates))
    reasons = {}
    for rate in rates:
        key = format_rate_key(rate)
        if is_rate_measurable(rate, search_count):
            tpir[key] = float(np.mean([roc.get_tpr(rate) for roc in identification_rocs]))
        else:
            unit = "impostor searches per split"
            reasons[key] = describe_unmeasurable_rate(rate, search_count, unit)
    aucs = [roc.auc for roc in detection_rocs]
    curves = [roc.sample_curve(min_fpr=1 / search_count) for roc in detection_rocs]
    thresholds = [find_thresholds(curves[0].fpr, *scores) for scores in score_sets]
    return {
        "auc": float(np.mean(aucs)),
        "auc_deviation": float(np.std(aucs)),
        "tpir_at_fpir": tpir,
        "reasons": reasons,
        "curve": {
            "fpr": curves[0].fpr.tolist(),
            "tpr": np.mean([curve.tpr for curve in curves], axis=0).tolist(),
            "threshold": np.mean(thresholds, axis=0).tolist(),
        },
    }
