import pytest


@pytest.fixture
def scene(tmp_path):
    """Where a test writes its dataset. `rigs.load` keeps the cache beside it."""
    return tmp_path / "scène 1"
