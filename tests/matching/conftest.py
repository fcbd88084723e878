import numpy as np
import pytest
import torch


@pytest.fixture(params=[np.asarray, torch.as_tensor], ids=["numpy", "torch"])
def to_array(request):
    """Converts a NumPy array to each of the array types that matching supports."""
    return request.param
