import errno
import os
import stat
from fractions import Fraction
from functools import partial
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from veilmatch.backbones.weights import load_state, read_state, save_weights
from veilmatch.errors import WeightsError

SAVERS = {
    "zip": torch.save,
    "legacy": partial(torch.save, _use_new_zipfile_serialization=False),
    "safetensors": save_file,
}


def build_network(width=3):
    return nn.Sequential(nn.Linear(20, width), nn.BatchNorm1d(width))


@pytest.mark.parametrize("file_format", SAVERS)
def test_read_state_round_trips_and_rejects_truncated_files(tmp_path, file_format):
    file, state = tmp_path / "weights.bin", build_network(300).state_dict()
    state["half"] = torch.arange(5).half()
    SAVERS[file_format](state, file)
    torch.testing.assert_close(read_state(file), dict(state), rtol=0, atol=0)
    file.write_bytes(file.read_bytes()[:-30])
    with pytest.raises(WeightsError, match=r"weights\.bin: is corrupt"):
        read_state(file)


@pytest.mark.parametrize("file_format", ["zip", "legacy"])
def test_read_state_strips_training_wrappers(tmp_path, file_format):
    shared = torch.arange(6.0)
    inner = {"module.a": shared[:2], "module.b": shared[2:]}
    SAVERS[file_format]({"epoch": 3, "note": None, "state_dict": inner}, tmp_path / "w")
    torch.testing.assert_close(read_state(tmp_path / "w"), {"a": shared[:2], "b": shared[2:]})


@pytest.mark.parametrize("file_format", ["zip", "legacy"])
def test_read_state_does_not_unpickle_arbitrary_objects(tmp_path, file_format):
    SAVERS[file_format]({"a": torch.ones(1), "rate": Fraction(1, 3)}, tmp_path / "w")
    with pytest.raises(WeightsError, match="plain tensors"):
        read_state(tmp_path / "w")


def test_read_state_error_names_missing_file(tmp_path):
    with pytest.raises(WeightsError, match=r"absent\.pt: cannot open"):
        read_state(tmp_path / "absent.pt")


def test_permission_error_is_not_reported_as_corruption(tmp_path, monkeypatch):
    def deny_access(*args, **kwargs):  # file modes do not restrict root
        raise PermissionError(errno.EACCES, "Permission denied")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", deny_access)
        with pytest.raises(WeightsError, match=r"Permission denied.*permissions") as raised:
            read_state(tmp_path / "w")
    assert "is corrupt" not in str(raised.value)


@pytest.mark.parametrize(("umask", "expected_mode"), [(0o022, 0o644), (0o007, 0o660)])
def test_save_weights_honors_umask(tmp_path, umask, expected_mode):
    network, file = build_network(), tmp_path / "model" / "weights.safetensors"
    previous_umask = os.umask(umask)
    try:
        save_weights(network, file)
    finally:
        os.umask(previous_umask)
    assert stat.S_IMODE(file.stat().st_mode) == expected_mode
    assert list(file.parent.iterdir()) == [file]
    torch.testing.assert_close(read_state(file), dict(network.state_dict()), rtol=0, atol=0)


def test_load_state_skips_ignored_prefixes():
    network, state = build_network(), build_network().state_dict()
    load_state(network, {**state, "logits.bias": torch.ones(1)}, "w.pt", ignore=("logits.",))
    torch.testing.assert_close(network.state_dict(), state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"0.bias": None}, r"missing \(0.bias\)"),
        ({"extra": torch.ones(1)}, r"unexpected \(extra\)"),
        ({"0.bias": torch.ones(4)}, r"0.bias is \(4,\), not \(3,\)"),
        ({"0.bias": torch.full((3,), torch.nan)}, "not finite"),
    ],
)
def test_load_state_leaves_module_unchanged_on_mismatch(change, message):
    network = build_network()
    before = network[0].weight.clone()
    state = {k: v for k, v in {**build_network().state_dict(), **change}.items() if v is not None}
    with pytest.raises(WeightsError, match=f"^w.pt: .*{message}"):
        load_state(network, state, "w.pt")
    assert network[0].weight.equal(before)
