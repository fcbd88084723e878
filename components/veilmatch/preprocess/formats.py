"""Identifies file formats by signature, to explain why an input cannot be decoded."""

import base64
import re
from collections.abc import Mapping
from typing import Any

from PIL.ExifTags import Base as Tag

HEADER_SIZE = 512  # bytes
PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "WEBP", "TIFF", "AVIF", "HEIF")
FORMAT_ADVICE = "Provide a JPEG, PNG, WebP, BMP, TIFF, PGM, AVIF or HEIC image."
RAW_REASON = (
    "is a camera RAW file, of which only the thumbnail could be decoded. "
    "Export it as JPEG, PNG or TIFF."
)
BASE64_REASON = (
    "is base64 text or a data URI, not a path or an image. "
    "Pass the bytes that `base64.b64decode` returns for its payload, or save them to a file."
)
TIFF_RAW_SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".dcr", ".dng", ".erf", ".fff", ".iiq", ".kdc", ".mef", ".mos"),
    *(".nef", ".nrw", ".pef", ".sr2", ".srf", ".srw"),
)
_RAW_PHOTOMETRICS = (32803, 34892)  # color filter array, linear raw

# CR2 and IIQ, ORF, RW2, CRW, CR3, RAF, MRW, X3F. The other RAW formats have TIFF's signature.
RAW_SIGNATURE = re.compile(
    rb"(?s)II\*\0....(CR\x02|IIII)|IIR[OS]|MMOR|IIU\0|II....HEAPCCDR|....ftypcrx "
    rb"|FUJIFILMCCD-RAW|\0MRM|FOVb"
)
_SUPPORTED_SIGNATURE = re.compile(
    rb"(?s)\xff\xd8|\x89PNG|BM....\0|P[1-6]\s|RIFF....WEBP|II[*+]\0|MM\0[*+]"
    rb"|....ftyp(avi[fs]|he[iv]|m[is]f1)"
)
_UNSUPPORTED_SIGNATURES = {  # the first match applies
    "a GIF image": rb"GIF8[79]a",
    "a JPEG XL image": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "a JPEG 2000 image": rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ",
    "a JPEG XR image": rb"II\xbc",
    "a WSQ image": rb"\xff\xa0\xff",
    "a Photoshop document": rb"8BPS",
    "an OpenEXR image": rb"v/1\x01",
    "a QOI image": rb"qoif",
    "a DICOM file": rb".{128}DICM",
    "a PDF document": rb"%PDF-",
    "an audio file": rb"....ftypM4A|RIFF....WAVE|ID3|fLaC",
    "a video": rb"....(ftyp|moov|mdat|wide)|RIFF....AVI |\x1a\x45\xdf\xa3|FLV\x01|\x30\x26\xb2\x75"
    rb"|\0\0\x01[\xb3\xba]|\0\0\0\x01[\x09\x40\x67]|(....)?G.\0(.{185}|.{189})G|OggS|YUV4MPEG2",
    "an icon file": rb"\0\0\x01\0[^\0]\0|icns",
    "an archive": rb"PK\x03\x04|\x1f\x8b|BZh|\xfd7zXZ|7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd|.{257}ustar",
    "a gallery or another SQLite database": rb"SQLite format 3\0",
    "a Parquet file": rb"PAR1",
    "a NumPy array file": rb"\x93NUMPY",
    "a safetensors file": rb'....\0\0\0\0\{"',
    "an ONNX model": rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]",
    "an SVG image": rb"(<[?!][^>]*>|\s)*<svg",
    "an HTML page": rb"(?i)\s*<(!doctype )?html",
    "a Git LFS pointer": rb"version https://git-lfs",
    "a text file": rb"[^\0-\x08\x0e-\x1f]+\Z",
}


def describe_undecodable(header: bytes) -> str:
    """Return the cause and the fix for a file that starts with `header` and has no decoder."""
    if not header:
        return f"is empty. {FORMAT_ADVICE}"
    if _SUPPORTED_SIGNATURE.match(header):
        return "is corrupt or truncated. Copy or save it again."
    if is_base64_image(header):
        return BASE64_REASON
    for description, signature in _UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, header, re.DOTALL):
            return f"is {description}, which is not supported. {FORMAT_ADVICE}"
    return f"is not in a recognized image format. {FORMAT_ADVICE}"


def is_base64_image(header: bytes) -> bool:
    """Return whether `header` starts a data URI, or a supported image in base64."""
    if re.match(rb"\s*data:[\w/+.;=-]*,", header):
        return True
    match = re.match(rb"\s*([\w+/-]{32})", header)
    return bool(match and _SUPPORTED_SIGNATURE.match(base64.urlsafe_b64decode(match[1])))


def is_raw_tiff(tags: Mapping[int, Any]) -> bool:
    """Return whether the `tags` of a TIFF's first directory are those of DNG, NEF, ARW or similar.

    That directory holds either the sensor data, or a thumbnail with the data in a subdirectory.
    """
    is_thumbnail = tags.get(Tag.NewSubfileType) == 1 or Tag.ImageWidth not in tags
    return (
        Tag.DNGVersion in tags
        or tags.get(Tag.PhotometricInterpretation) in _RAW_PHOTOMETRICS
        or (is_thumbnail and (Tag.SubIFDs in tags or Tag.Make in tags))
    )
