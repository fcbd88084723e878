"""What a model stores in place of its calibration and cohort subjects."""

import numpy as np
import torch
from safetensors.numpy import load, save

from factories import create_templates
from veilmatch.artifacts.impostors import ImpostorSet
from veilmatch.matching.normalization import CONDITIONS
from veilmatch.training.cohort import synthesize_cohort


def create_clustered_vectors(count, seed):
    rng = np.random.default_rng(seed)
    centers = np.random.default_rng(0).normal(0, 0.7, (6, 96))
    vectors = centers[rng.integers(6, size=count)] + rng.normal(size=(count, 96))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def test_synthetic_impostors_are_no_subject_and_give_a_threshold_that_holds():
    real, gallery, others = (
        create_clustered_vectors(*each) for each in ((900, 1), (20, 2), (5000, 3))
    )
    statistics = load(save(ImpostorSet(real[None], np.arange(900)).fit_statistics()))
    [synthetic] = ImpostorSet.from_arrays(statistics).vectors
    assert synthetic.shape == real.shape
    assert (synthetic @ real.T).max() < 0.8
    threshold = np.quantile((synthetic @ gallery.T).max(1), 0.98)
    assert 0.002 < np.mean((others @ gallery.T).max(1) >= threshold) < 0.04


def test_synthetic_cohort_has_the_shapes_of_its_members_and_none_of_them():
    members = create_templates(60 * len(CONDITIONS), nodes=32).map(torch.as_tensor)
    vectors, nodes, visible = synthesize_cohort(members)
    assert (nodes.shape, visible.shape) == (members.nodes.shape, members.visible.shape)
    torch.testing.assert_close(vectors.norm(dim=-1), torch.ones(vectors.shape[:2]))
    cosines = nodes.flatten(1) @ members.nodes.flatten(1).T / members.node_count
    assert cosines.max() < 0.7
