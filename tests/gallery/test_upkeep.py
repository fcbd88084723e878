"""Renaming, backups, single references and source paths, with synthetic templates."""

import os
import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from format1_models import FIXTURES
from synthetic_references import MODEL, make_references
from veilmatch import Gallery, GalleryError, OutputError
from veilmatch.gallery.database import open_transaction
from veilmatch.gallery.sources import ReferenceSource

BOX = (1.0, 2.0, 30.5, 40.0)


def make_sourced_references(name, count, directory="/images"):
    return [
        each._replace(source=ReferenceSource(f"{directory}/{index}.jpg", 2, BOX))
        for index, each in enumerate(make_references(name, count))
    ]


@pytest.fixture
def gallery(tmp_path):
    gallery = Gallery(tmp_path / "subjects.gallery")
    references = make_sourced_references("Lovelace", 2, "/caf\udce9") + make_references("Hopper", 1)
    gallery.add(MODEL, references)
    return gallery


def list_ids(gallery):
    return [(each.name, each.id) for each in gallery.references()]


def test_references_have_ids_and_sources(gallery):
    assert [(r.id, r.name, r.path, r.face, r.box) for r in gallery.references()] == [
        (3, "Hopper", None, None, None),
        (1, "Lovelace", "/caf\udce9/0.jpg", 2, BOX),
        (2, "Lovelace", "/caf\udce9/1.jpg", 2, BOX),
    ]


def test_forget_reference_erases_its_path_and_never_reuses_its_id(gallery):
    assert b"/caf\xe9/0.jpg" in gallery.path.read_bytes()
    assert gallery.forget("Lovelace", reference=1) == 1
    assert b"/caf\xe9/0.jpg" not in gallery.path.read_bytes()
    gallery.forget("Hopper", reference=3)
    gallery.add(MODEL, make_references("Eve", 1))
    assert list_ids(gallery) == [("Eve", 4), ("Lovelace", 2)]
    gallery.forget("Lovelace")
    assert b"/caf" not in gallery.path.read_bytes()


def test_rename_erases_old_name_and_invalidates_caches(gallery):
    reader = Gallery(gallery.path)
    gallery.write_cache_entry(reader.read_snapshot(MODEL), "fitted", b"weights")
    assert gallery.rename(" Lovelace", "Zoe\u0308  O'Brien; --") == 2
    snapshot, name = reader.read_snapshot(MODEL), "Zoë O'Brien; --"
    assert snapshot.names == (name, name, "Hopper")
    assert reader.read_cache_entry(snapshot, "fitted") is None
    assert list_ids(gallery) == [("Hopper", 3), (name, 1), (name, 2)]
    assert b"Lovelace" not in gallery.path.read_bytes()
    assert gallery.rename(name, name) == 2


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda gallery: gallery.rename("Lovelace", "Hopper\u200b"), "does not merge"),
        (lambda gallery: gallery.rename("Lovelace", " "), "visible characters"),
        (lambda gallery: gallery.rename("lovelace", "Ada"), 'Did you mean "Lovelace"'),
        (lambda gallery: gallery.forget("Lovelace", reference=3), "Its ids are 1, 2"),
        (lambda gallery: gallery.forget("Lovelace", reference=0), "no reference with id 0"),
        (lambda gallery: gallery.forget("Lovelace", reference=2**70), "no reference"),
    ],
)
def test_invalid_change_leaves_file_unchanged(gallery, operation, message):
    before = gallery.path.read_bytes()
    with pytest.raises(GalleryError, match=message):
        operation(gallery)
    assert gallery.path.read_bytes() == before


def test_conflicts_are_found_under_the_write_lock(gallery):
    def find_conflicts(snapshot):
        assert len(snapshot) == 3
        with (
            pytest.raises(GalleryError, match="locked"),
            open_transaction(gallery.path, "write", 0),
        ):
            pass
        return {0}

    gallery.add(MODEL, make_references("Eve", 1) + make_references("Bob", 1), find_conflicts)
    assert gallery.read_snapshot(MODEL).names[3:] == ("Bob",)


def test_backup_excludes_uncommitted_writes_and_keeps_mode(gallery, tmp_path):
    gallery.path.chmod(0o640)
    copy = Gallery(tmp_path / "backups" / "copy.gallery")
    with open_transaction(gallery.path, "write") as database:
        database.execute("DELETE FROM photos WHERE id = 3")
        assert gallery.backup(copy.path) == 3
    assert copy.read_snapshot(MODEL).names == ("Lovelace", "Lovelace", "Hopper")
    assert copy.references()[1:] == gallery.references()
    assert stat.S_IMODE(copy.path.stat().st_mode) == 0o640
    assert list(copy.path.parent.iterdir()) == [copy.path]


@pytest.mark.parametrize("content", [b"", b"notes"])
def test_backup_replaces_a_file_only_with_force(gallery, tmp_path, content):
    (file := tmp_path / "copy").write_bytes(content)
    with pytest.raises(OutputError, match="--force"):
        gallery.backup(file)
    assert file.read_bytes() == content
    gallery.backup(file, force=True)
    assert Gallery(file).references() == gallery.references()


def test_backup_rejects_unsafe_targets_even_with_force(gallery, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("symlink").symlink_to(gallery.path)
    os.link(gallery.path, "hardlink")
    Path("crashed-journal").touch()
    before = sorted(tmp_path.iterdir()), gallery.path.stat().st_ino
    for file in (gallery.path, f"{gallery.path}-journal", "symlink", "hardlink", "crashed", "."):
        with pytest.raises(OutputError):
            gallery.backup(file, force=True)
    assert (sorted(tmp_path.iterdir()), gallery.path.stat().st_ino) == before


@pytest.mark.parametrize("modality", ["face", "iris"])
def test_read_only_format1_gallery_is_listed_and_copied_unmodified(tmp_path, modality):
    gallery = Gallery(shutil.copy(FIXTURES / modality / "subjects.gallery", tmp_path))
    gallery.path.chmod(0o400)
    before, references = gallery.path.read_bytes(), gallery.references()
    assert {(r.name, r.path) for r in references} == {(n, None) for n in ("Ada", "Bo", "Chloé")}
    assert gallery.backup(tmp_path / "copy") == len(references)
    assert Gallery(tmp_path / "copy").references() == references
    assert gallery.path.read_bytes() == before


def test_sources_table_is_added_transactionally_and_follows_plain_deletes(tmp_path):
    gallery = Gallery(tmp_path / "old.gallery")
    gallery.add(MODEL, make_references("Ada", 1))
    before, [reference] = gallery.path.read_bytes(), make_sourced_references("Eve", 1)
    with pytest.raises(GalleryError, match="name"):
        gallery.add(MODEL, [reference, *make_references(" ", 1)])
    assert gallery.path.read_bytes() == before
    assert b"sources" not in before
    gallery.add(MODEL, [reference])
    assert [each.path for each in gallery.references()] == [None, "/images/0.jpg"]
    with closing(sqlite3.connect(gallery.path, autocommit=True)) as database:
        database.execute("DELETE FROM photos WHERE name = 'Eve'")  # as earlier releases do
        assert database.execute("SELECT count(*) FROM sources").fetchone() == (0,)
