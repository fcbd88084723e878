import numpy as np
import pytest

from veilmatch.core.batch import BatchAccumulator
from veilmatch.core.crop import CropBatch


@pytest.mark.parametrize("batch_size", [1, 4, 11, 16])
def test_accumulated_batches_equal_input(batch_size):
    pixels = np.random.default_rng(0).integers(256, size=(11, 4, 6, 3), dtype=np.uint8)
    expected, accumulator = CropBatch(pixels, pixels[..., 0] > 99), BatchAccumulator(11)
    for start in range(0, 11, batch_size):
        accumulator.add(expected[start : start + batch_size])
    np.testing.assert_equal(accumulator.batch.get_arrays(), expected.get_arrays())
