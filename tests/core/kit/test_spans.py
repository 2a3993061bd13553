import copy
import json

from hypothesis import given
from hypothesis import strategies as st

from turnkeep.kit import TextSpans, paste_text

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(st.characters(), max_size=6),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)


@given(st.lists(st.tuples(values, st.sampled_from(["", "name("]))))
def test_what_is_cut_is_pasted_back(parts):
    message = {"parts": [{"value": value} for value, _ in parts]}
    rest, content = copy.deepcopy(message), TextSpans()
    for i, (_, before) in enumerate(parts):
        content.cut(rest, ("parts", i, "value"), before=before, after=before and ")")

    assert all(part["value"] in (None, "") for part in rest["parts"])
    assert paste_text(rest, content.text, json.loads(json.dumps(content.spans))) == message


def test_the_content_reads_as_a_transcript():
    reply, content = (
        {"text": "One moment.", "empty": "", "a": {"city": "Oslo"}, "b": None},
        TextSpans(),
    )
    content.cut(reply, ["empty"])
    content.cut(reply, ["absent"])
    assert "absent" not in reply
    content.cut(reply, ["text"])
    content.cut(reply, ["a"], before="weather(", after=")")
    content.cut(reply, ["b"], before="time(", after=")")
    assert content.text == 'One moment.\nweather({"city":"Oslo"})\ntime()'
