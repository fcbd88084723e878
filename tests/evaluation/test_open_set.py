import json

import numpy as np
import pytest
import torch

from veilmatch.baselines.neighbors import NearestNeighbour
from veilmatch.evaluation.open_set import (
    GallerySplit,
    SearchResults,
    run_scorer,
    sample_galleries,
    select_best_matches,
    summarize_searches,
)
from veilmatch.openset.settings import OpenSetSettings

IMAGE_COUNTS = [4, 5, 6, 7, 12, 9, 4, 8] + [1, 2, 3] * 4
IDENTITIES = np.random.default_rng(0).permutation(np.arange(20).repeat(IMAGE_COUNTS))
NAMES = [f"subject {index}" for index in IDENTITIES]
ALL_USABLE = np.ones(len(NAMES), bool)


@pytest.mark.parametrize("max_images", [None, 6])
def test_splits_follow_protocol(max_images):
    usable = np.random.default_rng(1).random(len(NAMES)) > 0.25
    settings = OpenSetSettings(gallery_sizes=(5,), known_shares=(0.1,), max_photos=max_images)
    galleries = sample_galleries(NAMES, usable, settings, seed=0)
    for key, size in {"5": 5, "10%": 2}.items():
        assert len({tuple(split.enrolled) for split in galleries[key]}) == 10
        for split in galleries[key]:
            assert usable[split.enrolled].all()
            assert not set(split.enrolled) & set(split.probes)
            enrolled_identities = set(IDENTITIES[split.enrolled])
            assert len(enrolled_identities) == size
            impostors = [
                row for row in range(len(NAMES)) if IDENTITIES[row] not in enrolled_identities
            ]
            assert split.probes[split.probe_labels == -1].tolist() == impostors
            for label in range(size):
                enrolled = split.enrolled[split.enrolled_labels == label]
                probes = split.probes[split.probe_labels == label]
                (identity,) = {*IDENTITIES[enrolled], *IDENTITIES[probes]}
                image_count = min(IMAGE_COUNTS[identity], max_images or 99)
                assert (
                    len(enrolled)
                    == min(image_count // 2, usable[identity == IDENTITIES].sum())
                    >= 2
                )
                assert len(enrolled) + len(probes) == image_count


def test_split_depends_on_seed_and_not_on_other_sizes():
    def list_references(sizes, seed):
        galleries = sample_galleries(NAMES, ALL_USABLE, OpenSetSettings(gallery_sizes=sizes), seed)
        return [split.enrolled.tolist() for split in galleries["5"]]

    assert list_references((5,), 0) == list_references((3, 5), 0) != list_references((5,), 1)


def test_infeasible_sizes_have_reasons():
    settings = OpenSetSettings(gallery_sizes=(9,), known_shares=(0.05,))
    galleries = sample_galleries(NAMES, ALL_USABLE, settings, 0)
    assert "there are 8" in galleries["9"]
    assert "below the minimum gallery of 2" in galleries["5%"]
    assert "there are 0" in sample_galleries(NAMES, ~ALL_USABLE, settings, 0)["9"]
    assert "there are 0" in sample_galleries([], [], settings, 0)["9"]
    small_galleries = sample_galleries(list("abcdef") * 4, [True] * 24, OpenSetSettings(), 0)
    assert "impostors" in small_galleries["5"]


def test_unusable_probes_fail_and_others_are_identified():
    usable = ALL_USABLE.copy()
    usable[::5] = False
    features = torch.eye(20)[IDENTITIES]
    features[~usable] = torch.nan
    split = sample_galleries(NAMES, usable, OpenSetSettings(), 0)["5"][0]
    result = run_scorer(NearestNeighbour(), features, usable, split, 0)
    is_usable, is_mated = usable[split.probes], split.probe_labels >= 0
    np.testing.assert_array_equal(result.best_score, np.where(is_usable, is_mated, -np.inf))
    np.testing.assert_array_equal(
        result.best_person[is_mated], np.where(is_usable, split.probe_labels, -1)[is_mated]
    )
    assert summarize_searches([split], [result])["auc"] == pytest.approx(is_usable[is_mated].mean())


def test_best_matches_accept_scores_of_all_or_usable_probes():
    scores = torch.tensor([[0.0, 1.0], [9.0, 0.0], [-torch.inf, -torch.inf]])
    for inputs in (scores, scores[[0, 2]]):
        result = select_best_matches(inputs, [True, False, True])
        assert result.best_score.tolist() == [1, -np.inf, -np.inf]
        assert result.best_person.tolist() == [1, -1, -1]


def test_summary_requires_correct_label_and_averages_splits():
    labels = np.array([0, 0, 1, 1] + [-1] * 100)
    split = GallerySplit(np.arange(2), np.arange(2), np.arange(104), labels)
    impostors = np.arange(100.0)
    with_errors = SearchResults(np.r_[200, 200, 200, 49.5, impostors], np.r_[0, 1, labels[2:]])
    perfect = SearchResults(np.r_[200, 200, 200, 200, impostors] + 1000, labels)
    summary = summarize_searches([split] * 2, [with_errors, perfect], rates=(0.1, 0.05))
    assert (summary["auc"], summary["auc_deviation"]) == pytest.approx((0.9375, 0.0625))
    assert summary["tpir_at_fpir"] == {"0.1": 0.75, "0.05": None}
    assert "200 impostor searches" in summary["reasons"]["0.05"]
    assert (summary["curve"]["fpr"][0], summary["curve"]["tpr"][0]) == (0.01, 0.875)
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary
