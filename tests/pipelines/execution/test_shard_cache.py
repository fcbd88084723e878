"""Only new images are cropped and encoded. Tasks run in this process, without Ray."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from torch.testing import assert_close

from veilmatch.backbones.base import build_backbone
from veilmatch.backbones.weights import save_weights
from veilmatch.data.shards import FeatureStore
from veilmatch.errors import DataError
from veilmatch_pipelines.execution import shard_cache
from veilmatch_pipelines.params.schema import Params
from veilmatch_pipelines.stages import download, features, preprocess
from veilmatch_pipelines.storage.base import compute_input_checksum
from veilmatch_pipelines.workspace import outputs

SHARDS = outputs.CROPS / "test"


@pytest.fixture
def images(shared_data, tmp_path):
    for subject in ("s1", "s2", "s3"):
        shutil.copytree(shared_data / "orl" / subject, tmp_path / "images" / subject)
    for directory in (tmp_path / "images").iterdir():
        directory.chmod(0o755)
    (tmp_path / "images/s2/corrupt.jpg").write_bytes(b"\xff\xd8 not an image")
    return tmp_path / "images"


@pytest.fixture
def params(images, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shard_cache, "MAX_SHARDS_WITHOUT_RAY", 100)
    monkeypatch.setattr(preprocess, "MIN_SHARD_IMAGES", 2)
    monkeypatch.setattr(preprocess, "BOUNDARY_PROBABILITY", 1 / 4)
    splits = {"splits.test": 1, "splits.validation": 0, "splits.calibration": 0}
    params = Params().with_values(
        splits | {"data.source": str(images), "train.enabled": False, "features.name": "maxout"}
    )
    network = build_backbone(params.features.architecture, params.crop_spec)
    save_weights(network, outputs.FEATURE_WEIGHTS)
    features._load_network.cache_clear()
    return params


def run_stages(params):
    for directory in (outputs.CROPS, outputs.FEATURES):
        shutil.rmtree(directory, ignore_errors=True)
    compute_input_checksum.cache_clear()
    download.fetch_data(params)
    preprocess.run(params)
    features.run(params)
    store = FeatureStore.open(outputs.FEATURES / "test")
    return [file.read_bytes() for file in sorted(SHARDS.glob("*.parquet"))], store[
        range(len(store))
    ]


def test_incremental_run_computes_only_new_rows_and_equals_full_run(params, images, capsys):
    (images / "s1/4.pgm").rename("later.pgm")
    before, _ = run_stages(params)
    assert "29 of 30 images; 30 were new" in capsys.readouterr().out
    Path("later.pgm").rename(images / "s1/4.pgm")
    (images / "s3/9.pgm").rename(images / "s3/9 again.pgm")
    after, values = run_stages(params)
    output = capsys.readouterr().out
    assert "30 of 31 images; 1 were new" in output
    assert "features of 1 new" in output
    assert set(before) & set(after)
    assert "s2/corrupt.jpg,s2,test,unreadable" in outputs.REJECTED.read_text("utf-8-sig")

    shutil.rmtree(outputs.CACHE)
    fresh, fresh_values = run_stages(params)
    assert "31 were new" in capsys.readouterr().out
    assert after == fresh
    assert_close(values, fresh_values, rtol=0.02, atol=0.02 * float(values.std()))
    assert values.std(0).mean() > 0.05 * values.std()


def test_image_changed_after_listing_is_named_in_error(params, images):
    download.fetch_data(params)
    (images / "s1/4.pgm").unlink()
    with pytest.raises(DataError, match=r"s1/4\.pgm has changed or gone"):
        preprocess.run(params)


def test_corrupt_cached_shard_is_never_used(params):
    shards, _ = run_stages(params)
    for file in (outputs.CACHE / "files").iterdir():
        if file.read_bytes() == shards[0]:
            file.write_bytes(shards[0][:100])
    with pytest.raises(DataError, match="was corrupt"):
        run_stages(params)
    assert run_stages(params)[0] == shards
    assert sum(pq.read_metadata(file).num_rows for file in SHARDS.glob("*.parquet")) == 31
