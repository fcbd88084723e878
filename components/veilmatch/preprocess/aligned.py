"""Reads images that are already aligned crops."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from veilmatch.core.crop import Crop, CropSpec, Photo
from veilmatch.errors import NoSubjectFound

ASPECT_TOLERANCE = 0.02


@dataclass(frozen=True)
class AlignedCropper:
    """Takes each whole image as one crop, and resizes it if necessary."""

    crop_spec: CropSpec

    def find(self, photo: Photo) -> list[Crop]:
        """Raises NoSubjectFound if a face image has other proportions than the model's crops."""
        spec, (height, width) = self.crop_spec, photo.pixels.shape[:2]
        # The axes of an unwrapped iris are an angle and a radius, so any proportions are valid.
        if (
            not spec.wraps
            and abs(width * spec.height / (height * spec.width) - 1) > ASPECT_TOLERANCE
        ):
            raise NoSubjectFound(
                photo.label,
                f"is {width} × {height} pixels, so it is not an aligned crop of {spec.width} × "
                f"{spec.height}. Omit --aligned to detect the {spec.subject} in it.",
            )
        image = Image.fromarray(photo.pixels).convert("RGB" if spec.channels == 3 else "L")
        image = image.resize((spec.width, spec.height), Image.Resampling.BILINEAR)
        pixels = np.array(image).reshape(spec.height, spec.width, spec.channels)
        box = 0.0, 0.0, width * photo.scale, height * photo.scale
        return [Crop(pixels, np.ones(pixels.shape[:2], bool), box)]
