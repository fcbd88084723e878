"""The report stage, on the files that the evaluate stage writes."""

import json
import re
import shutil
from dataclasses import replace
from html import unescape
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from veilmatch.backbones.weights import save_weights
from veilmatch.data.attributes import ATTRIBUTE_SCHEMA
from veilmatch.data.crop_shards import crop_entries, read_rejected_rows
from veilmatch.data.manifest import read_labeled_directory
from veilmatch.data.shards import CropStore, write_crops
from veilmatch.evaluation.open_set import sample_galleries, select_best_matches
from veilmatch.model_folder import Model
from veilmatch.report.style import format_percent
from veilmatch.training.model_specs import build_method
from veilmatch_pipelines.params.schema import CONTROL_METHOD, parse_params
from veilmatch_pipelines.stages import evaluate, find_duplicates, report
from veilmatch_pipelines.workspace import outputs

UNICODE_NAME = "=김 <b>José"
SETTINGS = {
    "preprocess": {"modality": "iris"},
    "backbone": {"name": "iris", "pretrained": False},
    "matching": {"shifts": 1},
    "open_set": {"gallery_sizes": [2, 20], "repeats": 2},
    "evaluate": {"occlusions": [0.3], "masked": [0.3], "rates": [0.1, 0.001], "resamples": 20},
    "report": {"title": "Five eyes", "note": "Substitute data"},
}


@pytest.fixture
def workspace(shared_data, iris_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for subject, name in enumerate([UNICODE_NAME, "b", "c", "d", "e"], 50):
        (directory := Path("images", name)).mkdir(parents=True)
        for image in shared_data.glob(f"iitd/{subject:03}/0[1-4]_*"):
            shutil.copy(image, directory)
    Path("images", UNICODE_NAME, "broken.jpg").write_text("not an image")
    manifest = read_labeled_directory(Path("images"))
    eyes = [[("eye", "<L>" if key < "c" else "R")] for key in manifest.photos["key"].to_pylist()]
    attributes = pa.table([manifest.photos["key"], eyes], schema=ATTRIBUTE_SCHEMA)
    manifest = replace(manifest, attributes=attributes)
    manifest.write(outputs.MANIFEST)
    shard = outputs.CROPS / "test" / "0.parquet"
    cropper = Model.open(iris_model).load_cropper()
    write_crops(crop_entries(manifest.photos.to_pylist(), cropper), shard)
    rejected = [row | {"split": "test"} for row in read_rejected_rows(shard)]
    outputs.write_csv(outputs.REJECTED, list(rejected[0]), rejected, encoding="utf-8-sig")
    duplicate = [f"{UNICODE_NAME}/broken.jpg", "x/1.jpg", "train", "similar", 0.95]
    columns = find_duplicates.COLUMNS
    outputs.write_csv(outputs.DUPLICATES, columns, [dict(zip(columns, duplicate, strict=True))])
    for file in (outputs.BEST_DGR, outputs.BEST_SIAMESE, outputs.TRIALS):
        outputs.write_json(file, {})


def install_model(model_directory, params):
    """Write the outputs of the training and calibration stages."""
    shutil.copytree(model_directory, outputs.MODEL)
    save_weights(Model.open(model_directory).network, outputs.NETWORKS / "dgr.safetensors")
    control = build_method(params.get_model_specs()[CONTROL_METHOD], params.crop_spec)
    save_weights(control, outputs.NETWORKS / f"{CONTROL_METHOD}.safetensors")


def run_report_stage(params):
    evaluate.run(params)
    report.run(params)
    return outputs.REPORT.read_text(encoding="utf-8")


@pytest.mark.filterwarnings("error")
@pytest.mark.usefixtures("workspace")
def test_report_with_model(iris_model):
    params = parse_params(SETTINGS).with_values({"evaluate.group_by": "eye"})
    install_model(iris_model, params)
    steps = [{"method": name, "step": 1, "loss": 2.0} for name in ("dgr", CONTROL_METHOD)]
    outputs.write_csv(outputs.HISTORY, ("method", "step", "loss", "validation_tpr"), steps)
    page = run_report_stage(params)
    metrics = json.loads(outputs.METRICS.read_bytes())
    assert (
        format_percent(metrics["verification"]["occluded_30"]["dgr"]["tpr_at_fpr"]["0.1"]) in page
    )
    assert "FMR, target 10%" in page
    errors = json.loads(outputs.ERRORS.read_bytes())
    pairs = [
        pair
        for condition in ("clean", "occluded_30")
        for kind in ("false_matches", "false_non_matches")
        for pair in errors[condition][kind]["pairs"]
    ]
    assert pairs
    assert len(json.loads(outputs.EXAMPLES.read_bytes())) == 4
    assert page.count("data:image/webp") == 4 + 2 * len(pairs)
    summary = json.loads(outputs.SUMMARY.read_bytes())
    assert list(summary)[:3] == ["clean", "occluded_30", "gallery_2"]
    clean = metrics["verification"]["clean"]
    fnmr = clean["default_threshold"]["false_reject_rate"]
    assert summary["clean"]["fnmr"] == pytest.approx(fnmr, rel=1e-3)
    assert list(clean["by_group"]["groups"]) == ["<L>", "R"]
    assert "&lt;L&gt;" in page.partition('id="error-rates-by-group"')[2]
    for file in (outputs.VERIFICATION_CURVES / "clean.csv", outputs.OPEN_SET_CURVES / "2.csv"):
        assert file.read_text().startswith("method,fpr,tpr,fnr,threshold")
    for text in (
        "<h1>Five eyes",
        "Substitute data",
        "No dynamic matching",
        "The test set is small",
        "Some test images have a duplicate",
    ):
        assert text in page
    assert "Stock backbone" not in page
    assert "Equally trained backbone" in page.partition('id="training"')[2]
    assert "<b>José" not in page
    assert unescape(page).count(f">{UNICODE_NAME}/broken.jpg") == 2


@pytest.mark.usefixtures("workspace")
def test_report_without_model():
    params = parse_params(SETTINGS | {"train": {"enabled": False}})
    store = CropStore.open(outputs.CROPS / "test")
    splits = sample_galleries(store.identities.tolist(), store.usable, params.open_set, params.seed)
    perfect = [select_best_matches(split.probe_labels[:, None] == [0, 1]) for split in splits["2"]]
    rows = [{"method": "siamese", "gallery": "2"} | vars(each) for each in perfect]
    outputs.SIAMESE_SCORES.mkdir()
    pq.write_table(pa.Table.from_pylist(rows), outputs.SIAMESE_SCORES / "scores.parquet")
    page = run_report_stage(params)
    assert re.findall("<h2>(.*?)</h2>", page) == ["Open set", "Data", "Settings"]
    assert "1.0000<small>Siamese (P1, z = 2)" in page
    assert "DGR" not in re.sub('src=".*?"', "", page)


@pytest.mark.usefixtures("workspace")
def test_report_of_sampled_evaluation_without_images(iris_model):
    params = parse_params(SETTINGS).with_values({"evaluate.max_photos": 12, "report.images": False})
    install_model(iris_model, params)
    outputs.write_csv(outputs.HISTORY, ("method", "step", "loss"), [])
    page = run_report_stage(params)
    samples = json.loads(outputs.METRICS.read_bytes())["samples"]
    image_count = len(CropStore.open(outputs.CROPS / "test"))
    assert (
        samples["compared_photos"]
        == samples["stated_rate_photos"]
        == {"used": 12, "of": image_count}
    )
    assert page.count(f"a seeded sample of 12 of the {image_count} ") == 2
    assert "data:image/webp" not in page
    assert "<b>Score " in page
