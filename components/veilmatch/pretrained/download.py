"""Installs a catalog model in the user's cache directory."""

from pathlib import Path
from tempfile import TemporaryDirectory

from veilmatch.artifacts.catalog import CatalogEntry
from veilmatch.errors import DataError, LicenseNotAccepted, ModelError


def download_model(entry: CatalogEntry, accept_license: bool) -> None:
    """Download, verify and import `entry`. Raises LicenseNotAccepted or ModelError."""
    download = entry.download
    offline_advice = f"Offline, copy {download.url} here, and run `veilmatch import-model` on it."
    if not accept_license:
        notice = f"{entry.license_notice}\nIts first use downloads {download.megabytes} MB."
        raise LicenseNotAccepted(notice, offline_advice)
    from veilmatch.io.download import download_file
    from veilmatch.pretrained.importer import import_model

    try:
        entry.directory.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".download-", dir=entry.directory.parent) as directory:
            file = Path(directory, download.file_name)
            import_model(download_file(download.url, file, download.sha256), accept_license=True)
    except DataError as error:
        raise ModelError(f"Cannot download {entry.name}: {error} {offline_advice}") from error
    except OSError as error:
        raise ModelError(
            f"Cannot write {entry.directory} ({error.strerror}). Set XDG_CACHE_HOME to a writable "
            "directory."
        ) from error
