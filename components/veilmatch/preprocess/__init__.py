"""Images to aligned crops: decoding, face detection and alignment, and iris unwrapping."""

from typing import TYPE_CHECKING

from veilmatch.core.registry import Registry

if TYPE_CHECKING:
    from veilmatch.preprocess.crop import Cropper

CROPPERS: Registry[type[Cropper]] = Registry(
    "modality",
    face="veilmatch.preprocess.face:FaceCropper",
    iris="veilmatch.preprocess.iris.cropper:IrisCropper",
)
