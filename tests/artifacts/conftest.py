import pytest

from format1_models import get_session_cache


@pytest.fixture(autouse=True)
def use_session_cache(tmp_path_factory, monkeypatch):
    """A migration in the user's cache would outlive changes to the code that wrote it."""
    monkeypatch.setenv("XDG_CACHE_HOME", get_session_cache(tmp_path_factory))
