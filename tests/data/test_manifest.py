import csv
import hashlib
import shutil
import sys
import tracemalloc
from pathlib import Path

import pytest

from veilmatch.data import tables
from veilmatch.data.manifest import (
    LocalDataset,
    Manifest,
    build_manifest,
    read_labeled_directory,
)
from veilmatch.data.settings import DataSettings, Source, SplitSettings
from veilmatch.errors import DataError


def build_test_manifest(root, layout="folders", pairs=None, **splits):
    data = DataSettings(layout=layout)
    return build_manifest(data, SplitSettings(**splits), LocalDataset(root, pairs), None)


def get_column(manifest, name):
    return {row["key"]: row[name] for row in manifest.photos.to_pylist()}


def get_subjects(manifest, split):
    return {row["subject"] for row in manifest.photos.to_pylist() if row["split"] == split}


@pytest.fixture
def lfw(make_tree):
    """Ten folds of two subjects each, and one subject that is in no pair."""
    names = [f"{letter}{fold}" for letter in "AB" for fold in range(1, 11)] + ["Extra"]
    root = make_tree(
        *(f"lfw/{name}/{name}_000{n}.jpg" for name in names for n in (1, 2)), root="lfw"
    )
    lines = [f"A{fold}\t1\t2\nA{fold}\t1\tB{fold}\t2\n" for fold in range(1, 11)]
    (root / "pairs.txt").write_text("10\t1\n" + "".join(lines))
    return root


def test_rows_are_sorted_relative_and_reproducible(make_tree, tmp_path, monkeypatch):
    make_tree(*(f"p{n}/{k}.jpg" for n in range(20) for k in (2, 1)), "loose.jpg", "p1/Thumbs.db")
    monkeypatch.chdir(tmp_path)
    manifest = build_test_manifest(Path("set"))
    order = [(row["split"], row["identity"], row["key"]) for row in manifest.photos.to_pylist()]
    assert order == sorted(order)
    assert (len(order), manifest.skipped, len(manifest.pairs)) == (40, 2, 0)
    assert get_column(manifest, "file")["p3/1.jpg"] == "set/p3/1.jpg"
    assert get_column(manifest, "sha256")["p3/1.jpg"] == hashlib.sha256(b"set/p3/1.jpg").hexdigest()

    manifest.write(Path("one"))
    build_test_manifest(Path("set")).write(Path("two"))
    assert Manifest.read(Path("one")) == manifest
    for file in Path("one").iterdir():
        assert file.read_bytes() == Path("two", file.name).read_bytes()
    with pytest.raises(DataError, match="download stage"):
        Manifest.read(Path("set"))


def test_duplicates_and_unreadable_files(make_tree):
    root = make_tree("a/1.jpg", "a/2.jpg", "b/1.jpg")
    shutil.copy(root / "a/1.jpg", root / "a/9.jpg")
    shutil.copy(root / "a/2.jpg", root / "b/2.jpg")
    (root / "b/empty.jpg").touch()
    (root / "b/gone.jpg").symlink_to("nowhere")
    manifest = build_test_manifest(root)
    assert get_column(manifest, "problem") == {
        "a/1.jpg": None,
        "a/2.jpg": "the same image is labeled as a and b",
        "b/1.jpg": None,
        "b/2.jpg": "the same image is labeled as a and b",
        "b/empty.jpg": "the file is empty",
        "b/gone.jpg": "the file cannot be read (No such file or directory)",
    }
    assert manifest.skipped == 1

    (root / "pairs.txt").write_text("a/9.jpg b/1.jpg")
    paired = read_labeled_directory(root, root / "pairs.txt")
    assert get_column(paired, "key").keys() & {"a/1.jpg", "a/9.jpg"} == {"a/9.jpg"}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject such names")
def test_colliding_and_non_utf8_names(make_tree):
    problems = get_column(
        build_test_manifest(make_tree("é/1.jpg", "e\u0301/1.jpg", "caf\udce9/1.jpg")), "problem"
    )
    assert [key for key, problem in problems.items() if not problem] == ["é/1.jpg", "é/1.jpg~2"]
    assert "UTF-8" in problems["caf\\udce9/1.jpg"]


