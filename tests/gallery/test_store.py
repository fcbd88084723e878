"""Tests of the gallery file, with synthetic templates."""

import os
import shutil
import signal
import sqlite3
import stat
import subprocess
import sys
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from synthetic_references import MODEL, make_references
from veilmatch import Gallery, GalleryError, ModelMismatch
from veilmatch.gallery import store
from veilmatch.gallery.database import open_transaction
from veilmatch.gallery.store import ModelIdentity

PRELUDE = """
import os, resource, signal, sys
from synthetic_references import MODEL, make_references
from veilmatch import Gallery, GalleryError
gallery = Gallery(sys.argv[1])
"""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "subjects.gallery"


@pytest.fixture
def gallery(file):
    gallery = Gallery(file)
    gallery.add(MODEL, make_references("Ada", 2) + make_references("Grace", 3))
    return gallery


def start_process(code, file, *arguments):
    command = [sys.executable, "-c", PRELUDE + code, file, *arguments]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def wait_for_process(process):
    return process.communicate(timeout=120)[0], process.returncode


def count_references(file):
    return {subject.name: subject.photos for subject in Gallery(file).people()}


def test_templates_round_trip(gallery):
    snapshot = Gallery(gallery.path).read_snapshot(MODEL)
    assert snapshot.names == ("Ada",) * 2 + ("Grace",) * 3
    for row, reference in enumerate(make_references("Ada", 2) + make_references("Grace", 3)):
        for name, values in reference.fields.items():
            np.testing.assert_array_equal(snapshot.fields[name][row], values, strict=True)


def test_file_matches_documented_format(gallery):
    with closing(sqlite3.connect(gallery.path)) as database:
        assert database.execute("PRAGMA application_id").fetchone() == (0x5645494C,)
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
        (template,) = database.execute("SELECT template FROM photos ORDER BY id").fetchone()
    expected = np.concatenate([v.ravel() for v in make_references("Ada", 1)[0].fields.values()])
    np.testing.assert_array_equal(np.frombuffer(template, "<f4"), expected)


def test_duplicate_digest_returns_existing_subject(gallery):
    before = gallery.path.read_bytes()
    [reference] = make_references("Ada", 1)
    assert gallery.add(MODEL, [reference, reference._replace(name="Eve")]) == ["Ada", "Ada"]
    assert gallery.path.read_bytes() == before
    assert gallery.add(MODEL, make_references("Eve", 1) * 2) == [None, "Eve"]


@pytest.mark.parametrize("file_exists", [False, True])
def test_file_mode_is_owner_only(file, file_exists):
    umask = os.umask(0)
    try:
        if file_exists:
            file.touch()
        Gallery(file).add(MODEL, make_references("Ada", 1) + make_references("Grace", 1))
        Gallery(file).forget("Ada")
    finally:
        os.umask(umask)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    "name", ["Zoë", "김연아", 'O\'Brien "x"; DROP TABLE photos', "<b>%", "007"]
)
def test_names_match_in_nfc_and_nfd(tmp_path, name):
    gallery = Gallery(tmp_path / "새 폴더" / "a?b#c%20 'd'.gallery")
    gallery.add(
        MODEL, make_references(unicodedata.normalize("NFD", name), 2) + make_references("Ada", 1)
    )
    assert count_references(gallery.path) == {name: 2, "Ada": 1}
    assert gallery.forget(f" {name} ") == 2
    assert count_references(gallery.path) == {"Ada": 1}


@pytest.mark.parametrize("name", ["", "  ", "\u200b\xa0", "x" * 256, "caf\udce9"])
def test_invalid_name_rolls_back_batch(gallery, name):
    with pytest.raises(GalleryError, match="name"):
        gallery.add(
            MODEL, [*make_references("Eve", 1), make_references("Bob", 1)[0]._replace(name=name)]
        )
    assert count_references(gallery.path) == {"Ada": 2, "Grace": 3}


