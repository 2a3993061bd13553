import pytest

from turnkeep.kit.testing import AdapterContract


class OnEveryBackend(AdapterContract):
    @pytest.fixture
    def connect(self, place):
        return place.connect
