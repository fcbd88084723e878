"""The Siamese network of Salomon et al. (2020), fitted to one gallery."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn

from veilmatch.errors import GalleryError
from veilmatch.openset.fitting import (
    count_subjects,
    l2_normalize,
    max_by_subject,
    sample_batches,
    score_in_blocks,
)
from veilmatch.openset.pairing import sample_pairs
from veilmatch.openset.settings import SiameseSettings

# Axes: N enrolled images, Q probes, P pairs, D feature width, W network width.


def compute_contrastive_loss(
    first_PW: Tensor, second_PW: Tensor, different_P: Tensor, margin: float
) -> Tensor:
    """Return the mean of D²/2 for genuine pairs and max(0, `margin` − D)²/2 for impostor pairs."""
    distance_P = torch.linalg.vector_norm(first_PW - second_PW, dim=1)  # its gradient at 0 is 0
    return torch.where(different_P, (margin - distance_P).relu(), distance_P).square().mean() / 2


class SiameseNetwork(nn.Module):
    """Fully connected layers with ReLU between them. Weights are unallocated until set.

    The last layer's halves start as each other's negatives, and a loss on distances keeps them so.
    One half, scaled by √2, then gives the same distances.
    """

    def __init__(self, inputs: int, settings: SiameseSettings, outputs: int | None = None) -> None:
        super().__init__()
        self.inputs, self.width = inputs, settings.width
        outputs = outputs or self.width // 2
        self.gain = (self.width / outputs) ** 0.5
        widths = [inputs, *[self.width] * (settings.layers - 1), outputs]
        self.layers = nn.ModuleList(nn.Linear(*pair, device="meta") for pair in pairwise(widths))

    def initialize(self, generator: torch.Generator) -> Self:
        """Initialize to an isometry, so that training refines nearest-neighbor search.

        Units come in pairs that carry x and −x, and relu(x) − relu(−x) is x again. Features wider
        than half the network are randomly projected.
        """
        half = self.width // 2
        rotation = nn.init.orthogonal_(torch.empty(half, self.inputs), generator=generator)
        rotation *= max(1, self.inputs / half) ** 0.5
        passthrough = torch.kron(torch.tensor([[1.0, -1.0], [-1.0, 1.0]]), torch.eye(half))
        hidden = [passthrough.clone() for _ in range(len(self.layers) - 2)]
        weights = [torch.cat([rotation, -rotation]), *hidden, passthrough[:half] / 2**0.5]
        for layer, weight in zip(self.layers, weights, strict=True):
            layer.load_state_dict({"weight": weight, "bias": torch.zeros(len(weight))}, assign=True)
        return self

    def forward(self, values: Tensor) -> Tensor:
        first, *rest = self.layers
        values = first(values)
        for layer in rest:
            values = layer(values.relu())
        return values * self.gain


class Siamese:
    """A subject's score is the negated learned distance to their nearest enrolled image."""

    network: SiameseNetwork
    enrolled_NW: Tensor
    labels_N: Tensor

    def __init__(self, settings: SiameseSettings) -> None:
        self.settings = settings

    @torch.inference_mode(False)  # inference callers have gradients disabled
    def fit(self, features: Tensor, labels: Tensor, seed: int = 0) -> Self:
        count_subjects(features, labels)
        settings = self.settings
        generator = torch.Generator().manual_seed(seed)
        pairs = sample_pairs(labels.cpu(), settings.pairing, settings.z, generator)
        features_ND = l2_normalize(features)
        network = SiameseNetwork(features.shape[1], settings).initialize(generator)
        network.to(features.device)
        optimizer = torch.optim.Adam(network.parameters(), settings.learning_rate, fused=True)
        for rows in sample_batches(len(pairs), settings.batch_size, settings.steps, generator):
            batch = pairs[rows].map(lambda values: values.to(features.device))
            images, sides = batch.photos.T.unique(return_inverse=True)
            embedded = network(features_ND[images])  # once per distinct image
            first_PW, second_PW = (embedded.index_select(0, side) for side in sides)
            compute_contrastive_loss(
                first_PW, second_PW, batch.different, settings.margin
            ).backward()
            optimizer.step()
            optimizer.zero_grad()
        self.network = network.requires_grad_(False)
        self.enrolled_NW = network(features_ND)
        self.labels_N = labels.clone()
        return self

    def score(self, probes: Tensor) -> Tensor:
        def score_block(probes_QD: Tensor) -> Tensor:
            return max_by_subject(self._score_images(probes_QD), self.labels_N)

        return score_in_blocks(score_block, probes, max(self.enrolled_NW.shape))

    def score_references(self, probes: Tensor) -> Tensor:
        """Return (Q, N) scores against each enrolled image."""
        return score_in_blocks(self._score_images, probes, max(self.enrolled_NW.shape))

    def _score_images(self, probes_QD: Tensor) -> Tensor:
        return -torch.cdist(self.network(probes_QD), self.enrolled_NW)

    def state(self) -> dict[str, Tensor]:
        """Return the tensors that `restore` needs, contiguous and on the CPU."""
        state = {**self.network.state_dict(), "enrolled": self.enrolled_NW, "people": self.labels_N}
        return {name: value.cpu().contiguous() for name, value in state.items()}

    @classmethod
    def restore(cls, settings: SiameseSettings, state: Mapping[str, Tensor]) -> Self:
        """Rebuild a scorer from `state()`. Raises GalleryError if it does not fit `settings`."""
        scorer, weights = cls(settings), dict(state)
        try:
            scorer.enrolled_NW, scorer.labels_N = weights.pop("enrolled"), weights.pop("people")
            # A stored network has either one half or both halves of the last layer.
            inputs, outputs = weights["layers.0.weight"].shape[1], scorer.enrolled_NW.shape[1]
            scorer.network = SiameseNetwork(inputs, settings, outputs)
            scorer.network.load_state_dict(weights, assign=True)
        except (KeyError, RuntimeError) as error:
            raise GalleryError(
                "The stored Siamese network is incomplete, or was fitted with another width or "
                "number of layers. Fit the gallery again."
            ) from error
        return scorer
