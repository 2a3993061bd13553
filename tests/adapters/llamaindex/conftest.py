import pytest


@pytest.fixture
def place(place):
    """Embedding every turn would be most of the cost of these tests, and words find their facts."""
    connect = place.connect
    place.connect = lambda **options: connect(**{"embedder": None} | options)
    return place
