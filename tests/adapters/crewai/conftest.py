import pytest
from crewai.flow.persistence.factory import set_flow_persistence_factory
from crewai.hooks import clear_all_hooks
from crewai.memory.storage.factory import set_memory_storage_factory

from turnkeep.kit import SharedCache
from turnkeep_crewai import _embedder


@pytest.fixture(autouse=True)
def crewai_defaults(tmp_path, monkeypatch):
    """Keep CrewAI's own files in the test's folder, and undo its process-wide settings."""
    monkeypatch.setenv("CREWAI_STORAGE_DIR", str(tmp_path / "crewai"))
    # A short vector of one test can equal one that another test's model made.
    monkeypatch.setattr(_embedder, "_makers", SharedCache(1024))
    yield
    set_memory_storage_factory(None)
    set_flow_persistence_factory(None)
    clear_all_hooks()


@pytest.fixture
def spent(place, server):
    """Return a function that gives the adds and retrievals counted since its last call."""
    last = server.usage(place.options["api_key"])

    def since():
        nonlocal last
        before, last = last, server.usage(place.options["api_key"])
        return last.adds - before.adds, last.retrievals - before.retrievals

    return since
