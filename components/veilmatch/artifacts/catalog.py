"""The catalog of pretrained models: their downloads, checksums and licenses."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from veilmatch.io.files import get_cache_directory

DEFAULT_MODEL = "buffalo_sc"
PARAMETERS_DIRECTORY = Path(__file__).with_name("parameters")
_INSIGHTFACE_URL = "https://github.com/deepinsight/insightface/releases/download/model-zoo"


def get_catalog_directory() -> Path:
    return get_cache_directory() / "pretrained"


class Download(NamedTuple):
    url: str
    sha256: str
    megabytes: int

    @property
    def file_name(self) -> str:
        return self.url.rpartition("/")[2]


class License(NamedTuple):
    name: str
    terms: str


NON_COMMERCIAL = License(
    "non-commercial",
    "InsightFace's weights (https://github.com/deepinsight/insightface#license) are for "
    "non-commercial research only.",
)
APACHE = License(
    "Apache-2.0",
    "Its publisher labels it Apache-2.0 (https://www.apache.org/licenses/LICENSE-2.0), which "
    "allows commercial use. Its detector, MTCNN, has the MIT license.",
)
MTCNN_WHEEL = Download(
    "https://files.pythonhosted.org/packages/40/c1/"
    "0a15058f478c8f0f29cacb6e35530b97ead780be99737e62810e71dc477e/"
    "facenet_pytorch-2.5.3-py3-none-any.whl",
    "b8002c3ee7a3af471c433cbda1fdcab9ae2d46a4aac43435ba08259c45ffc884",
    2,
)


@dataclass(frozen=True)
class CatalogEntry:
    name: str
    download: Download
    recognizer_sha256: str
    detector: str
    license: License

    @property
    def directory(self) -> Path:
        """The model directory in the user's cache. It may not exist yet."""
        return get_catalog_directory() / self.name

    @property
    def is_cached(self) -> bool:
        return (self.directory / "model.json").exists()  # importing `CONFIG` would slow --help

    @property
    def is_calibrated(self) -> bool:
        return (PARAMETERS_DIRECTORY / self.name).exists()

    def find_parameter_files(self, version: int) -> dict[str, Path]:
        """Return the calibration files that veilmatch ships for `version`, by name."""
        return {f.name: f for f in (PARAMETERS_DIRECTORY / self.name).glob(f"{version}/*")}

    @property
    def license_notice(self) -> str:
        return f"The model {self.name} is not under veilmatch's license. {self.license.terms}"


def _create_file_entry(name: str, url: str, sha256: str, megabytes: int) -> CatalogEntry:
    return CatalogEntry(name, Download(url, sha256, megabytes), sha256, "mtcnn", APACHE)


_ENTRIES = (
    CatalogEntry(
        "buffalo_sc",
        Download(
            f"{_INSIGHTFACE_URL}/buffalo_sc.zip",
            "57d31b56b6ffa911c8a73cfc1707c73cab76efe7f13b675a05223bf42de47c72",
            16,
        ),
        "9cc6e4a75f0e2bf0b1aed94578f144d15175f357bdc05e815e5c4a02b319eb4f",
        "scrfd",
        NON_COMMERCIAL,
    ),
    CatalogEntry(
        "buffalo_l",
        Download(
            f"{_INSIGHTFACE_URL}/buffalo_l.zip",
            "80ffe37d8a5940d59a7384c201a2a38d4741f2f3c51eef46ebb28218a7b0ca2f",
            326,
        ),
        "4c06341c33c2ca1f86781dab0e829f88ad5b64be9fba56e56bc9ebdefc619e43",
        "scrfd",
        NON_COMMERCIAL,
    ),
    _create_file_entry(
        "sface",
        "https://huggingface.co/opencv/face_recognition_sface/resolve/main/"
        "face_recognition_sface_2021dec.onnx",
        "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
        39,
    ),
    _create_file_entry(
        "auraface",
        "https://huggingface.co/fal/AuraFace-v1/resolve/"
        "af6d057c9b0ec4071d4c49c80e3539258798b609/glintr100.onnx",
        "a7933ea5330113b01c9b60351d8f4c33003f145d8470ac5f0e52ee2effe25c60",
        261,
    ),
)
CATALOG = {entry.name: entry for entry in _ENTRIES}


def find_entry(recognizer_sha256: str | None) -> CatalogEntry | None:
    """Return the entry whose recognizer has this checksum, if there is one."""
    return next((e for e in CATALOG.values() if e.recognizer_sha256 == recognizer_sha256), None)