def test_forget_erases_all_subject_bytes(file):
    """Shuffled insertion of many subjects makes SQLite move rows between pages."""
    rng = np.random.default_rng(0)
    names = [f"subject-{index:03}-{rng.bytes(8).hex()}" for index in range(150)]
    references = [
        reference for name in names for reference in make_references(name, 4, node_count=3)
    ]
    gallery = Gallery(file)
    for rows in np.array_split(rng.permutation(len(references)), 6):
        gallery.add(MODEL, [references[row] for row in rows])
    gallery.write_cache_entry(gallery.read_snapshot(MODEL), "fitted", b"derived data")
    for name in rng.permutation(names)[:40].tolist():
        fragments = [name.encode()]
        for reference in make_references(name, 4, node_count=3):
            fragments += [
                reference.digest,
                *(v.tobytes()[:16] for v in reference.fields.values() if v.size),
            ]
        assert all(fragment in file.read_bytes() for fragment in fragments[:2])
        gallery.forget(name)
        stored = file.read_bytes()
        assert [fragment for fragment in fragments if fragment in stored] == []
    assert b"derived data" not in stored
    assert list(file.parent.iterdir()) == [file]
    assert len(gallery.read_snapshot(MODEL)) == 110 * 4


def test_forget_unknown_name_leaves_file_unchanged(gallery):
    before = gallery.path.read_bytes()
    with pytest.raises(GalleryError, match='Did you mean "Grace"'):
        gallery.forget("grace")
    assert gallery.path.read_bytes() == before


@pytest.mark.parametrize("is_first_enrollment", [False, True])
def test_killed_writer_is_rolled_back(file, is_first_enrollment):
    before = {} if is_first_enrollment else {"Ada": 2}
    Gallery(file).add(MODEL, make_references("Ada", before.get("Ada", 0)))
    script = """
class KillingList(list):
    def __iter__(self):
        yield from super().__iter__()
        os.kill(os.getpid(), signal.SIGKILL)
gallery.add(MODEL, KillingList(make_references("Eve", 1500)))
"""
    assert wait_for_process(start_process(script, file))[1] == -signal.SIGKILL
    journal = Path(f"{file}-journal")
    assert file.stat().st_size > 1_000_000, "the kill must interrupt the write"
    assert stat.S_IMODE(journal.stat().st_mode) == 0o600
    assert count_references(file) == before
    Gallery(file).add(MODEL, make_references("Eve", 1))
    assert count_references(file) == before | {"Eve": 1}
    assert not journal.exists()


def test_interrupted_vacuum_resumes_on_next_forget(gallery, monkeypatch):
    script = """
from veilmatch.gallery import store
store.vacuum_database = lambda path: os.kill(os.getpid(), signal.SIGKILL)
gallery.forget("Ada")
"""
    assert wait_for_process(start_process(script, gallery.path))[1] == -signal.SIGKILL
    assert count_references(gallery.path) == {"Grace": 3}
    vacuumed_paths = []
    monkeypatch.setattr(store, "vacuum_database", vacuumed_paths.append)
    for _ in range(2):
        with pytest.raises(GalleryError, match="no subject named"):
            gallery.forget("Ada")
    assert vacuumed_paths == [gallery.path]


def test_full_disk_preserves_references(gallery):
    script = """
size_limit = gallery.path.stat().st_size + 50_000
resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit))
try:
    gallery.add(MODEL, make_references("Eve", 100))
except GalleryError as error:
    print(error)
"""
    output, status = wait_for_process(start_process(script, gallery.path))
    assert status == 0
    assert "disk is full" in output
    assert gallery.read_snapshot(MODEL).names == ("Ada",) * 2 + ("Grace",) * 3


def test_concurrent_writers_preserve_references(file):
    script = """
for index, reference in enumerate(make_references(sys.argv[2], 25)):
    gallery.add(MODEL, [reference, *make_references("Shared", index + 1)[-1:]])
    if index % 8 == 0:
        gallery.add(MODEL, make_references(sys.argv[2] + "'s guest", 1))
        gallery.forget(sys.argv[2] + "'s guest")
"""
    writers = [start_process(script, file, name) for name in ("Ada", "Grace")]
    assert [wait_for_process(writer)[1] for writer in writers] == [0, 0]
    assert count_references(file) == {"Ada": 25, "Grace": 25, "Shared": 25}


