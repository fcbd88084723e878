"""Fixtures and helpers for tests of `Recognizer` and of the commands, on real images."""

import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image, ImageEnhance

from veilmatch import Gallery, Recognizer
from veilmatch.cli import main
from veilmatch.core.crop import Crop
from veilmatch.gallery.store import ModelIdentity, ReferenceRecord

# From LFW's folds 1-5. Images 1 to 3 are references, and later ones are probes.
SUBJECTS = ("Gray_Davis", "Hugo_Chavez", "Laura_Bush", "Tom_Ridge", "Tony_Blair")
HIGH_FPIR = 0.3  # the test models are barely trained, so mates match only at a high rate
FIXED_BOX = (59, 62, 191, 194)
LOW_QUALITY_IMAGE = "mfr2/GaryHerbert/GaryHerbert_0006.png"  # its relative embedding norm is 0.59
BLANK_IMAGE = np.full((200, 200, 3), 128, np.uint8)
UPPER_HALF, LOWER_HALF = slice(128), slice(128, None)


def brighten_image(file):
    return ImageEnhance.Brightness(Image.open(file)).enhance(1.05)


def occlude_rows(file, rows):
    pixels = np.array(Image.open(file))
    pixels[rows] = (60, 90, 170)
    return pixels


def add_unchecked_references(recognizer, gallery, name, templates):
    """Store `templates` without the checks of `enroll`, as release 0.1.0 did."""
    model, arrays = recognizer.model, templates.get_arrays()
    records = [
        ReferenceRecord(name, f"{name} {row}".encode(), {key: arrays[key][row] for key in arrays})
        for row in range(len(templates))
    ]
    gallery.add(ModelIdentity(model.id, str(model.directory)), records)


@pytest.fixture(scope="session")
def lfw_path(shared_data):
    directory = shared_data / "lfw" / "lfw-deepfunneled"
    return lambda name, number: directory / name / f"{name}_{number:04}.jpg"


@pytest.fixture(scope="session")
def eye_image(shared_data):
    return min((shared_data / "iitd" / "050").iterdir())


@pytest.fixture(scope="session")
def two_faces(lfw_path):
    """Tom Ridge on the left and Hugo Chavez on the right, equally large."""
    return np.hstack([Image.open(lfw_path(name, 1)) for name in ("Tom_Ridge", "Hugo_Chavez")])


@pytest.fixture(scope="session")
def recognizer(face_model):
    return Recognizer.load(face_model, "cpu")


@pytest.fixture(scope="session")
def fixed_box_recognizer(recognizer):
    """Crops `FIXED_BOX` from every image, because the detector misses heavily occluded faces."""

    def crop_fixed_box(image):
        pixels = Image.fromarray(image.pixels).crop(FIXED_BOX).resize((160, 160))
        return [Crop(np.array(pixels), np.ones((160, 160), bool), FIXED_BOX)]

    result = Recognizer(recognizer.model, recognizer.encoder)
    result.cropper.find = crop_fixed_box
    return result


@pytest.fixture(scope="session")
def subjects_directory(lfw_path, tmp_path_factory):
    """A directory with one subdirectory per subject, and three operating system files."""
    directory = tmp_path_factory.mktemp("subjects")
    for name in SUBJECTS:
        (directory / name).mkdir()
        for number in (1, 2, 3):
            shutil.copyfile(lfw_path(name, number), directory / name / f"{number}.jpg")
    for name in (".DS_Store", "Tom_Ridge/Thumbs.db", "Tom_Ridge/._1.jpg"):
        (directory / name).write_bytes(b"metadata")
    return directory


@pytest.fixture(scope="session")
def gallery_file(recognizer, subjects_directory, tmp_path_factory):
    """The gallery of `SUBJECTS`, which tests must not modify."""
    file = tmp_path_factory.mktemp("gallery") / "five.gallery"
    recognizer.enroll(file, subjects_directory)
    return file


@pytest.fixture
def gallery(gallery_file, tmp_path):
    """A copy of `gallery_file`, which a test may modify."""
    return Gallery(shutil.copy(gallery_file, tmp_path))


@pytest.fixture
def run_command(recognizer, monkeypatch):
    """Runs a command in this process. With --json, `.objects` holds what it printed."""
    directory, load = str(recognizer.model.directory), Recognizer.load

    def load_cached(model, device=None, **options):
        is_cached = model in (None, directory) and device is None
        is_cached = is_cached and not (options.get("exact") or options.get("aligned"))
        return recognizer if is_cached else load(model, device, **options)

    def run(*arguments):
        runner = CliRunner(env={"VEILMATCH_MODEL": directory}, catch_exceptions=False)
        result = runner.invoke(main, [str(argument) for argument in arguments], color=True)
        if "--json" in arguments:
            result.objects = [json.loads(line) for line in result.stdout.splitlines()]
        return result

    monkeypatch.setattr(Recognizer, "load", load_cached)
    return run