def test_two_eyes_in_one_file_are_not_duplicates(make_tree):
    manifest = build_test_manifest(make_tree("007/S4007D00.jpg"), "casia-distance", by_eye=True)
    assert get_column(manifest, "pick") == {"007/S4007D00.jpg#1": "1", "007/S4007D00.jpg#2": "2"}
    assert set(get_column(manifest, "problem").values()) == {None}


@pytest.mark.parametrize("subdirectory", ["", "lfw"])
def test_lfw_test_split_is_last_five_folds(lfw, subdirectory):
    manifest = build_test_manifest(lfw / subdirectory, "lfw", test=0.7)
    assert get_subjects(manifest, "test") == {f"{c}{fold}" for c in "AB" for fold in range(6, 11)}
    assert manifest.pairs["fold"].to_pylist() == [6, 6, 7, 7, 8, 8, 9, 9, 10, 10]
    assert manifest.pairs.to_pylist()[1] == {
        "first": "A6/A6_0001.jpg",
        "second": "B6/B6_0002.jpg",
        "same": False,
        "fold": 6,
    }
    assert set(get_column(manifest, "pick").values()) == {"central"}


def test_lfw_full_test_split_and_missing_pairs(lfw):
    assert len(build_test_manifest(lfw, "lfw", validation=0, calibration=0, test=1).pairs) == 20
    (lfw / "pairs.txt").unlink()
    with pytest.raises(DataError, match=r"data\.pairs"):
        build_test_manifest(lfw, "lfw")


def test_separate_test_dataset_is_whole_test_split(make_tree, lfw):
    root = make_tree(*(f"A{n}/A{n}_0001.jpg" for n in range(30)), "extra/1.jpg")
    data = DataSettings(test=Source(layout="lfw"))
    manifest = build_manifest(data, SplitSettings(), LocalDataset(root), LocalDataset(lfw))
    assert get_subjects(manifest, "test") == {f"test:{p.name}" for p in (lfw / "lfw").iterdir()}
    assert len(get_column(manifest, "key")) == len(manifest.photos) == 31 + 42
    assert set(manifest.pairs["fold"].to_pylist()) == set(range(1, 11))
    assert set(manifest.pairs["first"].to_pylist()) <= get_column(manifest, "key").keys()
    assert [key for key, problem in get_column(manifest, "problem").items() if problem] == [
        "extra/1.jpg"
    ]


def test_lfw_test_subjects_are_dropped_with_test_dataset(make_tree, lfw):
    data = DataSettings(layout="lfw", test=Source())
    manifest = build_manifest(
        data, SplitSettings(), LocalDataset(lfw), LocalDataset(make_tree("x/1.jpg"))
    )
    assert {"A5", "A6"} & set(get_column(manifest, "subject").values()) == {"A5"}
    assert (get_subjects(manifest, "test"), len(manifest.pairs)) == ({"test:x"}, 0)


def test_pair_paths_and_labels_are_validated(make_tree, tmp_path):
    root, file = make_tree("all/a/1.jpg", "all/a/2.jpg", "all/b/1.jpg"), tmp_path / "pairs.txt"
    file.write_text(f"a/1.jpg all/a/2.jpg\nset/all/a/1.jpg\t{root}/all/b/1.jpg\n")
    pairs = read_labeled_directory(root, file).pairs.to_pydict()
    assert (pairs["second"], pairs["same"]) == (["a/2.jpg", "b/1.jpg"], [True, False])
    for text, cause in {"a/1.jpg c/1.jpg": "not among", "a/1.jpg b/1.jpg 1": "labeled 1"}.items():
        file.write_text(f"\n{text}")
        with pytest.raises(DataError, match=f"pairs.txt, line 2: .*{cause}"):
            read_labeled_directory(root, file)


