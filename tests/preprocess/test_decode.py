import base64
import os
import struct
import subprocess
import sys
import traceback
import zlib
from io import BytesIO, StringIO
from pathlib import Path
from tempfile import SpooledTemporaryFile

import numpy as np
import pi_heif
import pytest
from PIL import ExifTags, Image

from veilmatch.errors import PhotoTooLarge, UnreadablePhoto
from veilmatch.preprocess.decode import MAX_WORKING_PIXELS, read_photo

pi_heif.register_heif_opener()

HEIC_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "heic"
FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "AVIF", "HEIF"]
# The stored pixels for each orientation, from the EXIF standard's definition of row 0 and column 0.
STORED_PIXELS = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: a[:, ::-1].swapaxes(0, 1),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: a[::-1].swapaxes(0, 1),
}


@pytest.fixture
def gradient():
    """A gradient that survives lossy compression and has no symmetry. The HEIC fixtures hold it."""
    y, x = np.mgrid[:64, :96]
    return np.dstack([x * 2.6, y * 4, 255 - x - y]).astype(np.uint8)


def encode_image(image, format, **options):
    if format == "HEIF":  # pi-heif has no encoder
        return (HEIC_DIRECTORY / "container_1.heic").read_bytes()
    stream = BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        stream, format, **options
    )
    return stream.getvalue()


def create_exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags.tobytes()


def compute_mean_error(decoded, expected):
    assert decoded.pixels.shape == expected.shape
    assert decoded.pixels.dtype == np.uint8
    return np.abs(decoded.pixels.astype(int) - expected).mean()


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", ["no extension", "é 한 '<b>.GIF"])
def test_content_determines_format(gradient, tmp_path, format, name):
    (tmp_path / name).write_bytes(encode_image(gradient, format))
    decoded = read_photo(tmp_path / name)
    assert compute_mean_error(decoded, gradient) < 3
    assert (decoded.label, decoded.scale) == (str(tmp_path / name), 1)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", STORED_PIXELS)
def test_exif_orientation_is_applied(gradient, format, orientation):
    data = encode_image(STORED_PIXELS[orientation](gradient), format, exif=create_exif(orientation))
    assert compute_mean_error(read_photo(data), gradient) < 3
    assert compute_mean_error(read_photo(Image.open(BytesIO(data))), gradient) < 3


def test_corrupt_exif_is_ignored(gradient):
    assert (
        compute_mean_error(
            read_photo(encode_image(gradient, "PNG", exif=b"Exif\0\0nonsense")), gradient
        )
        == 0
    )