def test_gallery_is_thread_safe(file):
    gallery = Gallery(file)

    def enroll_and_count(name):
        gallery.add(MODEL, make_references(name, 2))
        return gallery.read_snapshot(MODEL).names.count(name)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(enroll_and_count, "abcdefghijkl")) == [2] * 12


def test_snapshot_is_cached_until_file_changes(gallery, tmp_path):
    first = gallery.read_snapshot(MODEL)
    assert gallery.read_snapshot(MODEL) is first
    backup = shutil.copy(gallery.path, tmp_path / "backup")
    other = Gallery(gallery.path)
    other.add(MODEL, make_references("Eve", 1))
    assert gallery.read_snapshot(MODEL).names == (*first.names, "Eve")
    shutil.copy(backup, gallery.path)
    other.add(MODEL, make_references("Bob", 2))
    assert gallery.read_snapshot(MODEL).names == (*first.names, "Bob", "Bob")
    other.forget("Ada")
    assert gallery.read_snapshot(MODEL).names == ("Grace",) * 3 + ("Bob",) * 2


def test_snapshot_reads_appended_templates_once(file, monkeypatch):
    gallery, reads, read = Gallery(file), [], np.frombuffer
    monkeypatch.setattr(np, "frombuffer", lambda *arguments: reads.append(1) or read(*arguments))
    for name in "abcdef":
        gallery.add(MODEL, make_references(name, 5))
        snapshot = gallery.read_snapshot(MODEL)
    assert len(reads) == 30
    np.testing.assert_equal(snapshot.fields, Gallery(file).read_snapshot(MODEL).fields)


def test_cache_entry_is_invalidated_by_changes(gallery):
    old = gallery.read_snapshot(MODEL)
    gallery.write_cache_entry(old, "fitted", b"weights")
    assert Gallery(gallery.path).read_cache_entry(old, "fitted") == b"weights"
    assert gallery.read_cache_entry(old, "another key") is None
    gallery.add(MODEL, make_references("Eve", 1))
    assert gallery.read_cache_entry(gallery.read_snapshot(MODEL), "fitted") is None
    gallery.forget("Ada")
    gallery.write_cache_entry(old, "fitted", b"a fit in progress")
    assert b"in progress" not in gallery.path.read_bytes()


def test_snapshot_succeeds_while_write_locked(gallery):
    with open_transaction(gallery.path, "write"):
        snapshot = gallery.read_snapshot(MODEL)
        gallery.write_cache_entry(snapshot, "fitted", b"weights")
    assert gallery.read_cache_entry(snapshot, "fitted") is None


def test_model_mismatch_names_both_models(gallery):
    other = ModelIdentity("b" * 64, "/models/second")
    for operation in (
        lambda: gallery.read_snapshot(other),
        lambda: gallery.add(other, make_references("Eve", 1)),
    ):
        with pytest.raises(ModelMismatch, match=r"aaaaaaaaaaaa.*/first.*/second.*bbbbbbbbbbbb"):
            operation()


def list_operations(gallery):
    yield gallery.people
    yield lambda: gallery.forget("Ada")
    yield lambda: gallery.read_snapshot(MODEL)


