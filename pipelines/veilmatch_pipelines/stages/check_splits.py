"""Checks that each split has enough identities for the later stages."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from veilmatch.data.attributes import GroupLabels
from veilmatch.data.manifest import Manifest
from veilmatch.data.shards import CropStore
from veilmatch.errors import DataError
from veilmatch_pipelines.params.schema import Params
from veilmatch_pipelines.workspace import outputs

MIN_CALIBRATION_PAIRS = 21  # impostor pairs that support a threshold at the highest rate
MAX_CALIBRATION_IMAGES = 10  # per identity
SIMULATED_SEED_COUNT = 2000
SUCCESS_PROBABILITY = 0.9


class Requirement(NamedTuple):
    split: str
    purpose: str
    identity_count: int
    min_usable_images: int  # per identity
    min_images: int = 0  # per identity, including rejected ones


def run(params: Params) -> None:
    tables = []
    for split in outputs.SPLITS:
        for file in sorted((outputs.CROPS / split).glob("*.parquet")):
            table = pq.ParquetFile(file).read(["identity", "subject", "usable"])
            tables.append(table.append_column("split", pa.repeat(split, len(table))))
    require_split_sizes(pa.concat_tables(tables), params, f"see {outputs.REJECTED}")
    if column := params.evaluate.group_by:  # an invalid one must fail before training
        keys = CropStore.open(outputs.CROPS / "test").keys
        GroupLabels.build(Manifest.read_attributes(outputs.MANIFEST), column, keys)
    outputs.write_json(outputs.SPLITS_CHECKED, True)


def require_split_sizes(images: pa.Table, params: Params, rejection_hint: str) -> None:
    """Raise DataError, with an estimate of the dataset size needed, if a split is too small.

    `images` has one row per image, with the columns `split`, `identity`, `subject` and `usable`.
    `rejection_hint` tells the user why images are unusable.
    """
    counts = images.group_by(["split", "identity"]).aggregate(
        [("usable", "sum"), ([], "count_all")]
    )
    splits, usable_counts, image_counts = (
        counts[name].to_numpy() for name in ("split", "usable_sum", "count_all")
    )
    requirements = list(_list_requirements(params))
    shortfalls: dict[str, str] = {}  # the first of each split
    for split, purpose, identity_count, min_usable, min_images in requirements:
        is_eligible = (usable_counts >= min_usable) & (image_counts >= min_images)
        if (eligible_count := np.sum(is_eligible & (splits == split))) < identity_count:
            shortfalls.setdefault(
                split,
                f"{split} has {eligible_count} with {max(min_usable, min_images, 1)} or more "
                f"usable images, and {purpose} needs {identity_count}",
            )
    images_per_identity = max(2, *(max(r.min_usable_images, r.min_images) for r in requirements))
    if params.train.enabled:
        split = params.calibration_split
        pair_count = _count_calibration_pairs(usable_counts[splits == split], params)
        if pair_count < MIN_CALIBRATION_PAIRS:
            shortfalls.setdefault(
                split,
                f"{split} has {pair_count} impostor pairs among at most calibrate.max_photos "
                f"images, and calibration needs {MIN_CALIBRATION_PAIRS}",
            )
        identity_count = 2
        while math.comb(identity_count, 2) * images_per_identity**2 < MIN_CALIBRATION_PAIRS:
            identity_count += 1
        requirements.append(Requirement(split, "calibration", identity_count, images_per_identity))
    if not shortfalls:
        return
    subject_count = len(images["subject"].unique())
    identities_per_subject = 1 if params.splits.by_eye else round(len(counts) / subject_count)
    rejected_count = len(images) - usable_counts.sum()
    raise DataError(
        f"Too few identities: {'; '.join(shortfalls.values())}. "
        f"The dataset has {subject_count} subjects"
        + (f"; {rejected_count} images are unusable ({rejection_hint})" if rejected_count else "")
        + ". "
        + _describe_remedy(
            requirements, params, max(1, identities_per_subject), images_per_identity
        )
    )


def _list_requirements(params: Params) -> Iterator[Requirement]:
    def get_max_value(name: str) -> int:
        space = params.spaces.get(f"train.{name}") if params.tune.enabled else None
        return max(space.extremes) if space else getattr(params.train, name)

    if params.train.enabled:
        batch_size, min_images = get_max_value("people_per_batch"), get_max_value("min_photos")
        yield Requirement("train", "train.people_per_batch", batch_size, min_images)
        yield Requirement("validation", "the validation metric", 2, 2)
    is_searched = any(name.startswith("siamese.") for name in params.spaces)
    if is_searched and params.features.enabled and params.tune.enabled:
        yield Requirement("validation", "the `siamese` search", 2, 2, min_images=4)
        yield Requirement("validation", "the `siamese` search", 4, 0)
    yield Requirement("test", "an impostor pair", 2, 1)
    yield Requirement("test", "a genuine pair", 1, 2)


def _count_calibration_pairs(usable_counts: NDArray[np.uint64], params: Params) -> int:
    """Return the impostor pairs in calibration's sample, which it fills identity by identity."""
    counts = np.minimum(usable_counts.astype(np.int64), MAX_CALIBRATION_IMAGES)
    counts = np.diff(np.minimum(counts.cumsum(), params.calibrate.max_photos), prepend=0)
    return int(counts.sum() ** 2 - np.square(counts).sum()) // 2


def _describe_remedy(
    requirements: list[Requirement], params: Params, identities_per_subject: int, image_count: int
) -> str:
    """Estimate the subject count by simulating the random assignment of subjects to splits."""
    settings = params.splits
    test_fraction = 0.0 if params.data.test else settings.test_fraction
    fractions = {"validation": settings.validation, "calibration": 0.0, "test": test_fraction}
    fractions[params.calibration_split] += settings.calibration
    fractions["train"] = max(0.0, 1 - sum(fractions.values()))
    min_subjects = dict.fromkeys(fractions, 0)
    for split, _, identity_count, *_ in requirements:
        if fractions[split] > 1e-6:
            subject_count = math.ceil(identity_count / identities_per_subject)
            min_subjects[split] = max(min_subjects[split], subject_count)
        elif split != "test":  # a rule, the layout or data.test may select the test subjects
            return f"The fractions in `splits` leave no subjects for {split}. Change them."
    generator, total = np.random.default_rng(0), sum(min_subjects.values())
    while True:
        sizes = generator.multinomial(total, list(fractions.values()), SIMULATED_SEED_COUNT)
        if (sizes >= list(min_subjects.values())).all(axis=1).mean() >= SUCCESS_PROBABILITY:
            break
        total = math.ceil(total * 1.02)
    return (
        f"With the fractions in `splits`, about {total} subjects with {image_count} usable images "
        f"per identity suffice for {SUCCESS_PROBABILITY:.0%} of the values of splits.seed"
        f"{'' if test_fraction else ', in addition to the test subjects'}. Add subjects or images, "
        "or change those fractions or splits.seed."
    )
