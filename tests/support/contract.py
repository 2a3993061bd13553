import pytest

from turnkeep.kit.testing import AdapterContract


class OnEveryBackend(AdapterContract):
    @pytest.fixture
    def connect(self, place):
        return place.connect

    def test_an_edit_takes_the_old_words_back_until_it_is_undone(
        self, ann, elsewhere, place, caplog
    ):
        if place.kind != "packed":
            super().test_an_edit_takes_the_old_words_back_until_it_is_undone(ann, elsewhere)
            return
        self._say(ann, "I prefer window seats.")
        self.edit(ann, "chat", "I prefer aisle seats.")
        assert "This service cannot take back a turn's facts" in caplog.text
