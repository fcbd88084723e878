import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.cross_decomposition import PLSRegression
from torch.nn import functional as F

from veilmatch.baselines.hashing import Hfcn, Hpls, fit_partial_least_squares
from veilmatch.baselines.neighbors import Centroid, NearestNeighbour
from veilmatch.errors import GalleryError
from veilmatch.evaluation.open_set import run_scorer, sample_galleries, summarize_searches
from veilmatch.openset import fitting
from veilmatch.openset.scorers import GALLERY_SCORERS
from veilmatch.openset.settings import OpenSetSettings, SiameseSettings
from veilmatch.openset.siamese import Siamese

SCORER_NAMES = [*GALLERY_SCORERS, "siamese"]
LABELS = torch.tensor([0, 3, 1, 2, 4, 0, 1, 2, 3, 4, 0])
FEATURES, PROBES = torch.randn(18, 16, generator=torch.Generator().manual_seed(0)).split(11)


def build_scorer(name):
    return Siamese(SiameseSettings(width=256)) if name == "siamese" else GALLERY_SCORERS[name]()


@pytest.mark.parametrize("name", SCORER_NAMES)
def test_scores_ignore_scale_blocks_gradient_mode_and_the_global_generator(name, monkeypatch):
    before = torch.get_rng_state()
    expected = build_scorer(name).fit(FEATURES, LABELS, seed=1).score(PROBES)
    assert torch.equal(torch.get_rng_state(), before)
    assert expected.shape == (7, 5)
    monkeypatch.setattr(fitting, "MAX_BLOCK_ELEMENTS", 40)
    with torch.inference_mode():
        scorer = build_scorer(name).fit(FEATURES * 64, LABELS.int(), seed=1)
        torch.testing.assert_close(scorer.score(PROBES / 8), expected, atol=1e-4, rtol=1e-4)
    assert scorer.score(PROBES[:0]).shape == (0, 5)
    with pytest.raises(GalleryError, match="empty"):
        scorer.fit(FEATURES[:0], LABELS[:0])


@pytest.mark.parametrize("name", SCORER_NAMES)
def test_scorers_separate_enrolled_subjects_from_impostors(name, shared_data):
    files = sorted((shared_data / "orl").glob("s*/*.pgm"))
    pixels = np.stack([np.asarray(Image.open(file).resize((9, 11))) for file in files])
    features = torch.tensor(pixels).flatten(1).float()
    features -= features.mean(0)
    usable = np.ones(len(files), bool)
    settings = OpenSetSettings(gallery_sizes=(20,), repeats=2)
    splits = sample_galleries([file.parent.name for file in files], usable, settings, 0)["20"]
    results = [run_scorer(build_scorer(name), features, usable, split, 0) for split in splits]
    summary = summarize_searches(splits, results, rates=(0.1,))
    assert summary["auc"] > 0.75
    assert summary["tpir_at_fpir"]["0.1"] > 0.5


def test_cosine_scorers_match_reference_loop():
    nearest = NearestNeighbour().fit(FEATURES, LABELS).score(PROBES)
    centroid = Centroid().fit(FEATURES, LABELS).score(PROBES)
    for row, subject in np.ndindex(7, 5):
        images = [image / image.norm() for image in FEATURES[subject == LABELS]]
        cosines = [F.cosine_similarity(PROBES[row], image, dim=0) for image in images]
        torch.testing.assert_close(nearest[row, subject], max(cosines))
        torch.testing.assert_close(
            centroid[row, subject], F.cosine_similarity(PROBES[row], sum(images), dim=0)
        )


@pytest.mark.parametrize(("image_count", "width"), [(40, 25), (15, 60), (4, 60)])
def test_partial_least_squares_matches_scikit_learn(image_count, width):
    rng = np.random.default_rng(0)
    features, probes = rng.normal(size=(2, image_count, width)) * rng.uniform(0.1, 3, width)
    features[:, 0] = 0
    targets = np.column_stack([rng.permutation(image_count) % 2 * 2.0 - 1 for _ in range(3)])
    weight, bias = fit_partial_least_squares(torch.tensor(features), torch.tensor(targets), 10)
    for column in range(3):
        model = PLSRegression(min(10, image_count - 1)).fit(features, targets[:, column])
        actual = (torch.tensor(probes) @ weight + bias)[:, column]
        np.testing.assert_allclose(actual, model.predict(probes), atol=1e-6)


@pytest.mark.parametrize("scorer_class", [Hpls, Hfcn])
def test_hashing_divides_votes_by_mean_of_ranks_2_and_3(scorer_class):
    scorer = scorer_class(hash_count=20).fit(FEATURES, LABELS)
    assert scorer.positive_KH.sum(0).tolist() == [3] * 20
    for probe, scores in zip(PROBES, scorer.score(PROBES), strict=True):
        responses = scorer.compute_responses(fitting.l2_normalize(probe[None]))[0].detach()
        votes = [responses[scorer.positive_KH[subject] == 1].sum() for subject in range(5)]
        torch.testing.assert_close(
            scores, torch.stack(votes) / abs(sum(sorted(votes)[-3:-1]) / 2), atol=1e-3, rtol=1e-3
        )
    with pytest.raises(GalleryError, match="at least 2 enrolled subjects; got 1"):
        scorer_class().fit(FEATURES[:2], torch.tensor([0, 0]))
