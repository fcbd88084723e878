"""HTTP(S) downloads with retries and checksums.

A file is stored only if it is complete and has the expected SHA-256. Error messages omit the
credentials and query of a URL, so they never quote the HTTP libraries' own messages.
"""

import math
import re
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path

import requests
import tenacity
import urllib3

from veilmatch.errors import DataError
from veilmatch.io.files import compute_sha256, write_atomically
from veilmatch.io.progress import track_progress

MEBIBYTE = 2**20
TIMEOUT_SECONDS = (15, 120)  # connect, read
RETRY_DELAYS_SECONDS = (1.0, 4.0)
RETRYABLE_STATUSES = {202, 408, 429, 500, 502, 503, 504}
HEADERS = {"Accept-Encoding": "identity", "Accept": "text/html, */*;q=0.5"}


class _TransientError(DataError):
    """A failure that a retry may resolve."""


def redact_url(url: str) -> str:
    """Return `url` without its credentials, query and fragment."""
    return re.split(r"[?#]", re.sub(r"(?<=://)[^/]*@", "", url))[0]


def verify_checksum(file: Path, sha256: str | None, label: str) -> None:
    """Raise DataError, naming `label`, if `sha256` is given and is not the SHA-256 of `file`."""
    if sha256 is not None and (actual := compute_sha256(file)) != sha256:
        raise DataError(
            f"{label}: its SHA-256 is {actual}, but {sha256} was expected. The file is corrupt or "
            "is a different file. Download it again."
        )


def download_file(url: str, target: Path, sha256: str) -> Path:
    """Download `url` to `target`, unless `target` already has this SHA-256, and return `target`.

    Raise DataError if the transfer fails or the checksum differs; `target` is then unchanged.
    """

    def save_response(response: requests.Response) -> None:
        # The raw stream: some servers label a .tgz as gzip-encoded, and requests would decode it.
        chunks = response.raw.stream(MEBIBYTE, decode_content=False)
        chunk_count = math.ceil((response.raw.length_remaining or 0) / MEBIBYTE) or None
        with write_atomically(target) as temporary_path:
            with temporary_path.open("wb") as stream:
                stream.writelines(track_progress(chunks, f"{target.name} (MiB)", chunk_count))
            verify_checksum(temporary_path, sha256, redact_url(url))

    if not (target.is_file() and compute_sha256(target) == sha256):
        request_url(url, save_response)
    return target


def request_url[T](url: str, read_response: Callable[[requests.Response], T]) -> T:
    """Return `read_response` of a 200 response to GET `url`. Raise DataError after the retries."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(_TransientError),
        wait=tenacity.wait_chain(*map(tenacity.wait_fixed, RETRY_DELAYS_SECONDS)),
        stop=tenacity.stop_after_attempt(len(RETRY_DELAYS_SECONDS) + 1),
        reraise=True,
    )
    return retrying(_request_once, url, read_response)


def _request_once[T](url: str, read_response: Callable[[requests.Response], T]) -> T:
    try:
        with requests.get(url, headers=HEADERS, stream=True, timeout=TIMEOUT_SECONDS) as response:
            if response.status_code == HTTPStatus.OK:
                return read_response(response)
            cause = f"the server returned {response.status_code} {response.reason}"
            is_transient = response.status_code in RETRYABLE_STATUSES
    except requests.exceptions.SSLError:
        cause, is_transient = "TLS verification failed (see REQUESTS_CA_BUNDLE)", False
    except ValueError, requests.TooManyRedirects:
        cause, is_transient = "the URL is invalid or redirects too often", False
    except requests.RequestException:
        cause, is_transient = "the server could not be reached", True
    except urllib3.exceptions.HTTPError:
        cause, is_transient = "the download was truncated", True
    raise (_TransientError if is_transient else DataError)(
        f"{redact_url(url)}: {cause}. Check the URL and the network, or download the file "
        "manually and pass its path."
    )
