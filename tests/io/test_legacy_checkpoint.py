from fractions import Fraction

import numpy as np
import pytest
import torch

from veilmatch.errors import WeightsError
from veilmatch.io.legacy_checkpoint import read_legacy_checkpoint


@pytest.fixture
def save_checkpoint(tmp_path):
    def save_checkpoint(value):
        torch.save(value, tmp_path / "weights.pt", _use_new_zipfile_serialization=False)
        return tmp_path / "weights.pt"

    return save_checkpoint


def test_tensors_views_and_parameters_are_read(save_checkpoint):
    matrix = torch.arange(24.0).view(4, 6)
    state = torch.nn.BatchNorm1d(3).state_dict()
    state |= {"matrix": matrix, "view": matrix.T[1::2], "half": matrix.half()}
    state |= {"parameter": torch.nn.Parameter(matrix), "empty": torch.zeros(0, 3)}
    actual = read_legacy_checkpoint(save_checkpoint({"epoch": 3, "state_dict": state}))
    assert actual["epoch"] == 3
    assert list(actual["state_dict"]) == list(state)
    for name, tensor in state.items():
        expected = tensor.detach().numpy()
        np.testing.assert_array_equal(actual["state_dict"][name], expected, strict=True)


def test_other_types_are_rejected(save_checkpoint):
    with pytest.raises(WeightsError, match=r"weights\.pt: .*fractions\.Fraction is not allowed"):
        read_legacy_checkpoint(save_checkpoint({"rate": Fraction(1, 3)}))


@pytest.mark.parametrize("length", [0, 40, 200, 1000, -1])
def test_truncated_file_is_rejected(save_checkpoint, length):
    file = save_checkpoint({"weight": torch.ones(1000)})
    file.write_bytes(file.read_bytes()[:length])
    with pytest.raises(WeightsError, match=r"weights\.pt: cannot be read"):
        read_legacy_checkpoint(file)
