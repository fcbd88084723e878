"""The ONNX graphs of a real model, against its PyTorch network."""

import numpy as np
import pytest
import torch

from veilmatch.artifacts.model_config import QUANTIZED_ENCODER_GRAPH
from veilmatch.core.batch import to_numpy
from veilmatch.core.crop import CropBatch
from veilmatch.inference.onnx_backend import OnnxBackend
from veilmatch.model_folder import Model
from veilmatch.preprocess.decode import read_photo


@pytest.fixture(scope="module")
def crops(recognizer, lfw_path):
    """Two images each of three subjects. The last two are partly occluded."""
    names = "Gray_Davis", "Hugo_Chavez", "Tom_Ridge"
    images = [read_photo(lfw_path(name, number)) for number in (1, 2) for name in names]
    batch = CropBatch.stack([recognizer.cropper.find(image)[0] for image in images])
    batch.pixels[4:, 100:] = (90, 150, 220)
    return batch


@pytest.fixture(scope="module")
def exact_templates(recognizer, crops):
    templates = OnnxBackend.load(recognizer.model, exact=True).encode(crops)
    assert templates.visible[:4].min((1, 2)).max() == 1
    assert templates.visible[4:].min() < 0.5
    return templates


def test_exact_graph_equals_pytorch(face_model, crops, exact_templates):
    with torch.no_grad():
        expected = Model.open(face_model).network.encode(crops.map(torch.from_numpy)).map(to_numpy)
    assert exact_templates.get_arrays().keys() == expected.get_arrays().keys()
    for name, values in expected.get_arrays().items():
        np.testing.assert_allclose(getattr(exact_templates, name), values, 0, 1e-4, err_msg=name)


def test_quantized_graph_preserves_scores(recognizer, crops, exact_templates):
    assert recognizer.model.get_encoder_graph().name == QUANTIZED_ENCODER_GRAPH
    templates = recognizer.encoder.encode(crops)
    cosines = (templates.global_vector * exact_templates.global_vector).sum(-1)
    assert 0.99 < cosines.min() < 1 - 1e-6
    scores, expected = (recognizer.score(t[:3], t[3:]) for t in (templates, exact_templates))
    np.testing.assert_allclose(scores, expected, rtol=0.03, atol=0.8)


def test_templates_are_independent_of_batch_and_thread_count(recognizer, crops, monkeypatch):
    monkeypatch.setattr("veilmatch.runtime.threads.get_thread_count", lambda: 1)
    expected = recognizer.encoder.encode(crops)
    monkeypatch.setattr("veilmatch.runtime.threads.get_thread_count", lambda: 2)
    for rows in (slice(None), 0, 5):
        for name, values in recognizer.encoder.encode(crops[rows]).get_arrays().items():
            np.testing.assert_allclose(values, getattr(expected[rows], name), 0, 1e-5, err_msg=name)
