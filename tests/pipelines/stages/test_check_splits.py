import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import factories
from veilmatch.data.attributes import ATTRIBUTE_SCHEMA
from veilmatch.data.layouts.base import Entry
from veilmatch.data.splits import assign_splits
from veilmatch.errors import DataError, SettingsError
from veilmatch.evaluation.searches import sample_validation_galleries
from veilmatch.matching.thresholds import MAX_RATE, MIN_ERRORS
from veilmatch_pipelines.params.schema import parse_params
from veilmatch_pipelines.stages import check_splits, download
from veilmatch_pipelines.workspace import outputs
from veilmatch_pipelines.workspace.creation import load_preset
from workspaces import edit_params, write_noise_images

FACES = parse_params(load_preset("faces"))
# The number of images of each identity.
MIN_SIZES = {"train": [1] * 16, "validation": [4, 4, 1, 1], "calibration": [3, 7], "test": [2, 1]}


def build_images(sizes):
    rows = [
        {"split": split, "identity": f"{split}{n}", "subject": f"{split}{n}", "usable": True}
        for split, image_counts in sizes.items()
        for n, image_count in enumerate(image_counts)
        for _ in range(image_count)
    ]
    return pa.Table.from_pylist(rows)


def get_error(sizes, params=FACES):
    try:
        check_splits.require_split_sizes(build_images(sizes), params, "")
    except DataError as error:
        return str(error)
    return None


@pytest.mark.parametrize(
    ("split", "image_counts", "expected"),
    [
        ("train", [9] * 15, "train has 15 .* train.people_per_batch needs 16"),
        ("validation", [4, 1, 1, 1], "validation has 1 .* validation metric needs 2"),
        ("calibration", [4, 5], "calibration has 20 impostor pairs"),
        ("calibration", [2, 50], "calibration has 20 impostor pairs"),
        ("calibration", [], "calibration has 0 impostor pairs"),
        ("test", [9], "test has 1 .* impostor pair needs 2"),
        ("test", [1, 1], "test has 0 .* genuine pair needs 1"),
    ],
)
def test_each_minimum_is_exact(split, image_counts, expected):
    assert get_error(MIN_SIZES) is None
    assert re.search(expected, get_error(MIN_SIZES | {split: image_counts}))


@pytest.mark.parametrize("image_counts", [[4, 4, 1, 1], [4, 3, 3, 3], [9, 9, 9]])
def test_validation_minimum_matches_siamese_search(image_counts):
    identities = build_images({"validation": image_counts})["identity"].to_pylist()
    galleries = sample_validation_galleries(identities, [True] * len(identities), 1)
    sizes = MIN_SIZES | {"validation": image_counts}
    assert (get_error(sizes) is None) == bool(galleries)
    assert get_error(sizes, FACES.with_values({"tune.enabled": False})) is None


def test_calibration_minimum_matches_library():
    assert int(MIN_ERRORS / MAX_RATE) + 1 == check_splits.MIN_CALIBRATION_PAIRS


def test_estimated_subject_count_suffices_for_most_seeds():
    total = int(re.search(r"about (\d+) subjects with 4 ", get_error({"train": [4]}))[1])

    def count_successes(subject_count):
        entries = [Entry(None, f"s{n}", f"s{n}") for n in range(subject_count)]
        success_count = 0
        for seed in range(100):
            sizes = {}
            for entry in assign_splits(entries, FACES.splits.model_copy(update={"seed": seed})):
                sizes.setdefault(entry.split, []).append(4)
            success_count += get_error(sizes) is None
        return success_count

    assert count_successes(total * 3 // 4) < 82 <= count_successes(total)


def test_error_names_split_with_zero_fraction():
    params = FACES.with_values({"splits.calibration": 0})
    assert "no subjects for calibration" in get_error(MIN_SIZES | {"calibration": []}, params)


def test_small_dataset_stops_before_weights(workspace, run_failing_stages, monkeypatch):
    monkeypatch.setattr(download, "fetch_weights", pytest.fail)
    write_noise_images(workspace / "images", 5, 2)
    edit_params(workspace, {"data.source": "images", "data.layout": "folders"})
    assert "The dataset has 5 subjects" in run_failing_stages("download")


def test_stage_counts_only_usable_crops(workspace):
    for split, image_counts in MIN_SIZES.items():
        table = build_images({split: image_counts}).drop_columns("split")
        usable = [split != "train" or row > 0 for row in range(len(table))]
        outputs.create_directory(outputs.CROPS / split)
        pq.write_table(table.set_column(2, "usable", [usable]), outputs.CROPS / split / "0.parquet")
    with pytest.raises(DataError, match=r"train has 15 .* 1 images are unusable .*rejected\.csv"):
        check_splits.run(FACES)
    check_splits.run(FACES.with_values({"train.people_per_batch": 15}))
    assert outputs.SPLITS_CHECKED.exists()


def test_unknown_group_column_fails_before_training(workspace, monkeypatch):
    monkeypatch.setattr(check_splits, "require_split_sizes", lambda *_: None)
    factories.create_store(outputs.CROPS / "test", 2)
    outputs.MANIFEST.mkdir()
    pq.write_table(ATTRIBUTE_SCHEMA.empty_table(), outputs.MANIFEST / "attributes.parquet")
    with pytest.raises(SettingsError, match="Cannot group by 'sex'"):
        check_splits.run(FACES.with_values({"evaluate.group_by": "sex"}))
