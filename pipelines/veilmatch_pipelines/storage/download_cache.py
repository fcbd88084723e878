"""The layout of the download cache: `<SHA-256>/<name>`, or `s3/<object version>/<name>`."""

import re
from pathlib import Path
from urllib.parse import unquote

from veilmatch.io.download import redact_url
from veilmatch.io.files import compute_sha256


def get_file_name(url: str) -> str:
    return unquote(redact_url(url).rpartition("/")[2])


def get_cache_path(cache_directory: Path, key: str, name: str) -> Path:
    """Return the path of a download. It keeps the extension of `name`, which tells its format."""
    return cache_directory / key / (re.sub(r"[^\w.-]", "_", name)[-100:].lstrip(".") or "download")


def find_cached_file(cache_directory: Path, sha256: str) -> Path | None:
    """Return an intact earlier download with this checksum, or None."""
    files = sorted((cache_directory / sha256).glob("[!.]*"))
    return next((file for file in files if compute_sha256(file) == sha256), None)
