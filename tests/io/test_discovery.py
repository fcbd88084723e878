import os
import time
from itertools import permutations
from pathlib import Path

from file_trees import write_files
from veilmatch.io.discovery import find_images


def get_relative_names(paths, root):
    return [path.relative_to(root).as_posix() for path in paths]


def test_non_images_are_skipped_and_unknown_extensions_are_kept(tmp_path):
    images = ["Dr. No.md/1.jpg", "a/1.JPG", "a/deep/2.jfif", "a/no-extension", "a/wrong.dat"]
    others = [".DS_Store", "a/._1.jpg", "a/1.XMP", "a/Thumbs.db", "desktop.ini", "notes.txt"]
    root = write_files(tmp_path, *reversed(images), *others, "__MACOSX/a/1.jpg", ".git/x.jpg")
    os.mkfifo(root / "pipe.jpg")
    files, skipped = find_images([root])
    assert get_relative_names(files, root) == images
    assert set(get_relative_names(skipped, root)) == {*others, "__MACOSX", ".git", "pipe.jpg"}
    assert skipped[root / "a/1.XMP"] == ".xmp is not an image extension"
    assert skipped[root / "pipe.jpg"] == "not a regular file"


def test_explicit_files_are_kept_once_in_order(tmp_path):
    root = write_files(tmp_path, ".hidden.txt", "a/1.jpg")
    paths = [root / "missing.jpg", root / ".hidden.txt", root / "a/1.jpg"]
    assert list(find_images([*paths, root / "a"]).files) == paths


def test_explicit_hidden_directory_is_searched(tmp_path):
    root = write_files(tmp_path / ".images", "1.jpg")
    assert list(find_images([root]).files) == [root / "1.jpg"]


def test_nested_roots_in_current_directory_list_each_file_once(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, "1.jpg", "a/2.jpg"))
    files, skipped = find_images([Path(), Path("a")])
    assert (files.names, skipped) == (["1.jpg", "a/2.jpg"], {})


def test_links_are_followed_without_cycles(tmp_path):
    root = write_files(tmp_path / "root", "a/1.jpg", "c/3.jpg")
    external = write_files(tmp_path / "external", "2.jpg")
    write_files(tmp_path / "unrelated", "4.jpg")
    (root / "b").symlink_to(external)
    (external / "back").symlink_to(root)
    (root / "a/up").symlink_to(root.parent)
    (root / "a/gone.jpg").symlink_to("nowhere")
    (root / "a/loop.jpg").symlink_to("loop.jpg")
    expected = ["a/1.jpg", "a/gone.jpg", "a/loop.jpg", "b/2.jpg", "c/3.jpg"]
    assert get_relative_names(find_images([root]).files, root) == expected


def test_cross_linked_directories_keep_their_own_images(tmp_path):
    images = [f"{name}/1.jpg" for name in "abcdef"]
    root = write_files(tmp_path, *images)
    for source, target in permutations("abcdef", 2):
        (root / source / target).symlink_to(root / target)
    (root / "0-alias").symlink_to(root / "f")
    for paths in ([root], sorted(root.iterdir())):
        files, skipped = find_images(paths)
        assert get_relative_names(files, root) == images
        assert skipped[root / "0-alias"] == f"same directory as {root / 'f'}"


def test_shallowest_link_takes_precedence(tmp_path):
    root = write_files(tmp_path / "root", "Ada/1.jpg")
    external = write_files(tmp_path / "external", "2.jpg")
    (root / "Ada/friend").symlink_to(external)
    (root / "Bo").symlink_to(external)
    assert get_relative_names(find_images([root]).files, root) == ["Ada/1.jpg", "Bo/2.jpg"]


def test_deep_directory_is_searched_quickly(tmp_path):
    write_files(tmp_path, "d/" * 300 + "1.jpg")
    start = time.process_time()
    assert len(find_images([tmp_path]).files) == 1
    assert time.process_time() - start < 1