def test_only_add_creates_file(file):
    for operation in list_operations(Gallery(file)):
        with pytest.raises(GalleryError, match="no such gallery"):
            operation()
    assert not file.exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\xff\xd8\xff\xe0 an image" * 200, "not a veilmatch gallery"),
        (b"\n", "not a veilmatch gallery"),
        ("CREATE TABLE photos (name)", "not a veilmatch gallery"),
        ("PRAGMA journal_mode = WAL; CREATE TABLE notes (text)", "not a veilmatch gallery"),
        ("PRAGMA application_id = 1447381324; PRAGMA user_version = 2", "Upgrade veilmatch"),
    ],
)
def test_foreign_file_is_rejected_unmodified(file, content, message):
    if isinstance(content, bytes):
        file.write_bytes(content)
    else:
        with closing(sqlite3.connect(file)) as database:
            database.executescript(content)
    before = file.read_bytes(), file.stat().st_mode
    gallery = Gallery(file)
    for operation in (
        *list_operations(gallery),
        lambda: gallery.add(MODEL, make_references("Ada", 1)),
    ):
        with pytest.raises(GalleryError, match=message):
            operation()
    assert (file.read_bytes(), file.stat().st_mode) == before
    assert list(file.parent.iterdir()) == [file]


def test_corrupt_file_raises(gallery):
    original = gallery.path.read_bytes()
    floats = make_references("Grace", 1)[0].fields["vector"].tobytes()[:8]
    gallery.path.write_bytes(original.replace(floats, b"\x7f" * 8))
    with pytest.raises(GalleryError, match='template of "Grace" is corrupt'):
        gallery.read_snapshot(MODEL)
    gallery.forget("Grace")
    assert gallery.read_snapshot(MODEL).names == ("Ada", "Ada")
    gallery.path.write_bytes(original[: len(original) // 2])
    with pytest.raises(GalleryError, match="is corrupt"):
        gallery.people()


def store_raw_names(gallery, names):
    """Respell the stored names, one per reference, as releases without normalization could."""
    with closing(sqlite3.connect(gallery.path, autocommit=True)) as database:
        rows = [(name, index) for index, name in enumerate(names, 1)]
        database.executemany("UPDATE photos SET name = ? WHERE id = ?", rows)


VARIANTS = ["Ada\xa0L", "Grace", "\ufeffAda L", "Ada  L\u200b", "Ada L"]


def test_name_variants_enroll_as_one_subject(file):
    Gallery(file).add(MODEL, [make_references(name, 1)[0] for name in VARIANTS])
    assert Gallery(file).read_snapshot(MODEL).stored_names == {"Ada L", "Grace"}


def test_stored_name_variants_are_merged_and_all_erased(gallery):
    store_raw_names(gallery, VARIANTS)
    assert count_references(gallery.path) == {"Ada L": 4, "Grace": 1}
    assert gallery.read_snapshot(MODEL).subject_indices.tolist() == [0, 1, 0, 0, 0]
    assert gallery.add(MODEL, make_references("Ada", 1)) == ["Ada L"]
    assert gallery.forget("Ada\u2009L") == 4
    assert b"Ada" not in gallery.path.read_bytes()
    assert gallery.read_snapshot(MODEL).names == ("Grace",)


def test_invisible_stored_name_is_listed_escaped_and_can_be_erased(gallery):
    store_raw_names(gallery, ["\u200b"] * 2)
    assert count_references(gallery.path) == {"\\u200b": 2, "Grace": 3}
    assert gallery.forget("\\u200b") == 2


@pytest.mark.parametrize(("names", "expected"), [(VARIANTS, None), (["A\xa0L"] * 2, b"old")])
def test_cache_entry_is_reused_only_if_no_subjects_merge(gallery, names, expected):
    gallery.write_cache_entry(gallery.read_snapshot(MODEL), "fitted", b"old")
    store_raw_names(gallery, names)
    gallery = Gallery(gallery.path)
    snapshot = gallery.read_snapshot(MODEL)
    assert gallery.read_cache_entry(snapshot, "fitted") == expected
    gallery.write_cache_entry(snapshot, "fitted", b"new")
    assert gallery.read_cache_entry(snapshot, "fitted") == b"new"


def test_read_model_identity(file):
    assert Gallery(file).read_model_identity() is None
    file.touch()
    assert Gallery(file).read_model_identity() is None
    Gallery(file).add(MODEL, make_references("Ada", 1))
    assert Gallery(file).read_model_identity() == MODEL
