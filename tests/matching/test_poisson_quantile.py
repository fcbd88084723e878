import numpy as np
from scipy.stats import poisson

from veilmatch.matching.thresholds import CONFIDENCE, _poisson_quantile


def test_poisson_quantile_matches_scipy():
    means = [*range(1, 200), *10 ** np.random.default_rng(0).uniform(-4, 8, 500)]
    assert list(map(_poisson_quantile, means)) == poisson.ppf(1 - CONFIDENCE, means).tolist()
