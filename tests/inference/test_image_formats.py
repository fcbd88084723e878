"""Identification is independent of the image encoding, and invalid inputs fail individually."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from veilmatch.preprocess.decode import read_photo

# Transforms from the displayed pixels to the stored ones, by EXIF orientation.
ORIENTATION_TRANSFORMS = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}


def create_rotated_writer(orientation):
    def save(image, file):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        Image.fromarray(ORIENTATION_TRANSFORMS[orientation](np.array(image))).save(
            file, exif=exif, quality=95
        )

    return save


def create_writer(mode="RGB", **options):
    return lambda image, file: image.convert(mode).save(file, **options)


def save_16_bit(image, file):
    Image.fromarray(np.array(image.convert("L")).astype(np.uint16) * 257).save(file)


def save_48_megapixels(image, file):
    canvas = Image.new("L", (8000, 6000), 120)
    canvas.paste(image.convert("L").resize((2000, 2000)), (4000, 2000))
    canvas.save(file)


WRITERS = {f"exif-{n}.jpg": create_rotated_writer(n) for n in range(1, 9)} | {
    **{
        f"image.{suffix}": create_writer()
        for suffix in ("png", "webp", "bmp", "tiff", "avif", "JPG")
    },
    "gray.pgm": create_writer("L"),
    "16-bit.png": save_16_bit,
    "palette.png": create_writer("P"),
    "alpha.png": create_writer("RGBA"),
    "cmyk.jpg": create_writer("CMYK"),
    "png-content.jpg": create_writer(format="PNG"),
    "no extension": create_writer(format="JPEG"),
    'Zoë 김 "it\'s" <b>.jpg': create_writer(),
    "48-megapixels.jpg": save_48_megapixels,
    "tight-crop.png": lambda image, file: image.crop((80, 62, 178, 190)).save(file),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_encoding_identifies_subject(recognizer, gallery_file, lfw_path, tmp_path, name):
    WRITERS[name](Image.open(lfw_path("Tom_Ridge", 1)), tmp_path / name)
    [result] = recognizer.identify(gallery_file, tmp_path)
    assert (result.path, result.name) == (str(tmp_path / name), "Tom_Ridge")


def test_aligned_crop_identifies_subject(recognizer, gallery_file, lfw_path):
    crop = recognizer.cropper.find(read_photo(lfw_path("Tom_Ridge", 1)))[0]
    assert [result.name for result in recognizer.identify(gallery_file, crop.pixels)] == [
        "Tom_Ridge"
    ]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_invalid_inputs_fail_individually(recognizer, gallery_file, lfw_path, tmp_path):
    valid_image = lfw_path("Tom_Ridge", 1)
    Image.new("1", (12_000, 12_000)).save(tmp_path / "oversized.png")
    cases = [
        (np.zeros((200, 200, 3), np.uint8), "not_found"),
        (np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8), "not_found"),
        (Image.open(valid_image).crop((0, 0, 70, 250)), "not_found"),
        (np.array(Image.open(valid_image)) / 255, "unreadable"),
        (valid_image.read_bytes()[:2000], "unreadable"),
        (tmp_path / "missing.jpg", "unreadable"),
        ("", "unreadable"),
        (None, "unreadable"),
        (tmp_path / "oversized.png", "too_large"),
    ]
    *failed, last = recognizer.identify(gallery_file, [*(image for image, _ in cases), valid_image])
    assert [(r.status, r.name, r.code) for r in failed] == [("failed", None, c) for _, c in cases]
    assert all(result.reason.startswith(result.path) for result in failed)
    assert len({result.path for result in failed}) == len(cases)
    assert last.name == "Tom_Ridge"
