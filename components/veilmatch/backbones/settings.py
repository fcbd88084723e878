"""Settings that select a backbone and its initial weights."""

from typing import Annotated

from pydantic import AfterValidator

from veilmatch.backbones import BACKBONES
from veilmatch.core.config import Architecture


class NetworkSource(Architecture):
    name: Annotated[str, AfterValidator(BACKBONES.validate)] = "facenet"
    weights: str | None = None
    """A file, a URL or an `s3://` object. None means the publisher's download."""
    weights_sha256: str | None = None

    @property
    def architecture(self) -> Architecture:
        return Architecture(name=self.name, variant=self.variant, topology=self.topology)


class BackboneSettings(NetworkSource):
    pretrained: bool = True
    accept_license: bool = False
    """Allows the download of a catalog model, for this section and any other."""
