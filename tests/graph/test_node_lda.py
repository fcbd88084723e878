import numpy as np
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from veilmatch.graph import node_lda
from veilmatch.graph.node_lda import NodeLda


def create_samples(identity_count, images_per_identity, seed=0):
    """Return samples of two nodes, with more variance within identities than between them."""
    rng = torch.Generator().manual_seed(seed)
    labels = torch.arange(identity_count).repeat_interleave(images_per_identity)
    identity_signal = torch.randn(identity_count, 2, 6, generator=rng) * torch.tensor(
        [3.0, 2, 0.1, 0.1, 0.1, 0.1]
    )
    nuisance = torch.randn(len(labels), 2, 6, generator=rng) * torch.tensor([0.3, 0.5, 9, 4, 1, 1])
    return (identity_signal[labels] + nuisance) @ torch.randn(6, 6, generator=rng) + 5, labels


def test_each_node_matches_scikit_learn_lda(monkeypatch):
    monkeypatch.setattr(node_lda, "SHRINKAGE", 0)
    samples, labels = create_samples(60, 4)
    lda = NodeLda(2, 6, 2)
    lda.fit(samples, labels)
    for node in range(2):
        reference = LinearDiscriminantAnalysis(n_components=2)
        expected = reference.fit_transform(samples[:, node].double(), labels)
        actual = lda(samples)[:, node].numpy()
        scale = expected.std() / actual.std()
        np.testing.assert_allclose(scale * np.abs(actual), np.abs(expected), atol=0.05)


def test_fit_accepts_one_image_per_identity_and_node_size_above_channel_count():
    samples, labels = create_samples(4, 1)
    lda = NodeLda(2, 6, 8)
    lda.fit(samples, labels)
    assert lda(samples).isfinite().all()
    assert lda(samples).std(0).amax() > 0.1
