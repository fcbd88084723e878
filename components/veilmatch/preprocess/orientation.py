"""Reads the rotation and mirroring that a decoded image still needs."""

import struct
from collections.abc import Iterator
from typing import IO

from PIL import ExifTags, Image

EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def load_with_orientation(image: Image.Image) -> Image.Transpose | None:
    """Decode the pixels of `image`, and return the transpose that makes them upright, if any."""
    # The HEIF decoder applies only the container's transform, but always clears the EXIF tag.
    heif_orientation, stream = image.info.get("original_orientation"), getattr(image, "fp", None)
    is_exif_only = heif_orientation and stream and not _has_heif_transform(stream)
    image.load()
    try:
        tags = image.getexif()  # after loading: the TIFF decoder rotates, and clears the tag
        if is_exif_only:
            tags[ExifTags.Base.Orientation] = heif_orientation  # persists for a second call
        return EXIF_TRANSPOSES.get(tags.get(ExifTags.Base.Orientation, 1))
    except SyntaxError, ValueError, struct.error:  # viewers also ignore corrupt EXIF
        return None


def _has_heif_transform(stream: IO[bytes]) -> bool:
    """Return whether the HEIF container has a mirror (imir) or nonzero rotation (irot) property."""
    stream.seek(0)
    boxes = _iterate_boxes(memoryview(stream.read()))
    for parent_type, header_size in ((b"meta", 4), (b"iprp", 0), (b"ipco", 0)):
        parent = next((body for kind, body in boxes if kind == parent_type), memoryview(b""))
        boxes = _iterate_boxes(parent[header_size:])
    return any(kind == b"imir" or (kind == b"irot" and body[0] & 3) for kind, body in boxes)


def _iterate_boxes(content: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the type and body of each ISO base media box in `content`."""
    while len(content) >= 8:
        (size, kind), start = struct.unpack_from(">I4s", content), 8
        if size == 1:
            size, start = int.from_bytes(content[8:16]), 16
        end = max(size or len(content), start)
        yield kind, content[start:end]
        content = content[end:]
