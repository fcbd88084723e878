import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import factories
from veilmatch.core.config import LossSettings
from veilmatch.training.sampled_softmax import SampledSoftmaxHead
from veilmatch.training.settings import TrainSettings
from veilmatch.training.trainer import Trainer, TrainingContext


def test_sampled_steps_match_reference_adam_for_100_000_classes():
    rng = torch.Generator().manual_seed(0)
    centers = torch.randn(100_000, 4, generator=rng)
    head = SampledSoftmaxHead(centers, 16)
    optimizer = torch.optim.Adam([head.centers_SD], lr=0.1)
    expected, first_moments, second_moments = (
        centers.clone(),
        torch.zeros(100_000, 4),
        torch.zeros(100_000, 4),
    )
    trained = set()
    for step, remote_labels in enumerate(([7, 99_999], [31, 7], [99_999, 5]), 1):
        labels, features = (
            torch.tensor([500, remote_labels[0], 500]),
            torch.randn(3, 4, generator=rng),
        )
        indices = head.gather_centers(
            labels, torch.tensor([*labels, *remote_labels]), step, optimizer
        )
        classes = head.classes_S.tolist()
        assert [classes[index] for index in indices] == labels.tolist()
        assert len(set(classes)) == 16
        assert set(remote_labels) <= set(classes)
        optimizer.zero_grad()
        F.cross_entropy(features @ head.centers_SD.T, indices).backward()
        optimizer.step()
        head.scatter_centers(optimizer)

        selected = expected[classes].requires_grad_()
        F.cross_entropy(features @ selected.T, indices).backward()
        for row, gradient in zip(classes, selected.grad, strict=True):
            first_moments[row] = 0.9 * first_moments[row] + 0.1 * gradient
            second_moments[row] = 0.999 * second_moments[row] + 0.001 * gradient**2
            denominator = (second_moments[row] / (1 - 0.999**step)).sqrt() + 1e-8
            expected[row] -= 0.1 * first_moments[row] / (1 - 0.9**step) / denominator
        trained |= set(classes)
    assert len(trained) > 30
    assert_close(head.table_3ID[0], expected)


def test_training_with_sampled_classes_learns_and_resumes_exactly(tmp_path):
    settings = TrainSettings(
        steps=40, people_per_batch=4, learning_rate=1e-2, loss=LossSettings(sampled_classes=8)
    )
    context = TrainingContext(
        factories.create_store(tmp_path / "train"), factories.CROP_SPEC, settings, 0
    )
    uninterrupted, resumed = (
        Trainer({"dgr": factories.create_design()}, context, torch.device("cpu")) for _ in "ab"
    )
    losses = [uninterrupted.train_step()["dgr"]["cross_entropy"] for _ in range(35)]
    uninterrupted.save(tmp_path)
    resumed.restore(tmp_path)
    for _ in range(5):
        uninterrupted.train_step()
        resumed.train_step()
    assert uninterrupted.train_states["dgr"].objective.centers.shape[0] == 8
    assert sum(losses[-5:]) < 0.7 * sum(losses[:5])
    assert_close(
        resumed.train_states["dgr"].state_dict(),
        uninterrupted.train_states["dgr"].state_dict(),
        rtol=0,
        atol=0,
    )


def test_sample_smaller_than_batch_is_rejected():
    with pytest.raises(ValueError, match="at least people_per_batch"):
        TrainSettings(people_per_batch=16, loss=LossSettings(sampled_classes=8))
