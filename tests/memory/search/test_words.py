from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnkeep_memory.search.days import day_labels, named_days
from turnkeep_memory.search.words import keywords, terms


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("running", "She runs daily"),
        ("cafe", "the CAFÉ's terrace"),
        ("café", "cafe\u0301 au lait"),
        ("strasse", "Hauptplatz, Straße 4"),
        ("wifi", "ｗｉｆｉ password"),
        ("собака", "Я гуляю с собаками"),
        ("東京", "来週は東京へ行きます"),
        ("猫", "我有一只猫"),
        ("서울", "저는 서울에 살아요"),
        ("กาแฟ", "ฉันชอบกาแฟมาก"),
        ("किताब", "मुझे किताबें पसंद हैं"),
        ("كتاب", "قرأت الكتاب"),
        ("🐕", "walkies🐕!"),
        ("order", "get_order_status"),
        ("after", "before\0after\ud800"),
    ],
)
def test_a_query_shares_its_terms_with_the_text(query, text):
    assert keywords(query)
    assert set(keywords(query)) <= set(keywords(text))


def test_stop_words_and_contractions_are_not_keywords():
    assert keywords("I don't think it’s what they've won") == ["think", "won"]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text(st.characters()))
def test_terms_survive_being_joined_by_spaces(text):
    found = terms(text)
    assert " ".join(found).split() == found


@pytest.mark.parametrize(
    "query", ["on 8 May, 2023", "May 8th 2023", "the 8th of may", "2023-05-08", "in May 2023"]
)
def test_a_named_day_covers_the_week_after_it(query):
    around = set(named_days(query).around)
    assert around & set(day_labels(date(2023, 5, 8)))
    assert around & set(day_labels(date(2023, 5, 14)))
    assert not around & set(day_labels(date(2023, 4, 30)))
    assert not around & set(day_labels(date(2023, 7, 8)))


@pytest.mark.parametrize("query", ["may I march on", "31 February 2023", "2023-13-01", "in Mayo"])
def test_what_is_no_date_names_no_day(query):
    assert named_days(query) == ([], [])
