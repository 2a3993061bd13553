import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnkeep_tools.inspector.matching import Words


def marks(query, text):
    excerpt = Words(query).excerpt(text)
    return excerpt and [piece for piece, is_match in excerpt if is_match]


@pytest.mark.parametrize(
    ("query", "text", "expected"),
    [
        ("flights", "One flight, two Flights", ["flight", "Flights"]),
        ("art", "A party", None),
        ("CAFÉ", "İ ß cafe, cafe\u0301", ["cafe", "cafe\u0301"]),
        ("ann@example.com", "Write to Ann@example.com.", ["Ann@example.com"]),
        ("the oslo?", "Oslo", ["Oslo"]),
        ("the", "In the end", ["the"]),
        ("oslo bergen", "Oslo", None),
        ("東京", "私は東京に住む", ["東京"]),
        ("москва", "Москва", ["Москва"]),
        (".*", "anything", None),
        ("\u0301", "anything", None),
    ],
)
def test_what_a_query_marks(query, text, expected):
    assert marks(query, text) == expected


@given(st.text(max_size=40), st.text(max_size=40), st.text(max_size=5))
def test_an_excerpt_is_the_text_itself_in_any_script(before, after, query):
    text = f"{before} needle {after}"

    assert "".join(piece for piece, _ in Words("Needle").excerpt(text)) == text
    assert all(piece in text for piece in marks(query, text) or ())
