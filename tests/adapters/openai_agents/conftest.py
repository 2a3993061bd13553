import pytest

from turnkeep_openai_agents import TurnkeepSession


@pytest.fixture
def keep(place):
    """Embedding every turn would be most of the cost of tests that search nothing."""
    return place.connect(embedder=None)


@pytest.fixture
def session(ann):
    return TurnkeepSession(ann, "chat")
