"""A gallery as one model sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import RLock
from typing import Any

from veilmatch.artifacts.archive import find_model
from veilmatch.artifacts.model_directory import ModelDirectory
from veilmatch.core.template import Template
from veilmatch.errors import ModelMismatch
from veilmatch.gallery.store import (
    ConflictFinder,
    Gallery,
    GallerySnapshot,
    ModelIdentity,
    ReferenceRecord,
)


@dataclass(frozen=True, eq=False)
class ModelGallery:
    model: ModelDirectory
    gallery: Gallery

    def check_file(self) -> None:
        """Raise GalleryError or ModelMismatch if the file exists and is unsuitable."""
        if self.gallery.path.exists():
            self.read_snapshot()

    def read_snapshot(self) -> GallerySnapshot:
        """Return the current references. Raises ModelMismatch, with the directory to use."""
        try:
            return self.gallery.read_snapshot(self._identity)
        except ModelMismatch:
            enrolled = self.gallery.read_model_identity()
            hints = [Path(enrolled.directory), self.model.directory] if enrolled else []
            if not (enrolled and (directory := find_model(enrolled.id, hints))):
                raise
            raise ModelMismatch(
                f"{self.gallery.path} was enrolled with model {enrolled.id[:12]}, but "
                f"{self.model.directory} is model {self.model.id[:12]}. Use the model in "
                f"{directory}, or enroll the images into a new gallery."
            ) from None

    def add_references(
        self, references: Sequence[ReferenceRecord], find_conflicts: ConflictFinder | None = None
    ) -> list[str | None]:
        """Store `references`, as `Gallery.add` does."""
        return self.gallery.add(self._identity, references, find_conflicts)

    def get_templates(self, snapshot: GallerySnapshot) -> Template:
        fields: dict[str, Any] = dict(snapshot.fields)
        return Template(**fields, model_id=self.model.id)

    @property
    def _identity(self) -> ModelIdentity:
        return ModelIdentity(self.model.id, str(self.model.directory))


def get_or_derive[T](snapshot: GallerySnapshot, key: object, derive: Callable[[], T]) -> T:
    """Return a value that is cached with `snapshot`. Concurrent threads derive it only once."""
    with snapshot.derived.setdefault(("lock", key), RLock()):
        if key not in snapshot.derived:
            snapshot.derived[key] = derive()
        return snapshot.derived[key]