def test_real_datasets(shared_data):
    mfr2 = read_labeled_directory(shared_data / "mfr2", shared_data / "mfr2/pairs.txt")
    assert (len(mfr2.photos), len(get_subjects(mfr2, "test")), len(mfr2.pairs)) == (269, 53, 848)
    assert len(read_labeled_directory(shared_data / "orl", None).photos) == 400
    iitd = build_test_manifest(shared_data / "iitd", "iris", test_subjects=(91, 180))
    assert get_subjects(iitd, "test") == {f"{n:03d}" for n in range(91, 181)}
    assert len(iitd.photos) == len(set(iitd.photos["sha256"].to_pylist())) == 1791


def test_real_lfw(shared_data):
    manifest = build_test_manifest(shared_data / "lfw", "lfw")
    lines = (shared_data / "lfw/pairs.txt").read_text().splitlines()[3001:]
    expected = {word for line in lines for word in line.split() if not word.isdigit()}
    assert get_subjects(manifest, "test") == expected
    assert (len(manifest.photos), len(manifest.pairs)) == (13233, 3000)


def test_sizes_are_recorded_and_oversized_file_is_not_read(make_tree):
    root = make_tree("a/1.jpg", "a/2.jpg")
    with (root / "a/2.jpg").open("wb") as stream:
        stream.truncate(2**30 + 1)  # a sparse file
    manifest = build_test_manifest(root)
    assert get_column(manifest, "bytes") == {
        "a/1.jpg": (root / "a/1.jpg").stat().st_size,
        "a/2.jpg": None,
    }
    assert "limit of 1 GiB" in get_column(manifest, "problem")["a/2.jpg"]
    assert get_column(manifest, "sha256")["a/2.jpg"] is None


def test_python_memory_per_image_is_bounded(make_tree, monkeypatch):
    monkeypatch.setattr(tables, "ROW_BATCH_SIZE", 64)

    def measure_peak_bytes(subject_count):
        root = make_tree(
            *(f"p{n}/{k}.jpg" for n in range(subject_count) for k in range(50)),
            root=f"s{subject_count}",
        )
        tracemalloc.start()
        try:
            assert len(build_test_manifest(root).photos) == 50 * subject_count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    measure_peak_bytes(1)  # triggers lazy imports
    assert (measure_peak_bytes(90) - measure_peak_bytes(10)) / (80 * 50) < 400  # a path takes 150


def test_pairs_match_name_variants(make_tree):
    root = make_tree("A\xa0L/1.jpg", "A\xa0L/2.jpg", "A L/1.jpg", "Bo/1.jpg")
    (root / "pairs.txt").write_text("A\xa0L/1.jpg\tA L/1.jpg\n\ufeffBo/1.jpg\tA L\u200b/2.jpg\n")
    manifest = read_labeled_directory(root, root / "pairs.txt")
    files = get_column(manifest, "file")
    assert [
        (files[p["first"]], files[p["second"]], p["same"]) for p in manifest.pairs.to_pylist()
    ] == [
        (f"{root}/A\xa0L/1.jpg", f"{root}/A L/1.jpg", True),
        (f"{root}/Bo/1.jpg", f"{root}/A\xa0L/2.jpg", False),
    ]


def test_skipped_paths_are_logged_and_written(make_tree, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(make_tree("a/1.jpg", "b/1.jpg", "=loose.jpg", "a/é.txt"))
    shutil.copy("a/1.jpg", "a/2.jpg")
    with caplog.at_level("DEBUG", "veilmatch.skipped"):
        manifest = build_test_manifest(Path(), exclude=("b",))
    expected = [
        ["=loose.jpg", "not labeled by the folders layout"],
        ["a/2.jpg", "duplicate of a/1.jpg"],
        ["a/é.txt", ".txt is not an image extension"],
        ["b/1.jpg", "its subject is excluded from every split"],
    ]
    assert manifest.skipped == 4
    assert caplog.messages == [f"Skipped {path}: {reason}" for path, reason in expected]
    manifest.write(tmp_path)
    rows = list(csv.reader((tmp_path / "skipped.csv").read_text("utf-8-sig").splitlines()))
    assert rows == [["path", "reason"], ["'=loose.jpg", expected[0][1]], *expected[1:]]
