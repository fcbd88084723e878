"""Synthetic calibration crops."""

from types import SimpleNamespace

import numpy as np
import pytest

from veilmatch.export.synthetic_crops import create_synthetic_crops


@pytest.mark.parametrize(("height", "width", "channels"), [(160, 160, 3), (64, 512, 1)])
def test_crops_are_distinct_and_deterministic(height, width, channels):
    crop_spec = SimpleNamespace(height=height, width=width, channels=channels)
    crops = create_synthetic_crops(crop_spec, 8)
    assert (crops.shape, crops.dtype) == ((8, height, width, channels), np.uint8)
    assert len({crop.tobytes() for crop in crops}) == 8
    np.testing.assert_array_equal(create_synthetic_crops(crop_spec, 3), crops[:3])
