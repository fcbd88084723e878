from dataclasses import replace

import numpy as np
import pytest
import torch

from factories import create_templates
from veilmatch.matching.mask_correction import MaskCorrection

LABELS = np.arange(300)


def normalize(values):
    return (values / np.linalg.norm(values, axis=-1, keepdims=True)).astype(np.float32)


def create_faces(seed, mask_seed=None):
    """Nodes resemble their means. A mask replaces the last two, and adds to every vector."""
    templates = create_templates(len(LABELS), seed=seed)
    rng = np.random.default_rng(seed)
    nodes = np.eye(5, 32) + rng.normal(0, 0.1, (len(LABELS), 1, 5, 32))
    vectors = normalize(rng.normal(size=(len(LABELS), 1, 256)))
    if mask_seed is not None:
        nodes[:, :, 3:] = np.eye(32)[10 + mask_seed]
        vectors += 0.4 * np.eye(256)[mask_seed]
    return replace(templates, nodes=normalize(nodes), global_vector=normalize(vectors))


def compute_scores(correction, probes, references):
    cosines = probes.unrotated_vector @ references.unrotated_vector.T
    return correction.apply(cosines, probes, references), cosines


@pytest.fixture(scope="module")
def correction():
    weights = {node: (-2 * np.eye(32)[node]).tolist() for node in (3, 4)}
    return MaskCorrection(node_weights=weights, offset=2, max_divisor=2)


def test_score_of_two_masked_faces_is_divided(correction):
    scores, cosines = compute_scores(correction, create_faces(1, 7), create_faces(2, 7))
    np.testing.assert_allclose(scores, cosines / 2)


def test_pair_with_a_bare_face_keeps_its_cosine(correction):
    for pair in [(create_faces(1), create_faces(2, 7)), (create_faces(1, 7), create_faces(2))]:
        np.testing.assert_array_equal(*compute_scores(correction, *pair))


def test_tensors_give_same_scores(correction):
    masked = create_faces(1, 7)
    tensors = masked.map(torch.tensor)
    expected = compute_scores(correction, masked, masked)[0]
    np.testing.assert_allclose(compute_scores(correction, tensors, tensors)[0], expected, atol=1e-6)
