import math

import pytest
import torch
from torch.testing import assert_close

from veilmatch.core.config import LossSettings
from veilmatch.training.losses import (
    compute_impostor_std,
    compute_margin_softmax_loss,
    compute_triplet_loss,
)


@pytest.mark.parametrize("mining", ["hardest", "all"])
def test_triplet_loss_and_gradient_match_reference_loop(mining):
    labels = [0, 0, 0, 1, 1, 2, 2]
    scores = torch.randn(7, 7, generator=torch.Generator().manual_seed(0))
    scores[3, 4] = 9  # one anchor is past the margin
    scores.requires_grad_()
    losses = []
    for anchor, label in enumerate(labels):
        triplets = [
            (0.4 + scores[anchor, negative] - scores[anchor, positive]).clamp(min=0)
            for positive in range(7)
            for negative in range(7)
            if positive != anchor and labels[positive] == label != labels[negative]
        ]
        losses += [max(triplets)] if mining == "hardest" else triplets
    expected = sum(losses) / len(losses)
    loss = compute_triplet_loss(
        scores, torch.tensor(labels), LossSettings(margin=0.4, mining=mining)
    )
    assert min(losses) == 0
    assert_close(loss, expected)
    assert_close(torch.autograd.grad(loss, scores), torch.autograd.grad(expected, scores))


def test_impostor_std_and_gradient_match_selected_scores():
    labels = torch.tensor([0, 0, 0, 1, 1, 2])
    scores = torch.randn(6, 6, generator=torch.Generator().manual_seed(0), requires_grad=True)
    pair = compute_impostor_std(scores, labels), scores[labels[:, None] != labels].std()
    assert_close(*pair)
    assert_close(*(torch.autograd.grad(each, scores) for each in pair))


@pytest.mark.parametrize(("angular", "cosine"), [(0, 0), (0.5, 0), (0, 0.4), (0.3, 0.2)])
def test_margin_softmax_matches_reference_loop(angular, cosine):
    cosines, labels = [[0.7, 0.1, -0.2], [0.3, 0.6, -0.4], [0.2, 0.0, 0.5]], [0, 2, 1]
    losses = []
    for row, label in zip(cosines, labels, strict=True):
        logits = [8 * value for value in row]
        logits[label] = 8 * (math.cos(math.acos(row[label]) + angular) - cosine)
        losses.append(math.log(sum(map(math.exp, logits))) - logits[label])
    settings = LossSettings(angular_margin=angular, cosine_margin=cosine)
    loss = compute_margin_softmax_loss(torch.tensor(cosines), torch.tensor(labels), 8, settings)
    assert loss.item() == pytest.approx(sum(losses) / 3, rel=1e-5)


def test_angular_margin_loss_falls_monotonically_with_finite_gradients():
    targets = torch.linspace(-1, 1, 101, requires_grad=True)
    settings, label = LossSettings(angular_margin=0.5), torch.tensor([0])
    rows = torch.stack([targets, torch.zeros(101)], 1)[:, None]
    losses = torch.stack([compute_margin_softmax_loss(row, label, 4, settings) for row in rows])
    assert (losses.diff() < 0).all()
    assert torch.autograd.grad(losses.sum(), targets)[0].isfinite().all()
