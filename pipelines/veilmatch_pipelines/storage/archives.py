"""Extraction of untrusted zip and tar archives."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from compression import zstd
from pathlib import Path, PureWindowsPath

from veilmatch.errors import DataError
from veilmatch.io.progress import track_progress

# Images barely compress, so only a decompression bomb comes near these limits.
MAX_COMPRESSION_RATIO = 100
MIN_SIZE_LIMIT_BYTES = 256 << 20
MAX_MEMBERS = 5_000_000

CORRUPTION_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    EOFError,
    KeyError,  # a link to a missing member
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
)


def require_relative_path(name: str, label: str) -> None:
    """Raise DataError, naming `label`, if the path `name` is absolute or contains `..`."""
    path = PureWindowsPath(name)  # splits on both kinds of slash
    if path.root or ".." in path.parts:
        raise DataError(
            f"{label}: {name!r} would be written outside the dataset directory, so the source is "
            "rejected. Use a copy whose paths are all relative."
        )


def extract_archive(archive: Path, directory: Path, label: str) -> None:
    """Extract `archive` into `directory`. Raise DataError if it is corrupt, unsafe or too large."""
    try:
        # Test for tar first: a tar whose last member is a zip file also passes the zip test.
        if tarfile.is_tarfile(archive):
            _extract_tar(archive, directory, _Quota(archive, directory, label))
        elif zipfile.is_zipfile(archive):
            _extract_zip(archive, directory, _Quota(archive, directory, label))
        else:
            raise DataError(
                f"{label}: this is not a complete zip or tar archive. Download it again, or "
                "extract it manually and pass the directory."
            )
    except tarfile.FilterError as error:
        raise DataError(f"{label}: {error}, so the archive is rejected.") from None
    except (UnicodeDecodeError, RuntimeError) as error:
        raise DataError(
            f"{label}: the archive has a password, an unsupported compression method or names "
            "that are not UTF-8. Extract it manually and pass the directory."
        ) from error
    except (*CORRUPTION_ERRORS, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # a disk error; gzip's errors have no errno
            raise
        raise DataError(
            f"{label}: the archive is corrupt or truncated ({error}). Download it again."
        ) from error


class _Quota:
    """Limits members by their declared sizes, which neither zipfile nor tarfile writes beyond."""

    def __init__(self, archive: Path, directory: Path, label: str) -> None:
        self.label = label
        self.max_bytes = max(MIN_SIZE_LIMIT_BYTES, MAX_COMPRESSION_RATIO * archive.stat().st_size)
        self.free_bytes = shutil.disk_usage(directory).free
        self.total_bytes = self.member_count = 0

    def add_member(self, name: str, size: int) -> None:
        require_relative_path(name, self.label)
        self.total_bytes += size
        self.member_count += 1
        if self.total_bytes > self.max_bytes or self.member_count > MAX_MEMBERS:
            raise DataError(
                f"{self.label}: the archive expands to over {self.max_bytes >> 20:,} MiB or "
                f"{MAX_MEMBERS:,} files. If you trust it, extract it and pass the directory."
            )
        if self.total_bytes > self.free_bytes:
            raise DataError(
                f"{self.label}: extraction needs more than the {self.free_bytes >> 20:,} MiB of "
                "free disk space."
            )


def _extract_zip(archive: Path, directory: Path, quota: _Quota) -> None:
    # macOS and Linux tools write UTF-8 names without setting the UTF-8 flag.
    with zipfile.ZipFile(archive, metadata_encoding="utf-8") as source:
        for member in source.infolist():
            quota.add_member(member.filename, member.file_size)
        for member in track_progress(source.infolist(), "Extracting"):
            member.filename = member.filename.replace("\\", "/")  # PowerShell writes backslashes
            source.extract(member, directory)


def _extract_tar(archive: Path, directory: Path, quota: _Quota) -> None:
    # With `stream`, which typeshed lacks, tarfile does not keep a list of the members.
    with tarfile.open(archive, stream=True) as source:  # type: ignore[call-overload]
        for member in track_progress(iter(source), "Extracting"):
            quota.add_member(member.name, member.size)
            source.extract(member, directory, filter="data")
        # tarfile treats a truncated or invalid header as the end, and stops before gzip's
        # checksum. A complete archive ends in zeros.
        has_end_marker = False
        while source.fileobj and (trailer := source.fileobj.read(1 << 20)):
            quota.add_member("", len(trailer))
            if not (has_end_marker := not trailer.strip(b"\0")):
                break
        if not has_end_marker:
            raise tarfile.ReadError("its end marker is missing")
