"""Synthetic methods evaluated by the real protocols, so that the metrics have the real format."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from veilmatch.baselines.neighbors import NearestNeighbour
from veilmatch.evaluation.open_set import run_scorer, sample_galleries, summarize_searches
from veilmatch.evaluation.roc import Curve
from veilmatch.evaluation.scoring import EncodedSet
from veilmatch.evaluation.searches import measure_default_rates
from veilmatch.evaluation.settings import EvaluateSettings
from veilmatch.evaluation.verification import VerificationProtocol, evaluate_verification
from veilmatch.matching.thresholds import ThresholdTable
from veilmatch.openset.settings import OpenSetSettings

SUBJECT_COUNT, IMAGES_PER_SUBJECT = 40, 5
CALIBRATION = ThresholdTable(
    rates=(0.001, 0.5), thresholds=(0.6, 0.3), far=0.001, fpir=0.1, people=9, impostor_pairs=9
)


class Simulation:
    """Each method gets the same embeddings, with its own noise level."""

    def __init__(self):
        rng = torch.Generator().manual_seed(0)
        self.centers = torch.randn(SUBJECT_COUNT, 32, generator=rng).repeat_interleave(
            IMAGES_PER_SUBJECT, 0
        )
        self.perturbations = torch.randn(self.centers.shape, generator=rng)
        names = np.arange(SUBJECT_COUNT).repeat(IMAGES_PER_SUBJECT).astype(str)
        self.store = FakeStore(identities=names, subjects=names, usable=np.ones(len(names), bool))

    def create_vectors(self, noise):
        return F.normalize(self.centers + noise * self.perturbations)

    def evaluate_pairs(self, noises, rates=(0.01, 0.001, 0.0001)):
        """Return metrics and curves, given the noise level by condition and method."""
        settings = EvaluateSettings(rates=rates, resamples=20)
        protocol = VerificationProtocol.build(self.store, None, settings)
        cosine, indices = SimpleNamespace(score=lambda a, b: a @ b.T), np.arange(len(self.store))
        metrics, curves = {}, {}
        for condition, methods in noises.items():
            encoded = {
                n: EncodedSet(cosine, self.create_vectors(s), indices) for n, s in methods.items()
            }
            result = evaluate_verification(protocol, encoded, encoded, CALIBRATION, settings)
            metrics[condition], curves[condition] = result.metrics, result.curves
        return json.loads(json.dumps(metrics)), curves

    def evaluate_searches(self, noises, **settings):
        """Return the metrics, the reasons for null metrics, and the curves."""
        store, settings = self.store, OpenSetSettings(repeats=2, **settings)
        metrics, reasons, curves = {}, {}, {}
        for size, splits in sample_galleries(store.identities, store.usable, settings, 0).items():
            if isinstance(splits, str):
                metrics[size], reasons[size] = None, splits
                continue
            metrics[size], curves[size] = {}, {}
            for name, noise in noises.items():
                vectors = self.create_vectors(noise)
                searches = [
                    run_scorer(NearestNeighbour(), vectors, store.usable, s, 0) for s in splits
                ]
                summary = summarize_searches(splits, searches, rates=(0.1, 0.001))
                curve = summary.pop("curve")
                curves[size][name] = Curve(np.array(curve["fpr"]), np.array(curve["tpr"]))
                if name == "dgr":
                    summary |= measure_default_rates(splits, searches, CALIBRATION)
                metrics[size][name] = summary
        return metrics, reasons, curves


class FakeStore(SimpleNamespace):
    def __len__(self):
        return len(self.identities)


@pytest.fixture(scope="session")
def simulation():
    return Simulation()
