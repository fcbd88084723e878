"""Decodes files, bytes, PIL images and arrays to upright RGB images of bounded size."""

import math
import os
import warnings
from contextvars import ContextVar
from functools import cache
from io import BytesIO, IOBase
from pathlib import Path
from typing import IO, Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, TiffImagePlugin, UnidentifiedImageError

from veilmatch.core.crop import Photo
from veilmatch.errors import PhotoTooLarge, UnreadablePhoto, UnusablePhoto, truncate_text
from veilmatch.preprocess import formats
from veilmatch.preprocess.orientation import load_with_orientation

type ImageSource = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | NDArray[Any]

MAX_PIXELS = 120_000_000
MAX_WORKING_PIXELS = 4_000_000  # larger images are downscaled by an integer factor
BACKGROUND_COLOR = (255, 255, 255)  # behind transparent pixels, as in most viewers

_is_decoding = ContextVar("is_decoding", default=False)


class _MatchWhileDecoding(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return _is_decoding.get()


class _DecodingWarning(Warning, metaclass=_MatchWhileDecoding):
    """As a filter category, matches only the warnings of a thread that is inside `read_photo`."""


# Pillow warns about malformed metadata, and about sizes below MAX_PIXELS. `catch_warnings` is not
# thread-safe, and an unconditional filter would also affect the application's own use of Pillow.
warnings.filterwarnings("ignore", category=_DecodingWarning)


def read_photo(source: ImageSource, *, label: str | None = None) -> Photo:
    """Decode `source` to RGB, apply its orientation and downscale it. Thread-safe.

    Args:
        source: A path, encoded bytes, a binary file object (read from its start and left open), a
            PIL image, or a uint8 array of shape (height, width) or (height, width, 1, 3 or 4).
        label: Identifies the input in messages. Defaults to its path or type. A long label is
            truncated unless it is an existing path.

    Raises:
        UnreadablePhoto: `source` is missing, corrupt or in an unsupported format.
        PhotoTooLarge: It has more than `MAX_PIXELS` pixels.
    """
    label = label or _get_default_label(source)
    if (truncated := truncate_text(label)) != label and not os.path.lexists(label):
        label = truncated
    try:
        with _is_decoding.set(True):
            return _decode_source(source, label)
    except UnusablePhoto:
        raise
    except Image.DecompressionBombError as error:
        raise _create_size_error(label, "is too large") from error
    except Exception as error:  # each decoder has its own exceptions for corrupt data
        reason = f"is corrupt or truncated ({str(error).strip()}). Copy or save it again."
        raise UnreadablePhoto(label, reason) from error


def _get_default_label(source: object) -> str:
    if isinstance(source, np.ndarray):
        return "<array>"
    if isinstance(source, Image.Image):
        return os.fsdecode(getattr(source, "filename", "")) or "<image>"
    path = source if isinstance(source, os.PathLike) else getattr(source, "name", source)
    return (
        os.fsdecode(path) if isinstance(path, str | os.PathLike) else f"<{type(source).__name__}>"
    )


def _decode_source(source: Any, label: str) -> Photo:
    match source:
        case TiffImagePlugin.TiffImageFile() if formats.is_raw_tiff(source.tag_v2):
            raise UnreadablePhoto(label, formats.RAW_REASON)
        case Image.Image():
            return _convert_image(source, label)
        case np.ndarray():
            return _convert_image(_convert_array(source, label), label)
        case bytes() | bytearray() | memoryview():
            return _decode_stream(BytesIO(source), label)
        case str() | os.PathLike():
            with _open_path(source, label) as stream:
                return _decode_stream(stream, label)
        case IOBase() if source.closed or not source.readable():
            raise UnreadablePhoto(label, "is not open for reading. Open it with mode 'rb'.")
        case object(read=read) if isinstance(read(0), bytes):
            return _decode_stream(cast("IO[bytes]", source), label)
    raise UnreadablePhoto(
        label,
        f"is a {type(source).__name__}. "
        "Pass a path, bytes, a file opened in binary mode, a PIL image or a NumPy array.",
    )


def _open_path(path: str | os.PathLike[str], label: str) -> IO[bytes]:
    try:
        return Path(path).open("rb")
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        reason = f"cannot be opened ({cause}). Provide the path of a readable image file."
        if formats.is_base64_image(
            os.fsdecode(path)[: formats.HEADER_SIZE].encode(errors="ignore")
        ):
            reason = formats.BASE64_REASON
        raise UnreadablePhoto(label, reason) from None  # `error` repeats the whole path


def _decode_stream(stream: IO[bytes], label: str) -> Photo:
    try:
        stream.seek(0)
    except AttributeError, OSError:  # a pipe or a network response
        stream = BytesIO(stream.read())
    header = stream.read(formats.HEADER_SIZE)
    if formats.RAW_SIGNATURE.match(header):
        raise UnreadablePhoto(label, formats.RAW_REASON)
    if header.startswith((b"II*\0", b"MM\0*")):
        stream.seek(0)
        tags = Image.Exif()
        tags.load_from_fp(stream)
        if formats.is_raw_tiff(tags) or label.lower().endswith(formats.TIFF_RAW_SUFFIXES):
            raise UnreadablePhoto(label, formats.RAW_REASON)
    _register_heif_opener()
    try:
        with Image.open(stream, formats=formats.PILLOW_FORMATS) as image:
            return _convert_image(image, label, allow_draft=True)
    except UnidentifiedImageError as error:
        raise UnreadablePhoto(label, formats.describe_undecodable(header)) from error


@cache
def _register_heif_opener() -> None:
    import pi_heif

    pi_heif.register_heif_opener()


def _convert_array(array: NDArray[Any], label: str) -> Image.Image:
    if array.dtype != np.uint8:
        raise UnreadablePhoto(
            label,
            f"has dtype {array.dtype}. Pass uint8 values from 0 to 255, in RGB order; "
            "for floats from 0 to 1, use `(array * 255).round().astype('uint8')`.",
        )
    if array.shape[2:] not in {(), (1,), (3,), (4,)} or array.ndim < 2 or not array.size:
        raise UnreadablePhoto(
            label,
            f"has shape {array.shape}. Pass (height, width, 3) for RGB, "
            "(height, width, 4) for RGBA or (height, width) for grayscale.",
        )
    _check_size(array.shape[1], array.shape[0], label)
    if array.max() == 1:
        raise UnreadablePhoto(label, "contains only 0 and 1. Scale its values from 0 to 255.")
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _check_size(width: int, height: int, label: str) -> None:
    if width * height > MAX_PIXELS:
        raise _create_size_error(label, f"has {width} × {height} pixels")


def _create_size_error(label: str, cause: str) -> PhotoTooLarge:
    limit = f"{MAX_PIXELS // 1_000_000} megapixels"
    return PhotoTooLarge(label, f"{cause}; the limit is {limit}. Save a smaller copy.")


def _convert_image(image: Image.Image, label: str, *, allow_draft: bool = False) -> Photo:
    """`allow_draft` downscales while decoding. It mutates `image`, so it is not for a caller's."""
    _check_size(*image.size, label)
    original_size = max(image.size)
    if allow_draft and (factor := _compute_downscale_factor(image)) > 1:
        divisor = 1 << (factor - 1).bit_length()  # JPEG decodes at 1/2, 1/4 or 1/8 scale
        image.draft(None, (max(image.width // divisor, 1), max(image.height // divisor, 1)))
    transpose = load_with_orientation(image)
    image = _convert_to_8_bits(image, label)
    if image.has_transparency_data:
        image = _convert_mode(image, "RGBA")
    elif image.mode not in {"L", "CMYK"}:
        image = _convert_mode(image, "RGB")
    if (factor := _compute_downscale_factor(image)) > 1:
        image = image.reduce(factor)
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, BACKGROUND_COLOR), image)
    if transpose is not None:
        image = image.transpose(transpose)
    return Photo(np.array(_convert_mode(image, "RGB")), label, original_size / max(image.size))


def _compute_downscale_factor(image: Image.Image) -> int:
    return math.ceil(math.sqrt(image.width * image.height / MAX_WORKING_PIXELS))


def _convert_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)


def _convert_to_8_bits(image: Image.Image, label: str) -> Image.Image:
    """Scale high-bit-depth grayscale by the bits in use: sensors often fill only 10 or 12 of 16."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.asarray(image)
    minimum, maximum = float(values.min()), float(values.max())
    if not 0 <= minimum <= maximum <= 65535:
        reason = "contains values outside 0 to 65535. Save it with 8 or 16 bits per channel."
        raise UnreadablePhoto(label, reason)
    if image.mode == "F" and maximum <= 1:
        white_level = 1
    else:
        white_level = next(2**bits - 1 for bits in (8, 10, 12, 14, 16) if maximum < 2**bits)
    native_values = values.astype(values.dtype.newbyteorder("="), copy=False)
    return Image.fromarray(cv2.convertScaleAbs(native_values, alpha=255 / white_level))