@pytest.mark.parametrize(
    ("mode", "format"),
    [("L", "JPEG"), ("LA", "PNG"), ("P", "PNG"), ("1", "PNG"), ("CMYK", "JPEG"), ("CMYK", "TIFF")],
)
def test_color_modes(gradient, mode, format):
    image = Image.fromarray(gradient).convert(mode)
    assert (
        compute_mean_error(read_photo(encode_image(image, format)), np.array(image.convert("RGB")))
        < 3
    )


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
@pytest.mark.parametrize(
    ("format", "dtype"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2"), ("PPM", "<u2")]
)
def test_16_bit_grayscale_is_scaled_by_bits_in_use(gradient, bits, format, dtype):
    grayscale = gradient[..., :1]
    values = (grayscale[..., 0] / 255 * (2**bits - 1)).round().astype(dtype)
    assert compute_mean_error(read_photo(encode_image(values, format)), grayscale.repeat(3, 2)) == 0


def test_pgm_is_scaled_by_its_own_maximum():
    data = b"P5 3 1 1000\n" + struct.pack(">3H", 0, 200, 1000)
    assert read_photo(data).pixels[0, :, 0].tolist() == [0, 51, 255]


def test_transparent_pixels_become_white(gradient):
    rgba = np.dstack([gradient, np.full(gradient.shape[:2], 255, np.uint8)])
    rgba[:10, :, 3] = 0
    gradient[:10] = 255
    assert compute_mean_error(read_photo(encode_image(rgba, "PNG")), gradient) == 0
    assert compute_mean_error(read_photo(rgba), gradient) == 0


@pytest.mark.parametrize("format", FORMATS)
def test_truncated_file_is_rejected(gradient, format):
    data = encode_image(
        gradient + np.random.default_rng(0).integers(0, 9, gradient.shape, np.uint8), format
    )
    with pytest.raises(UnreadablePhoto, match=r"^upload: is corrupt"):
        read_photo(data[: len(data) * 3 // 4], label="upload")


def test_errors_name_unreadable_file(gradient, tmp_path):
    for name, data in {
        "empty": b"",
        "text.jpg": b"hello",
        "a.gif": encode_image(gradient, "GIF"),
    }.items():
        (tmp_path / name).write_bytes(data)
        with pytest.raises(UnreadablePhoto, match=f"{name}: .*Provide a JPEG"):
            read_photo(tmp_path / name)
    for path in (tmp_path / "absent.jpg", tmp_path):
        with pytest.raises(UnreadablePhoto, match="cannot be opened"):
            read_photo(str(path))


@pytest.mark.parametrize("side", [11_000, 60_000])
def test_pixel_limit_is_checked_before_decoding(gradient, side):
    """Only the header has this size, so decoding would give another compute_mean_error."""
    data = encode_image(gradient, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    with pytest.raises(PhotoTooLarge, match="120 megapixels"):
        read_photo(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
def test_large_image_is_downscaled_and_reports_scale(gradient, format):
    stored = Image.fromarray(STORED_PIXELS[6](gradient)).resize(
        (1801, 2703), Image.Resampling.NEAREST
    )
    data = encode_image(stored, format, exif=create_exif(6))
    decoded = read_photo(data)
    height, width, _ = decoded.pixels.shape
    assert MAX_WORKING_PIXELS / 4 < width * height <= MAX_WORKING_PIXELS
    assert (width * decoded.scale, height * decoded.scale) == pytest.approx((2703, 1801), abs=2)
    assert (
        compute_mean_error(decoded, np.array(Image.fromarray(gradient).resize((width, height)))) < 3
    )


def test_caller_image_is_not_resized():
    image = Image.open(BytesIO(encode_image(Image.new("L", (2100, 2100)), "JPEG")))
    assert read_photo(image).scale == 2
    assert image.size == (2100, 2100)


def test_arrays_are_rgb_or_grayscale_with_any_strides(gradient):
    assert compute_mean_error(read_photo(gradient[::-1, :, ::-1]), gradient[::-1, :, ::-1]) == 0
    for grayscale in (gradient[..., 0], gradient[..., :1]):
        assert compute_mean_error(read_photo(grayscale), gradient[..., :1].repeat(3, 2)) == 0


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda a: a / 255, "float64"),
        (lambda a: a.astype(np.int32), "int32"),
        (lambda a: (a / 255).round().astype(np.uint8), "only 0 and 1"),
        (lambda a: a.transpose(2, 0, 1), "shape"),
        (lambda a: a[None], "shape"),
        (lambda a: a[:0], "shape"),
        (lambda a: a.tolist(), "is a list"),
    ],
)
def test_invalid_array_is_rejected(gradient, transform, message):
    with pytest.raises(UnreadablePhoto, match=message):
        read_photo(transform(gradient))


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("location", ["container", "exif_only"])
def test_heic_orientation_is_applied_once(gradient, location, orientation):
    """The `container` files have the orientation both in irot or imir boxes and in EXIF."""
    file = HEIC_DIRECTORY / f"{location}_{orientation}.heic"
    with Image.open(file) as image:
        for source in (file, image, image):
            assert compute_mean_error(read_photo(source), gradient) < 3


def test_heic_with_zero_container_rotation_uses_exif(gradient):
    content = (HEIC_DIRECTORY / "container_6.heic").read_bytes().replace(b"irot\3", b"irot\0")
    assert compute_mean_error(read_photo(content), gradient) < 3


@pytest.mark.parametrize(
    ("name", "tags"),
    [
        ("dng", {ExifTags.Base.DNGVersion: b"\1\4\0\0"}),
        ("nef", {ExifTags.Base.NewSubfileType: 1, ExifTags.Base.SubIFDs: 8}),
        ("erf", {ExifTags.Base.NewSubfileType: 1, ExifTags.Base.Make: "Epson"}),
        ("image.ARW", {}),
    ],
)
def test_tiff_based_raw_file_is_rejected(gradient, tmp_path, name, tags):
    file = tmp_path / name
    file.write_bytes(encode_image(gradient, "TIFF", tiffinfo=tags))
    with Image.open(file) as image:
        for source in (file, image) if tags else (file,):
            with pytest.raises(UnreadablePhoto, match=f"{name}: is a camera RAW file"):
                read_photo(source)


def test_tiff_exported_from_raw_is_accepted(gradient):
    tags = {ExifTags.Base.NewSubfileType: 0, ExifTags.Base.Make: "Nikon", ExifTags.Base.SubIFDs: 8}
    content = encode_image(gradient, "TIFF", tiffinfo=tags)
    assert compute_mean_error(read_photo(content), gradient) == 0


@pytest.mark.parametrize(
    ("header", "description"),
    [
        (b"II*\0\x10\0\0\0CR\2\0", "a camera RAW"),
        (b"IIRO\x08\0\0\0", "a camera RAW"),
        (b"IIU\0\x18\0\0\0", "a camera RAW"),
        (b"FUJIFILMCCD-RAW 0201", "a camera RAW"),
        (b"\0\0\0\x18ftypcrx ", "a camera RAW"),
        (b"\0\0\0\x18ftypmp42", "a video"),
        (b"\0\0\0\x14ftypqt  ", "a video"),
        (b"RIFF\n\0\0\0AVI LIST", "a video"),
        (b"\x1a\x45\xdf\xa3", "a video"),
        (b"\xff\x0a\xfa", "a JPEG XL"),
        (b"\0\0\0\x0cJXL \r\n\x87\n", "a JPEG XL"),
        (b"\x08\x0a\x12\x07pytorch", "an ONNX"),
        (b"%PDF-1.7", "a PDF"),
        (b"GIF89a", "a GIF"),
        (b"PK\3\4", "an archive"),
        (b"<?xml version='1.0'?>\n<svg>", "an SVG"),
        (b"<!DOCTYPE html>", "an HTML"),
        (b"\xf1\xf2", "not in a recognized image format"),
        (b"\x89PNG\r\n\x1a\n", "corrupt"),
    ],
)
def test_error_names_unsupported_format(header, description):
    with pytest.raises(UnreadablePhoto, match=f"^<bytes>: is {description}"):
        read_photo(header + bytes(64))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("create_stream", [BytesIO, SpooledTemporaryFile])
def test_file_object_is_read_from_start_and_left_open(gradient, create_stream, format):
    with create_stream() as stream:
        stream.write(encode_image(gradient, format))
        for _ in range(2):
            assert compute_mean_error(read_photo(stream), gradient) < 3
        assert not stream.closed


def test_unseekable_stream_is_accepted(gradient):
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, encode_image(gradient, "PNG"))
    os.close(write_descriptor)
    with os.fdopen(read_descriptor, "rb") as stream:
        assert compute_mean_error(read_photo(stream), gradient) == 0


def test_text_and_closed_streams_are_rejected():
    with pytest.raises(UnreadablePhoto, match="binary mode"):
        read_photo(StringIO("text"))
    with (HEIC_DIRECTORY / "container_1.heic").open("rb") as stream:
        assert read_photo(stream).label == stream.name
    with pytest.raises(UnreadablePhoto, match=r"container_1\.heic: is not open for reading"):
        read_photo(stream)


@pytest.mark.parametrize("prefix", ["", "data:image/jpeg;base64,"])
@pytest.mark.parametrize("convert", [str, Path, str.encode])
@pytest.mark.parametrize("format", ["JPEG", "BMP"])
def test_base64_input_is_explained_and_not_echoed(gradient, prefix, convert, format):
    payload = base64.b64encode(encode_image(gradient, format)).decode()
    with pytest.raises(UnreadablePhoto, match=r"base64\.b64decode") as error_info:
        read_photo(convert(prefix + payload))
    assert len(error_info.value.label) <= 240
    assert payload[400:420] not in "".join(traceback.format_exception(error_info.value))


def test_long_label_is_truncated_unless_path_exists(gradient, tmp_path):
    file = tmp_path / ("d" * 200) / ("f" * 200)
    file.parent.mkdir()
    file.write_bytes(encode_image(gradient, "PNG"))
    assert read_photo(file).label == str(file)
    assert len(read_photo(file, label="x" * 1000).label) <= 240


def test_warnings_are_suppressed_only_while_decoding():
    script = """
import warnings
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from PIL import Image
from veilmatch.preprocess.decode import read_photo

Image.MAX_IMAGE_PIXELS = 60_000  # Pillow warns between this size and twice this size
Image.new("L", (300, 300)).save(stream := BytesIO(), "PNG")
filters = list(warnings.filters)
with ThreadPoolExecutor(8) as pool:
    list(pool.map(read_photo, [stream.getvalue()] * 200))
assert warnings.filters == filters
warnings.warn("after decoding")
Image.open(stream)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    before, separator, after = result.stderr.partition(b"UserWarning: after decoding")
    assert separator
    assert b"DecompressionBombWarning" not in before
    assert b"DecompressionBombWarning" in after
