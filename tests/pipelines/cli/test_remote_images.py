"""A job reads the images of an S3 prefix in its tasks, which run on threads here."""

import shutil
from pathlib import Path

import pytest

from data.test_recordio import write_dataset
from veilmatch.errors import DataError
from veilmatch_pipelines.execution.executor import get_executor
from veilmatch_pipelines.params.schema import Params
from veilmatch_pipelines.stages import download, preprocess
from veilmatch_pipelines.storage.base import JOB_ENVIRONMENT_VARIABLE, compute_input_checksum
from veilmatch_pipelines.storage.s3_client import S3Client
from veilmatch_pipelines.workspace import outputs


@pytest.fixture
def params(s3_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    get_executor()  # caches the local executor
    compute_input_checksum.cache_clear()
    return Params().with_values(
        {"splits.test": 1, "splits.validation": 0, "splits.calibration": 0}
        | {"data.source": f"{s3_url}/images", "data.layout": "folders", "train.enabled": False}
        | {"resources.storage": s3_url}
    )


def run_stages(params, after_download=lambda: None):
    for directory in (outputs.OUTPUTS, outputs.CACHE):
        shutil.rmtree(directory, ignore_errors=True)
    download.fetch_data(params)
    after_download()
    preprocess.run(params)
    files = (*outputs.MANIFEST.iterdir(), *outputs.CROPS.rglob("*.parquet"))
    return {file: file.read_bytes() for file in files}


def test_job_equals_local_run_without_downloading_images(params, s3_url, shared_data, monkeypatch):
    names = ["s1/1.pgm", "s1/2 é+.PGM", "s2/no_suffix", "s2/4.pgm"]
    objects = {
        name: (shared_data / f"orl/s1/{number}.pgm").read_bytes()
        for number, name in enumerate(names, 1)
    }
    objects |= {"s2/empty.jpg": b"", "s2/corrupt.png": b"not an image", "notes.txt": b"text"}
    S3Client().pipe({f"{s3_url}/images/{name}": content for name, content in objects.items()})
    expected = run_stages(params)

    monkeypatch.setenv(JOB_ENVIRONMENT_VARIABLE, "1")
    assert run_stages(params) == expected
    downloads = {file.name for file in outputs.DOWNLOADS.rglob("*") if file.is_file()}
    assert downloads == {"no_suffix", "notes.txt"}
    [shard] = outputs.CROPS.rglob("*.parquet")
    assert [*S3Client().cat(f"{s3_url}/dvc/files", recursive=True).values()] == [expected[shard]]

    S3Client().pipe_file(url := f"{s3_url}/images/s2/5.pgm", b"first version")
    with pytest.raises(DataError, match=f"{url} has changed"):
        run_stages(params, lambda: S3Client().pipe_file(url, b"second version"))


def test_job_reads_recordio_records_from_s3(params, s3_url, shared_data, monkeypatch):
    images = [(n // 2, (shared_data / f"orl/s1/{n + 1}.pgm").read_bytes()) for n in range(4)]
    (directory := Path("records")).mkdir()
    write_dataset(directory, images)
    S3Client().put(f"{directory}/", f"{s3_url}/images", recursive=True)
    params = params.with_values({"data.layout": "recordio"})
    expected = run_stages(params)
    monkeypatch.setenv(JOB_ENVIRONMENT_VARIABLE, "1")
    assert run_stages(params, lambda: next(outputs.RAW.rglob("*.rec")).unlink()) == expected
