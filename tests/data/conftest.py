import pytest

from file_trees import write_files


@pytest.fixture
def make_tree(tmp_path):
    """Create files with unique content below `tmp_path / root`, and return that directory."""
    return lambda *names, root="set": write_files(tmp_path / root, *names)
