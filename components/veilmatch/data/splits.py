"""Hash-based assignment of subjects to splits, which is stable when data is added."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace

from veilmatch.data.layouts.base import Entry, Split
from veilmatch.data.settings import SplitSettings
from veilmatch.errors import DataError, SettingsError
from veilmatch.io.text import normalize_stored_name


def draw_split(subject: str, settings: SplitSettings, test_fraction: float) -> Split:
    """Return the split that the hash of `settings.seed` and `subject` selects."""
    digest = hashlib.sha256(f"{settings.seed}:{subject}".encode(errors="surrogateescape")).digest()
    quantile = int.from_bytes(digest[:6]) / 2**48
    # Test takes the top of the range, so changing another fraction moves no test subject.
    if quantile >= 1 - test_fraction:
        return "test"
    if quantile < settings.validation:
        return "validation"
    if quantile < settings.validation + settings.calibration:
        return "calibration"
    return "train"


def assign_splits(
    entries: Sequence[Entry], settings: SplitSettings, *, has_test_dataset: bool = False
) -> list[Entry]:
    """Return `entries` with splits, without excluded subjects.

    A split that the layout specifies applies to the whole subject. With `has_test_dataset`, no
    subject is drawn for testing, and the layout's test subjects are dropped so that none is
    trained on.
    """
    if has_test_dataset and (settings.by_eye or settings.test_subjects):
        raise SettingsError(
            "data.test is the whole test split, so by_eye and test_subjects cannot select it. "
            "Remove one or the other."
        )
    excluded = set(map(normalize_stored_name, settings.exclude))
    if unknown := excluded - {entry.subject for entry in entries}:
        raise DataError(
            f"splits.exclude names {', '.join(sorted(unknown))}, and the dataset has no such "
            "subject. Spell each name as the dataset does."
        )
    entries = [entry for entry in entries if entry.subject not in excluded]
    if settings.test_fraction == 1 and not has_test_dataset:
        return [replace(entry, split="test") for entry in entries]

    def get_group(entry: Entry) -> str:
        return entry.identity if settings.by_eye else entry.subject

    fixed: dict[str, Split] = {}
    explicit = [(get_group(entry), entry.split) for entry in entries if entry.split]
    explicit += [(name, "test") for name in _select_test_groups(entries, settings)]
    for name, split in explicit:
        if fixed.setdefault(name, split) != split:
            raise DataError(
                f"{name} is assigned to both {fixed[name]} and {split}, but splits must be "
                "subject-disjoint. Assign each subject to one split."
            )
    test_fraction = 0.0 if has_test_dataset or "test" in fixed.values() else settings.test_fraction

    assigned = []
    for entry in entries:
        split = fixed.get(get_group(entry)) or draw_split(entry.subject, settings, test_fraction)
        if split == "calibration" and settings.validation_calibrates:
            split = "validation"
        if not (has_test_dataset and split == "test"):
            assigned.append(replace(entry, split=split))
    return assigned


def _select_test_groups(entries: Sequence[Entry], settings: SplitSettings) -> list[str]:
    """Return the identities that `by_eye` selects, or the subjects that `test_subjects` does."""
    if settings.by_eye:
        if unknown := next((entry for entry in entries if entry.eye is None), None):
            raise DataError(
                f"{unknown.path}: by_eye needs to know which eye this is. Use an iris layout or a "
                "manifest with an eye column, or disable by_eye."
            )
        return sorted({entry.identity for entry in entries if entry.eye == "right"})
    if settings.test_subjects is None:
        return []
    first, last = settings.test_subjects
    subjects = sorted({entry.subject for entry in entries})
    selected = [
        subject
        for subject in subjects
        if (match := re.search(r"(\d+)(?:\.0)?$", subject)) and first <= int(match[1]) <= last
    ]
    if not selected:
        raise DataError(
            f"test_subjects selects numbers {first} to {last}, but the subjects range from "
            f"{subjects[0]} to {subjects[-1]}. Change the range, or set it to null to test on a "
            "fraction of the subjects."
        )
    return selected
