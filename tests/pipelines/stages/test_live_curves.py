import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from veilmatch_pipelines.stages.live_curves import CurveWriter, get_curve_directory
from veilmatch_pipelines.storage.base import Storage


class UploadingStorage(Storage):
    """Is written to only through `write_bytes`, like S3."""


def read_losses(directory):
    events = EventAccumulator(str(directory)).Reload()
    assert events.Tags()["scalars"] == ["loss"]
    return [(event.step, event.value) for event in events.Scalars("loss")]


@pytest.mark.parametrize("storage_type", [Storage, UploadingStorage])
def test_rows_are_readable_immediately_and_resuming_replaces_later_ones(
    tmp_path, monkeypatch, storage_type
):
    monkeypatch.setenv("DVC_EXP_NAME", "wide")
    first, resumed = (
        CurveWriter(storage_type(str(tmp_path)), get_curve_directory("run")) for _ in range(2)
    )
    directory = tmp_path / "tensorboard" / "wide" / "run" / "a_b"
    for step in (1, 2, 3):
        first.write_row("a/b", {"method": "a", "step": step, "loss": 8.0})
        assert read_losses(directory)[-1] == (step, 8.0)
    resumed.write_row("a/b", {"step": 2, "loss": 4.0})
    assert read_losses(directory) == [(1, 8.0), (2, 4.0)]
    first.close()
    resumed.close()
