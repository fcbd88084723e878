import numpy as np
import torch

from veilmatch.matching.perceptron import Perceptron


def test_gradients_equal_autograd():
    rng = np.random.default_rng(0)
    layers = [rng.normal(size=shape).astype(np.float32) for shape in ((6, 8), (9, 4), (5, 2))]
    inputs, targets = (rng.normal(size=(7, width)).astype(np.float32) for width in (5, 2))
    actual = Perceptron(tuple(layers)).compute_gradients(
        inputs, np.arange(7), lambda outputs, rows: 2 * (outputs - targets[rows])
    )
    tensors, values = (
        [torch.tensor(each, requires_grad=True) for each in layers],
        torch.tensor(inputs),
    )
    for index, layer in enumerate(tensors):
        values = (values.relu() if index else values) @ layer[:-1] + layer[-1]
    (values - torch.tensor(targets)).square().sum(1).mean().backward()
    for gradient, tensor in zip(actual, tensors, strict=True):
        np.testing.assert_allclose(gradient, tensor.grad, rtol=1e-4, atol=1e-4)


def test_fitted_network_takes_unstandardized_inputs_and_survives_storage():
    inputs = np.random.default_rng(0).normal((50, -3), (10, 0.1), (2000, 2)).astype(np.float32)
    targets = np.abs(inputs[:, :1] - 50) / 10 + 10 * (inputs[:, 1:] + 3)
    network = Perceptron.fit(
        inputs, (0,), lambda outputs, rows: outputs - targets[rows], steps=300, noise_std=0
    )
    restored = Perceptron.from_arrays(network.get_arrays("a") | {"b.0": inputs}, "a")
    assert np.abs(restored(inputs) - targets).mean() < 0.03
