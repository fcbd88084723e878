import numpy as np
import pytest

from veilmatch.preprocess.warp import ImagePyramid, RotatedBox


def test_warp_crop_is_exact_and_masks_pixels_outside_image():
    pixels = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)
    crop, valid = ImagePyramid(pixels).warp_crop(RotatedBox(70, 30, 40, 40), 40)
    np.testing.assert_array_equal(crop[:, :30], pixels[10:50, 50:])
    assert valid[:, :30].all()
    assert not valid[:, 30:].any()
    rotated, _ = ImagePyramid(pixels).warp_crop(RotatedBox(40, 30, 40, 40, np.pi / 2), 40)
    np.testing.assert_array_equal(rotated, np.rot90(pixels[10:50, 20:60]))


@pytest.mark.parametrize("side", [130, 250, 410])
def test_downscaled_crop_does_not_alias(side):
    stripes = np.zeros((601, 601, 3), np.uint8)
    stripes[:, ::2] = 255
    crop, _ = ImagePyramid(stripes).warp_crop(RotatedBox(300, 300, side, side, 0.1), 32)
    assert np.abs(crop - 127.5).max() < 25
