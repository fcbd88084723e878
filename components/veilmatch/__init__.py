"""Occlusion-robust face and iris recognition.

Every name but the exceptions is imported on first use, so `import veilmatch` is fast.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from veilmatch.errors import (
    DataError,
    GalleryError,
    LicenseNotAccepted,
    LowQuality,
    ModelError,
    ModelMismatch,
    NoSubjectFound,
    OutputError,
    PhotoTooLarge,
    SettingsError,
    SeveralSubjects,
    TooLittleVisible,
    UnreadablePhoto,
    UnsupportedRate,
    UnusablePhoto,
    VeilmatchError,
    WeightsError,
)

if TYPE_CHECKING:
    from veilmatch.artifacts.template_file import read_templates
    from veilmatch.core.results import (
        Embedding,
        Enrolment,
        Explanation,
        Identification,
        Person,
        Reference,
        SearchCandidate,
        Verification,
    )
    from veilmatch.core.template import Template
    from veilmatch.gallery.store import Gallery
    from veilmatch.pretrained.importer import import_model
    from veilmatch.recognizer import Recognizer

    __version__: str

__all__ = [
    "DataError",
    "Embedding",
    "Enrolment",
    "Explanation",
    "Gallery",
    "GalleryError",
    "Identification",
    "LicenseNotAccepted",
    "LowQuality",
    "ModelError",
    "ModelMismatch",
    "NoSubjectFound",
    "OutputError",
    "Person",
    "PhotoTooLarge",
    "Recognizer",
    "Reference",
    "SearchCandidate",
    "SettingsError",
    "SeveralSubjects",
    "Template",
    "TooLittleVisible",
    "UnreadablePhoto",
    "UnsupportedRate",
    "UnusablePhoto",
    "VeilmatchError",
    "Verification",
    "WeightsError",
    "__version__",
    "import_model",
    "read_templates",
]

_MODULES = {
    "Embedding": "core.results",
    "Enrolment": "core.results",
    "Explanation": "core.results",
    "Gallery": "gallery.store",
    "Identification": "core.results",
    "Person": "core.results",
    "Recognizer": "recognizer",
    "Reference": "core.results",
    "SearchCandidate": "core.results",
    "Template": "core.template",
    "Verification": "core.results",
    "import_model": "pretrained.importer",
    "read_templates": "artifacts.template_file",
}

if not TYPE_CHECKING:  # a type checker would otherwise accept any misspelled name

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
