import onnxruntime
import pytest
import torch

from veilmatch.backbones import BACKBONES
from veilmatch.errors import SettingsError
from veilmatch.preprocess.crop import FACE, IRIS


def create_strips(count):
    return 200 * torch.rand(count, 1, 128, 256, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("name", "variant", "shape"),
    [
        ("iris", None, (96, 16, 32)),
        ("maxout", None, (64, 12, 12)),
        ("maxout", "full", (128, 12, 12)),
    ],
)
def test_output_shapes_and_exposure_invariance(name, variant, shape):
    network, pixels = BACKBONES[name](IRIS, variant).eval(), create_strips(2)
    assert network.trunk(pixels).shape == (2, *shape)
    assert network.map_channels == shape[0]
    vectors = network(pixels)
    assert vectors.shape == (2, network.vector_size)
    torch.testing.assert_close(network(0.5 * pixels + 40), vectors, atol=1e-3, rtol=0)


def test_iris_rotation_shifts_feature_map():
    trunk, pixels = BACKBONES["iris"](IRIS).eval().trunk, create_strips(1)
    torch.testing.assert_close(trunk(pixels.roll(24, -1)), trunk(pixels).roll(3, -1))


@pytest.mark.parametrize("name", ["iris", "maxout"])
def test_iris_backbones_accept_face_crops(name):
    assert BACKBONES[name](FACE)(torch.rand(2, 3, 160, 160)).shape == (2, 256)


def test_unknown_variant_error_lists_choices():
    with pytest.raises(SettingsError, match="no variant 'huge'; choose from half, full"):
        BACKBONES["maxout"](IRIS, "huge")


@pytest.mark.parametrize("name", ["iris", "maxout"])
def test_onnx_export_supports_dynamic_batch_size(name, tmp_path):
    network, file = BACKBONES[name](IRIS).eval(), tmp_path / "network.onnx"
    torch.onnx.export(
        network, (create_strips(2),), file, dynamic_shapes=({0: "batch"},), verbose=False
    )
    session = onnxruntime.InferenceSession(file)
    (vectors,) = session.run(None, {session.get_inputs()[0].name: create_strips(3).numpy()})
    torch.testing.assert_close(
        torch.from_numpy(vectors), network(create_strips(3)), atol=1e-4, rtol=0
    )
