"""A small multilayer perceptron in NumPy, which calibration fits without PyTorch.

Axes: B rows, F inputs, O outputs.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float32]
type LossGradient = Callable[[Floats, NDArray[np.intp]], Floats]
"""Given a batch's (B, O) outputs and its row indices, returns the loss's gradient by output."""

HIDDEN_SIZES = 64, 64
BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY = 512, 0.01, 0.01
ADAM_DECAYS = 0.9, 0.999


@dataclass(frozen=True, eq=False)
class Perceptron:
    """ReLU layers and a linear output. The last row of each layer's matrix is its bias."""

    layers: tuple[Floats, ...]

    def __call__(self, inputs_BF: Floats) -> Floats:
        return self._compute_activations(inputs_BF)[-1]

    def get_arrays(self, prefix: str) -> dict[str, Floats]:
        return {f"{prefix}.{index}": layer for index, layer in enumerate(self.layers)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Floats], prefix: str) -> Self:
        return cls(tuple(arrays[name] for name in sorted(arrays) if name.startswith(f"{prefix}.")))

    @classmethod
    def fit(
        cls,
        inputs_BF: Floats,
        initial_outputs: tuple[float, ...],
        compute_gradient: LossGradient,
        *,
        steps: int,
        noise_std: float,
    ) -> Self:
        """Fit with AdamW. Noise of `noise_std` on the standardized inputs smooths the function."""
        rng = np.random.default_rng(0)
        mean_F, std_F = inputs_BF.mean(0), inputs_BF.std(0) + 1e-4
        sizes = pairwise((len(mean_F), *HIDDEN_SIZES, len(initial_outputs)))
        layers = [(rng.uniform(-1, 1, (m + 1, n)) / m**0.5).astype(np.float32) for m, n in sizes]
        layers[-1][-1] = initial_outputs
        network = cls(tuple(layers))
        moments = [(np.zeros_like(layer), np.zeros_like(layer)) for layer in layers]
        for step in range(1, steps + 1):
            rows = rng.integers(len(inputs_BF), size=BATCH_SIZE)
            batch_BF = (inputs_BF[rows] - mean_F) / std_F
            batch_BF += noise_std * rng.standard_normal(batch_BF.shape, np.float32)
            gradients = network.compute_gradients(batch_BF, rows, compute_gradient)
            rate = LEARNING_RATE * (1 - (step - 1) / steps)
            first_bias, second_bias = (1 - decay**step for decay in ADAM_DECAYS)
            for layer, gradient, (first, second) in zip(layers, gradients, moments, strict=True):
                first += (1 - ADAM_DECAYS[0]) * (gradient - first)
                second += (1 - ADAM_DECAYS[1]) * (gradient**2 - second)
                layer *= 1 - rate * WEIGHT_DECAY
                layer -= rate / first_bias * first / (np.sqrt(second / second_bias) + 1e-8)
        layers[0][:-1] /= std_F[:, None]
        layers[0][-1] -= mean_F @ layers[0][:-1]
        return network

    def compute_gradients(
        self, inputs_BF: Floats, rows: NDArray[np.intp], compute_gradient: LossGradient
    ) -> list[Floats]:
        """Return the gradient of the batch's mean loss for each layer."""
        *activations, outputs_BO = self._compute_activations(inputs_BF)
        upstream = compute_gradient(outputs_BO, rows).astype(np.float32) / len(rows)
        gradients = []
        for layer, values in zip(self.layers[::-1], activations[::-1], strict=True):
            gradients.append(np.vstack([values.T @ upstream, upstream.sum(0)]))
            if values is not inputs_BF:
                upstream = (upstream @ layer[:-1].T) * (values > 0)
        return gradients[::-1]

    def _compute_activations(self, inputs_BF: Floats) -> list[Floats]:
        activations = [inputs_BF]
        for layer in self.layers:
            values = activations[-1] @ layer[:-1] + layer[-1]
            activations.append(values if layer is self.layers[-1] else np.maximum(values, 0))
        return activations
