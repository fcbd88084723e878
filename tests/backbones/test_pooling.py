import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from veilmatch.backbones.pooling import ImagePool, average_pool


@pytest.mark.parametrize("shape", [(2, 1, 16, 24), (2, 3, 16, 24), (1, 1, 15, 25), (0, 1, 16, 24)])
@pytest.mark.parametrize("size", [(2, 2), (4, 1), (4, 24), (3, 5)])
def test_pooling_matches_pytorch(shape, size):
    images = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    assert_close(ImagePool(*size)(images), F.avg_pool2d(images, size))
    assert_close(average_pool(images, size), F.adaptive_avg_pool2d(images, size))
