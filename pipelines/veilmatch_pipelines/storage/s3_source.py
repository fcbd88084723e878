"""Input objects and prefixes in S3, or in an S3-compatible store."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import botocore.session
from fsspec.callbacks import NoOpCallback, TqdmCallback

from veilmatch.errors import DataError
from veilmatch.io.download import MEBIBYTE, verify_checksum
from veilmatch.io.files import write_atomically
from veilmatch.io.progress import track_progress
from veilmatch_pipelines.storage.archives import require_relative_path
from veilmatch_pipelines.storage.base import map_concurrently
from veilmatch_pipelines.storage.download_cache import get_cache_path
from veilmatch_pipelines.storage.s3_client import (
    MAX_ATTEMPTS,
    PROBE_ATTEMPTS,
    S3Client,
    disable_instance_metadata,
    list_objects,
    translate_s3_errors,
)

PART_BYTES = 16 * MEBIBYTE  # larger objects are downloaded in parallel parts, with a progress bar
READ_AHEAD_BYTES = MEBIBYTE
_reachable_buckets: set[str] = set()  # a later failure to reach one of these is an outage


class _Object(NamedTuple):
    key: str
    etag: str
    size: int


class Location:
    """An `s3://` object or prefix, read anonymously if there are no credentials.

    The methods raise DataError if the location is empty, inaccessible or unreachable.
    """

    def __init__(self, url: str) -> None:
        self.bucket, _, self.key = url[len("s3://") :].partition("/")
        if not self.bucket or "@" in self.bucket or ":" in self.bucket:
            raise DataError(
                "An S3 URL has the form s3://bucket/key. Set credentials in AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, and another endpoint in AWS_ENDPOINT_URL."
            )
        self.url, self.is_anonymous = url, False
        self.prefix = f"{self.key.removesuffix('/')}/" if self.key else ""
        disable_instance_metadata()
        with self.translate_errors():
            self.is_anonymous = botocore.session.get_session().get_credentials() is None

    def compute_fingerprint(self) -> str:
        """Return a hash that changes when the object, or any object under the prefix, does."""
        digest = hashlib.sha256()
        for item in self._list_contents():
            digest.update(json.dumps(item).encode())
        return digest.hexdigest()

    def list_cache_keys(self) -> set[str]:
        """Return the download cache keys of the current versions of the objects."""
        return set(map(self._get_cache_key, self._list_contents()))

    def download_object(self, sha256: str | None, cache_directory: Path) -> Path | None:
        """Return the cached copy of the object, or None if the URL is not that of an object."""
        with self.translate_errors():
            item = self._head_object()
            return self._download(item, sha256, cache_directory) if item else None

    def is_object(self) -> bool:
        with self.translate_errors():
            return self._head_object() is not None

    def read_object(self, name: str) -> bytes | None:
        """Return the content of the object `name` under the prefix, or None if there is none."""
        with self.translate_errors(), suppress(FileNotFoundError):
            return S3Client(MAX_ATTEMPTS, self.is_anonymous).cat_file(self._get_path(name))
        return None

    def open_object(self, name: str) -> BinaryIO:
        """Return a seekable stream of an object under the prefix. Use in `translate_errors`."""
        client = S3Client(MAX_ATTEMPTS, self.is_anonymous)
        return client.open(self._get_path(name), block_size=READ_AHEAD_BYTES)

    def download_prefix(
        self,
        directory: Path,
        cache_directory: Path,
        needs_download: Callable[[str, int], bool] | None = None,
    ) -> None:
        """Fill `directory` with the objects under the prefix, through the download cache.

        An object becomes an empty file if `needs_download(name, size)` is false.
        """

        def link_object(item: _Object) -> None:
            name = item.key.removeprefix(self.prefix)
            require_relative_path(name, self.url)
            target = directory / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if needs_download and not needs_download(name, item.size):
                target.touch()
                return
            file = self._download(item, None, cache_directory)
            try:
                target.hardlink_to(file)
            except OSError:  # the cache is on another file system
                shutil.copyfile(file, target)

        with self.translate_errors():
            for _ in track_progress(map_concurrently(link_object, self._list_prefix()), self.url):
                pass

    @property
    def _client(self) -> S3Client:
        max_attempts = MAX_ATTEMPTS if self.bucket in _reachable_buckets else PROBE_ATTEMPTS
        return S3Client(max_attempts, self.is_anonymous)

    def _get_path(self, name: str) -> str:
        return f"{self.bucket}/{self.prefix}{name}"

    def _request(self, operation: str, **arguments: str) -> Any:
        response = self._client.call_s3(operation, Bucket=self.bucket, **arguments)
        _reachable_buckets.add(self.bucket)
        return response

    def _head_object(self) -> _Object | None:
        if not self.key or self.key.endswith("/"):
            return None
        try:
            response = self._request("head_object", Key=self.key)
        except FileNotFoundError:
            _reachable_buckets.add(self.bucket)
            return None
        return _Object(self.key, response["ETag"], response["ContentLength"])

    def _list_prefix(self) -> Iterator[_Object]:
        item = None
        for item in list_objects(self.bucket, self.prefix, self._request):
            yield _Object(item["Key"], item["ETag"], item["Size"])
        if item is None:
            raise DataError(f"{self.url}: nothing is stored there. Check the URL.")

    def _list_contents(self) -> Iterator[_Object]:
        with self.translate_errors():
            yield from [item] if (item := self._head_object()) else self._list_prefix()

    def _get_cache_key(self, item: _Object) -> str:
        version = f"{self._client.s3.meta.endpoint_url} s3://{self.bucket}/{item.key} {item.etag}"
        return f"s3/{hashlib.sha256(version.encode()).hexdigest()}"

    def _download(self, item: _Object, sha256: str | None, cache_directory: Path) -> Path:
        url, name = f"s3://{self.bucket}/{item.key}", item.key.rpartition("/")[2]
        target = get_cache_path(cache_directory, sha256 or self._get_cache_key(item), name)
        if sha256 is None and target.is_file() and target.stat().st_size == item.size:
            return target
        bar_options = {"desc": target.name, "unit": "B", "unit_scale": True, "mininterval": 10}
        callback = TqdmCallback(bar_options) if item.size > PART_BYTES else NoOpCallback()
        with write_atomically(target) as temporary_path, callback:
            # s3fs resumes a broken transfer with a range request, which a store may ignore.
            for _ in range(PROBE_ATTEMPTS):
                self._client.get_file(
                    url, str(temporary_path), callback, chunksize=PART_BYTES, IfMatch=item.etag
                )
                if temporary_path.stat().st_size == item.size:
                    break
            else:
                raise DataError(f"{url}: the download does not have its {item.size:,} bytes.")
            verify_checksum(temporary_path, sha256, url)
        return target

    def translate_errors(self) -> AbstractContextManager[None]:
        remedy = (
            "No AWS credentials were found: set AWS_PROFILE or AWS_ACCESS_KEY_ID, or set "
            "AWS_EC2_METADATA_DISABLED=false to use this machine's role."
            if self.is_anonymous
            else "Check the URL, your AWS credentials and AWS_ENDPOINT_URL, and retry."
        )
        return translate_s3_errors(self.url, remedy)
