import pytest


@pytest.fixture(autouse=True)
def build_cache(tmp_path_factory, monkeypatch):
    """The tests share their builds with each other, and not with the user."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "builds"))
