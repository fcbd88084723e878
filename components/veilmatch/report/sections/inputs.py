"""The run's inputs: example pairs, data splits and settings."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from veilmatch.report.blocks import Block, Cell, Collapsible, Section, Table
from veilmatch.report.plots import encode_webp
from veilmatch.report.results import Results
from veilmatch.report.style import flatten_settings, format_setting

OUTCOMES = {
    (True, True): Cell("✓ true match", highlight="good"),
    (False, False): Cell("✓ true non-match", highlight="good"),
    (True, False): Cell("✗ false non-match", highlight="bad"),
    (False, True): Cell("✗ false match", highlight="bad"),
}
SPLITS = ("train", "validation", "calibration", "test")
FAILURE_LABELS = {
    "not_found": "No usable {trait}",
    "several": "More than one {trait}",
    "too_large": "Too large",
    "unreadable": "Unreadable",
}
MAX_LISTED_FILES = 100  # for each failure code
# The userinfo, and the query, which may hold a signature.
URL_SECRETS = re.compile(r"(?<=://)[^/]*@|\?.*")


def build_examples_section(results: Results) -> Section:
    blocks = []
    for index, example in enumerate(results.examples):
        image = encode_webp(example.title, example.image)
        outcome = OUTCOMES[example.is_genuine, example.accepted]
        is_open = index == min(1, len(results.examples) - 1)  # the first occluded pair
        blocks.append(Collapsible(example.title, [image], outcome, is_open))
    introduction = (
        "The median and worst test pairs, decided at the model’s own threshold. "
        "This page embeds their images and file names."
    )
    return Section("Example matches", introduction, blocks)


def build_data_section(results: Results) -> Section:
    rejected_counts = Counter(row["split"] for row in results.rejected)
    rows = []
    for split in SPLITS:
        if size := results.splits.get(split):
            counts = [size["people"], size["identities"], size["photos"]]
            counts += [size["photos"] - rejected_counts[split], rejected_counts[split]]
            rows.append([Cell(split.capitalize()), *(Cell(f"{count:,}") for count in counts)])
    caption = (
        f"Files skipped (not images, duplicates, outside the layout): {results.skipped:,}."
        if results.skipped
        else ""
    )
    columns = ["Split", "Subjects", "Identities", "Images", "Usable", "Rejected"]
    blocks: list[Block] = [Table("", columns, {"": rows}, caption)] if rows else []
    files_by_code: dict[str, list[Mapping[str, str]]] = defaultdict(list)
    for row in results.rejected:
        files_by_code[row["code"]].append(row)
    for code, files in sorted(files_by_code.items(), key=lambda item: -len(item[1])):
        file_rows = [
            [Cell(row[k]) for k in ("key", "split", "reason")] for row in files[:MAX_LISTED_FILES]
        ]
        note = "See rejected.csv for the full list." if files[MAX_LISTED_FILES:] else ""
        table = Table("", ["File", "Split", "Reason"], {"": file_rows}, note, is_text=True)
        title = FAILURE_LABELS.get(code, "Unusable").format(trait=results.subject)
        blocks.append(Collapsible(title, [table], Cell(f"{len(files):,} rejected")))
    introduction = "No identity is in two splits. A rejected test image counts as a failure."
    if results.duplicates:
        blocks.append(_build_duplicates_block(results.duplicates))
    elif results.duplicates is not None:
        introduction += " No duplicate of a test image was found in another split."
    return Section("Data", introduction, blocks)


def _build_duplicates_block(duplicates: Sequence[Mapping[str, str]]) -> Block:
    keys = ("test_key", "other_key", "other_split", "kind", "similarity")
    rows = [[Cell(row[key]) for key in keys] for row in duplicates[:MAX_LISTED_FILES]]
    caption = (
        "Identical files are rejected from both splits. Similar crops are still used. "
        "See duplicates.csv for the full list."
    )
    columns = ["Test image", "Duplicate", "Its split", "Kind", "Similarity"]
    table = Table("", columns, {"": rows}, caption, is_text=True)
    badge = Cell(f"{len(duplicates):,} found", highlight="bad")
    return Collapsible("Test images with a duplicate in another split", [table], badge, True)


def build_settings_section(results: Results) -> Section:
    tuned_keys = {name for values in results.best_values.values() for name in values}
    groups: dict[str, list[list[Cell]]] = defaultdict(list)
    for name, value in flatten_settings(results.settings).items():
        text = format_setting(value)
        text = URL_SECRETS.sub("", text) if "://" in text else text
        row = [Cell(name), Cell(text, "chosen by tuning" if name in tuned_keys else "")]
        groups[name.rpartition(".")[0].partition(".")[0]].append(row)
    table = Table("", ["Setting", "Value"], dict(groups), is_text=True)
    introduction = "The settings of this run, including defaults."
    return Section(
        "Settings", introduction, [Collapsible("All settings", [table])] if groups else []
    )
