import pytest

from turnkeep_pydantic_ai import TurnkeepConversationStore


@pytest.fixture
def keep(place):
    """Embedding every turn would be most of the cost of tests that search nothing."""
    return place.connect(embedder=None)


@pytest.fixture
def store(ann):
    return TurnkeepConversationStore(ann)
