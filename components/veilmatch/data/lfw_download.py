"""Downloads Labeled Faces in the Wild into the user's cache directory."""

import shutil
from pathlib import Path

from veilmatch.artifacts.catalog import Download
from veilmatch.io.download import download_file
from veilmatch.io.files import get_cache_directory, write_atomically

ARCHIVE = Download(
    "https://ndownloader.figshare.com/files/5976018",
    "055f7d9c632d7370e6fb4afc7468d40f970c34a80d4c6f50ffec63f5a8d536c0",
    173,
)
PAIRS = Download(
    "https://ndownloader.figshare.com/files/5976006",
    "ea42330c62c92989f9d7c03237ed5d591365e89b3e649747777b70e692dc1592",
    1,
)


def download_lfw() -> Path:
    """Return the directory of the images and `pairs.txt`. Raises DataError."""
    target = get_cache_directory() / "datasets" / "lfw"
    if not target.exists():
        with write_atomically(target) as directory:
            download_file(PAIRS.url, directory / "pairs.txt", PAIRS.sha256)
            archive = download_file(ARCHIVE.url, directory.with_suffix(".tgz"), ARCHIVE.sha256)
            shutil.unpack_archive(archive, directory, filter="data")
    return target
