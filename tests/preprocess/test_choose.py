import numpy as np
import pytest

from veilmatch.core.crop import Crop, Photo
from veilmatch.errors import NoSubjectFound, SettingsError, SeveralSubjects
from veilmatch.preprocess.choose import choose

IMAGE = Photo(np.zeros((100, 200, 3), np.uint8), "party.jpg", scale=5)  # originally 1000 × 500


def create_crop(x, side, valid_fraction=1.0):
    box = (x - side / 2, 250 - side / 2, x + side / 2, 250 + side / 2)
    return Crop(
        np.zeros((10, 10, 3), np.uint8), np.arange(100).reshape(10, 10) < 100 * valid_fraction, box
    )


def test_explicit_choices():
    right, left, middle = crops = [
        create_crop(850, 200),
        create_crop(150, 150),
        create_crop(480, 100),
    ]
    assert choose(crops, IMAGE, "largest") is right
    assert choose(crops, IMAGE, "central") is middle
    assert [choose(crops, IMAGE, number) for number in (1, 2, 3)] == [left, middle, right]


@pytest.mark.parametrize(
    "others", [[], [create_crop(700, 120)], [create_crop(900, 190, valid_fraction=0.7)]]
)
def test_dominant_ignores_small_or_truncated_face(others):
    subject = create_crop(500, 200)
    assert choose([*others, subject], IMAGE) is subject


def test_dominant_raises_for_similar_faces():
    with pytest.raises(SeveralSubjects) as error_info:
        choose([create_crop(700, 200), create_crop(300, 180)], IMAGE)
    for part in ("party.jpg", "1 at (210, 160, 390, 340), 2 at (600,", "largest, central"):
        assert part in str(error_info.value)


def test_invalid_choice_raises():
    with pytest.raises(NoSubjectFound, match="no subject number 2"):
        choose([create_crop(500, 200)], IMAGE, 2)
    for choice in (0, -1, "best"):
        with pytest.raises(SettingsError, match="number from 1"):
            choose([create_crop(500, 200)], IMAGE, choice)
