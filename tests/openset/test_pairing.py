from collections import Counter
from itertools import permutations

import pytest
import torch

from veilmatch.errors import GalleryError
from veilmatch.openset.pairing import sample_pairs

LABELS = [2, 0, 1, 3, 2, 1, 0, 2, 2, 3, 1]


def sample_index_pairs(labels, pairing, z):
    pairs = sample_pairs(torch.tensor(labels), pairing, z, torch.Generator().manual_seed(0))
    assert pairs.different.tolist() == [labels[a] != labels[b] for a, b in pairs.photos.tolist()]
    return pairs.photos[~pairs.different].tolist(), pairs.photos[pairs.different].tolist()


def test_p1_pairs_each_image_z_times_per_other_subject():
    positive, negative = sample_index_pairs(LABELS, "P1", 2)
    assert Counter(a for a, _ in positive) == dict.fromkeys(range(11), 3 * 2)
    assert Counter((a, LABELS[b]) for a, b in negative) == {
        (image, other): 2 for image in range(11) for other in range(4) if other != LABELS[image]
    }


def test_p2_pairs_each_image_z_times_in_total():
    for pairs in sample_index_pairs(LABELS, "P2", 3):
        assert Counter(a for a, _ in pairs) == dict.fromkeys(range(11), 3)


@pytest.mark.parametrize("pairing", ["P1", "P2"])
def test_sampling_covers_all_pairs_except_self_pairs(pairing):
    positive, negative = sample_index_pairs(LABELS, pairing, 200)
    assert set(map(tuple, positive + negative)) == set(permutations(range(11), 2))


@pytest.mark.parametrize("pairing", ["P1", "P2"])
def test_single_image_subject_supplies_only_negatives(pairing):
    positive, negative = sample_index_pairs([0, 0, 1, 2, 2], pairing, 20)
    assert all(2 not in pair for pair in positive)
    assert any(b == 2 for _, b in negative)


@pytest.mark.parametrize("labels", [[0, 0, 0], [0, 0, 1], [0, 1, 2]])
def test_too_few_pairable_subjects_raise(labels):
    with pytest.raises(GalleryError, match="two subjects with two images each"):
        sample_index_pairs(labels, "P1", 1)
