from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from turnkeep import _brief, _chunks, _json
from turnkeep_memory.search.words import accented, terms


@given(st.text(st.sampled_from("ab'té東京 \n\u2003\"\\\ud83d\ude00"), min_size=10))
def test_working_in_chunks_changes_no_result(text):
    def results():
        return _brief.one_line(text), _json.encode_row([text, 1]), terms(text), accented(text)

    whole = results()
    with (
        patch.object(_chunks, "CHUNK", 3),
        patch.object(_brief, "CHUNK", 3),
        patch.object(_json, "CHUNK", 3),
    ):
        assert results() == whole
