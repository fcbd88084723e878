"""From image to decision, a model's ONNX graphs agree with its PyTorch network."""

import numpy as np
import pytest
import torch

from format1_models import FIXTURES, open_migrated_model
from veilmatch import Recognizer, Template
from veilmatch.method import TorchBackend


@pytest.mark.parametrize("modality", ["face", "iris"])
def test_onnx_and_torch_backends_give_equal_results(modality, tmp_path, tmp_path_factory):
    model = open_migrated_model(modality, tmp_path_factory)
    images = FIXTURES / modality / "images"
    backend = TorchBackend(model.network, torch.device("cpu"), uses_mixed_precision=False)

    def run_operations(recognizer, gallery):
        templates = Template.join([each.template for each in recognizer.iter_embed(images)])
        arrays = templates.get_arrays() | {"scores": recognizer.score(templates, templates)}
        assert {(type(a), a.dtype.name) for a in arrays.values()} == {(np.ndarray, "float32")}
        assert templates.model_id == model.id
        [enrolled] = recognizer.enroll(gallery, images / "0_0.jpg", "Ada")
        assert enrolled.status == "added"
        probes = sorted(images.glob("*_2.jpg"))
        identified = recognizer.identify(gallery, probes, fpir=0.1, scorer="graph")
        assert [result.name for result in identified] == ["Ada", None, None, None]
        verified = [recognizer.verify(images / "0_0.jpg", probe, far=0.01) for probe in probes]
        assert [result.same for result in verified] == [True, False, False, False]
        assert {type(result.score) for result in (*identified, *verified)} == {float}
        return arrays | {"results": [result.score for result in (*identified, *verified)]}

    actual = run_operations(Recognizer.load(model.directory, "cpu", exact=True), tmp_path / "a")
    expected = run_operations(Recognizer(model, backend), tmp_path / "b")
    assert list(actual) == list(expected)
    for name, values in actual.items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-3, atol=1e-3, err_msg=name)
