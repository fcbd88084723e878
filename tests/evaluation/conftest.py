import pytest

import factories
from veilmatch.method import TorchBackend
from veilmatch.training.model_specs import build_method


@pytest.fixture(scope="session")
def encoder():
    """An untrained DGR network on the tiny backbone."""
    return TorchBackend(build_method(factories.create_design(), factories.CROP_SPEC), factories.CPU)
