import pytest


@pytest.fixture
def keep(place):
    return place.connect(embedder=None)
