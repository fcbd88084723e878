"""A job's storage in S3, with a cache of its files on each machine."""

import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pyarrow.fs import FSSpecHandler, PyFileSystem

from veilmatch.errors import SettingsError
from veilmatch.io.download import verify_checksum
from veilmatch.io.files import compute_sha256, get_cache_directory, write_atomically
from veilmatch_pipelines.storage.base import (
    DVC_REMOTE_DIRECTORY,
    FILES_DIRECTORY,
    Storage,
    StoredFile,
    compute_input_checksum,
    get_dvc_object_name,
    hash_values,
    map_concurrently,
)
from veilmatch_pipelines.storage.s3_client import (
    PROBE_ATTEMPTS,
    S3Client,
    list_objects,
    translate_s3_errors,
)

if TYPE_CHECKING:
    from veilmatch.data.shards import File
    from veilmatch_pipelines.params.schema import Params


class S3Storage(Storage):
    """`root` is `bucket/prefix`."""

    @classmethod
    def from_params(cls, params: Params) -> Self:
        if not params.resources.storage:
            raise SettingsError(
                "params.yaml: a job stores its files in S3. Set resources.storage to a URL such "
                "as s3://bucket/experiment."
            )
        return cls(params.resources.storage.removeprefix("s3://").rstrip("/"))

    @property
    def url(self) -> str:
        return f"s3://{self.root}"

    @property
    def local_files_directory(self) -> Path:
        """This machine's copies of the stored files."""
        return get_cache_directory() / FILES_DIRECTORY / hash_values(self.root)

    def require_access(self) -> None:
        """Raise DataError in seconds if S3 is inaccessible; other methods retry for minutes."""
        bucket, _, prefix = f"{self.root}/".partition("/")
        with self.translate_errors():
            S3Client(PROBE_ATTEMPTS).call_s3(
                "list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=1
            )

    def translate_errors(self) -> AbstractContextManager[None]:
        return translate_s3_errors(
            f"{self.url} cannot be reached",
            "Check resources.storage, and this machine's AWS credentials and AWS_ENDPOINT_URL. "
            "An instance's role is used only with AWS_EC2_METADATA_DISABLED=false.",
        )

    def list_objects(self, directory: str) -> dict[str, dict[str, Any]]:
        """Return the S3 metadata of each object under `directory`, by name."""
        bucket, _, prefix = f"{self.root}/".partition("/")
        items = list_objects(bucket, f"{prefix}{directory}/")
        return {item["Key"].removeprefix(prefix): item for item in items}

    def list_files(self, directory: str) -> dict[str, int]:
        return {name: item["Size"] for name, item in self.list_objects(directory).items()}

    def delete_files(self, names: Iterable[str]) -> None:
        list(map_concurrently(S3Client().rm_file, (f"{self.root}/{name}" for name in names)))

    def read_bytes(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return S3Client().cat_file(f"{self.root}/{name}")
        return None

    def write_bytes(self, name: str, content: bytes) -> None:
        S3Client().pipe_file(f"{self.root}/{name}", content)

    def add_file(self, file: Path) -> str:
        self._upload_file(file, sha256 := compute_sha256(file))
        return sha256

    def add_dvc_object(self, sha256: str, md5: str) -> None:
        """Copy within S3, so that the head's `dvc push` does not upload the file."""
        target = f"{self.root}/{DVC_REMOTE_DIRECTORY}/{get_dvc_object_name(md5)}"
        S3Client().cp_file(f"{self.root}/{FILES_DIRECTORY}/{sha256}", target)

    def fetch_file(self, sha256: str) -> Path:
        file, url = self.local_files_directory / sha256, f"{self.url}/{FILES_DIRECTORY}/{sha256}"
        if not file.exists():
            with write_atomically(file) as temporary_path:
                S3Client().get_file(url, str(temporary_path))
                verify_checksum(temporary_path, sha256, url)
        return file

    def share_files(self, files: Sequence[File]) -> list[File]:
        stored_names = self.list_files(FILES_DIRECTORY)

        def share_file(file: File) -> File:
            sha256 = compute_input_checksum(Path(file).absolute())
            if f"{FILES_DIRECTORY}/{sha256}" not in stored_names:
                self._upload_file(file, sha256)
            return StoredFile(self, sha256)

        return list(map_concurrently(share_file, files))

    def get_ray_storage_options(self, directory: str) -> dict[str, Any]:
        filesystem = PyFileSystem(FSSpecHandler(S3Client()))
        return super().get_ray_storage_options(directory) | {"storage_filesystem": filesystem}

    def _upload_file(self, file: File, sha256: str) -> None:
        S3Client().put_file(os.fspath(file), f"{self.root}/{FILES_DIRECTORY}/{sha256}")
