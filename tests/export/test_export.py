import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from factories import CROP_SPEC, create_design
from format1_models import FIXTURES, open_migrated_model
from veilmatch import Template, export
from veilmatch.backbones.iris import Standardize
from veilmatch.core.config import GateLimits, MatchingSettings
from veilmatch.errors import ModelError, OutputError
from veilmatch.export.graphs import suppress_exporter_warnings
from veilmatch.export.synthetic_crops import create_synthetic_crops
from veilmatch.graph.dgr import Dgr
from veilmatch.matching.comparison import TemplateScorer
from veilmatch.matching.gate import QualityGate
from veilmatch.matching.graph_score import GraphMatcher
from veilmatch.preprocess.decode import read_photo
from veilmatch.runtime.session import OnnxSession

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def iris_model(tmp_path_factory):
    return open_migrated_model("iris", tmp_path_factory)


@pytest.fixture
def create_tiny_model(iris_model, monkeypatch):
    """Return a function that gives `iris_model` an untrained, tiny network of another design."""

    def create_tiny_model(config):
        torch.manual_seed(0)
        network = Dgr(config, CROP_SPEC).eval()
        preprocessing = iris_model.config.preprocessing.model_copy(update={"crop": CROP_SPEC})
        changes = {"design": config, "preprocessing": preprocessing, "gate": GateLimits()}
        model = replace(iris_model, config=iris_model.config.model_copy(update=changes))
        vars(model)["network"] = network
        monkeypatch.setattr(export, "load_network", lambda _: network)
        return model

    return create_tiny_model


def extract_crops(model):
    cropper, files = model.load_cropper(), (FIXTURES / model.config.modality).glob("images/[01]_*")
    return np.stack([cropper.find(read_photo(file))[0].pixels for file in sorted(files)])


def build_scorer(scoring):
    """Build the scorer from an export's metadata alone."""
    limits = GateLimits(**{name: scoring.pop(name) for name in GateLimits.model_fields})
    radius, wraps = scoring.pop("radius"), scoring.pop("wraps")
    matcher = GraphMatcher(MatchingSettings(**scoring), radius, wraps)
    return TemplateScorer(matcher, QualityGate(limits))


def export_and_compare(model, crops, file):
    export.export_onnx(model, file)
    assert list(file.parent.iterdir()) == [file]
    metadata = {entry.key: entry.value for entry in onnx.load(file).metadata_props}
    assert metadata["model_id"] == model.id
    assert tuple(json.loads(metadata["crop"]).values()) == crops.shape[1:]
    table = json.loads(metadata["calibration"])
    threshold = model.calibration.get_pair_threshold()
    score = np.interp(np.log(threshold.rate), np.log(table["rates"]), table["thresholds"])
    assert score == pytest.approx(threshold.score)

    session = OnnxSession(file)
    outputs = map(np.concatenate, zip(session.run(crops[:1]), session.run(crops[1:]), strict=True))
    actual = Template(**dict(zip(session.output_names, outputs, strict=True)))
    with torch.no_grad():
        expected = model.network(torch.from_numpy(crops))
    scores = build_scorer(json.loads(metadata["scoring"])).score(actual, actual)
    assert np.isfinite(scores).any()
    np.testing.assert_allclose(scores, model.network.score(expected, expected), rtol=0, atol=1e-3)
    content = file.read_bytes()
    for private in (ROOT, sys.prefix, file.parent, "site-packages", "stack_trace"):
        assert str(private).encode() not in content
    return actual


@pytest.mark.filterwarnings("error")
def test_face_model_with_cohort(tmp_path, tmp_path_factory, capfd):
    model = open_migrated_model("face", tmp_path_factory)
    assert len(model.normalizer.cohort_vectors)
    capfd.readouterr()
    templates = export_and_compare(model, extract_crops(model), tmp_path / "모델.onnx")
    assert templates.cohort_stats[..., 1].max() < 0.5  # so errors in raw scores are magnified
    assert capfd.readouterr() == ("", "")


def test_iris_model_with_views(iris_model, tmp_path):
    file = tmp_path / "new" / "a.onnx"
    assert export_and_compare(iris_model, extract_crops(iris_model), file).view_count == 9


def test_model_with_segat_locator_mean_gate_and_cohort(create_tiny_model, tmp_path):
    model = create_tiny_model(create_design({"attention": True, "max_offset": 0.15}, dynamic=True))
    crops, network = create_synthetic_crops(CROP_SPEC, 5), model.network
    with torch.no_grad():
        for parameter in network.encoder.locator.parameters():
            parameter += 0.2 * torch.randn_like(parameter)  # it is initialized to the grid
        members = network(torch.randint(256, (11 * 10, *crops.shape[1:]), dtype=torch.uint8))
    cohort = network.cohort
    cohort.cohort_vectors, cohort.cohort_nodes = members.global_vector, members.nodes
    cohort.cohort_visible = members.visible
    templates = export_and_compare(model, crops, tmp_path / "model.onnx")
    assert templates.positions.std(0).max() > 1e-4
    assert templates.cohort_stats[..., 0].std() > 1e-4


def test_model_without_graph_and_failed_replacement(create_tiny_model, tmp_path, monkeypatch):
    model, file = create_tiny_model(create_design({"enabled": False})), tmp_path / "model.onnx"
    assert export_and_compare(model, create_synthetic_crops(CROP_SPEC, 4), file).node_count == 0

    content = file.read_bytes()
    monkeypatch.setattr(export, "export_graph", lambda *_, **__: onnx.load_from_string(content))
    export.export_onnx(model, file)  # an earlier export is replaced without `force`
    content = file.read_bytes()
    model.network.cohort.prior_KK2 += 1
    with pytest.raises(ModelError, match="`cohort_stats` differs"):
        export.export_onnx(model, file)
    assert list(tmp_path.iterdir()) == [file]
    assert file.read_bytes() == content


def test_directories_unrelated_files_and_model_files_are_not_replaced(iris_model, tmp_path):
    with pytest.raises(OutputError, match="Name a file"):
        export.export_onnx(iris_model, tmp_path)
    (file := tmp_path / "notes.onnx").write_text("unrelated")
    with pytest.raises(OutputError, match="not an earlier result"):
        export.export_onnx(iris_model, file)
    assert file.read_text() == "unrelated"
    with pytest.raises(OutputError, match="one of the inputs"):
        export.export_onnx(iris_model, iris_model.get_encoder_graph(), force=True)


def test_constant_iris_strip_standardizes_to_zero_in_onnxruntime():
    constant = torch.linspace(90.3, 200.7, 8).view(8, 1, 1, 1).repeat(1, 1, 32, 256)
    with suppress_exporter_warnings():
        graph = torch.onnx.export(Standardize().eval(), (constant,), verbose=False).model_proto
    [output] = OnnxSession(graph.SerializeToString()).run(constant.numpy())
    assert abs(output).max() < 1e-5
