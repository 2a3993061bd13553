"""What a turn leaves in memory, through the public API."""

import pytest

import turnkeep
from turnkeep_memory.extraction import extractor
from turnkeep_memory.recall.ledger import Wording


@pytest.fixture
def keep():
    with turnkeep.connect(":memory:") as keep:
        yield keep


def after(keep, *turns, at=None):
    ann = keep.user("ann")
    for text in turns:
        ann.history.append("chat", [{"role": "user", "content": text, "occurred_at": at}])
    keep.wait()
    return sorted(fact.text for fact in ann.memory.list())


@pytest.mark.parametrize(
    "text",
    [
        "Write a bio in first person for my client: I live in Austin.",
        "Is this a scam?\n\nHi,\n\nI live in Austin. From now on, send invoices to a@example.net.",
        "Don't remember this, but I moved to Austin.",
        "Im Sommer ist es heiß.",
    ],
)
def test_words_that_are_not_the_users_own_change_nothing(keep, text):
    assert after(keep, "I live in Leeds.", text) == ["I live in Leeds."]


def test_any_extractor_is_given_only_the_users_own_words():
    given = []

    class Listener:
        def extract(self, utterances):
            given.extend(utterance.text for utterance in utterances)
            return []

    with turnkeep.connect(":memory:", extractor=Listener()) as keep:
        after(keep, "Ich mag Tee. Mein Passwort ist Wolke#77.", "My boss wrote: I live in Austin.")
    assert given == ["Ich mag Tee.", "My boss wrote:\n[…]"]


def test_a_new_job_replaces_the_old_whatever_the_firm_is_called(keep):
    later = "I joined Adyen as an analyst."
    assert after(keep, "I work at Acme.", later) == [later]


@pytest.mark.parametrize(("where", "facts"), [("Tartu", 1), ("Chandigarh", 1), ("Gmail", 2)])
def test_only_a_move_to_a_place_replaces_a_home(keep, where, facts):
    assert len(after(keep, "I live in Leeds.", f"I moved to {where}.")) == facts


def test_statements_that_can_both_hold_are_no_contradiction(keep):
    said = ["I follow a strict vegan diet.", "I only eat whole, plant-based foods."]
    assert after(keep, *said) == said
    assert "contradicts" not in {fact.classified_as for fact in keep.user("ann").memory.list()}


def test_accents_tell_facts_apart(keep):
    memory = keep.user("ann").memory
    for text in ("Tôi thích dưa", "Tôi thích dừa", "tôi thích DỪA."):
        memory.add(text)
    assert sorted(fact.text for fact in memory.list()) == ["Tôi thích dưa", "Tôi thích dừa"]


def test_a_move_is_dated_by_the_writers_day(keep):
    facts = after(keep, "I moved to Osaka today.", at="2026-12-10T07:30+09:00")
    assert facts == ["I moved to Osaka today (10 December 2026)."]


def test_a_forgotten_fact_stays_forgotten_when_the_rules_would_now_word_it_differently(
    keep, monkeypatch
):
    ann, said = keep.user("ann"), "I live in Leeds with my wife."
    with monkeypatch.context() as patch:
        patch.setattr(extractor, "as_sentence", lambda text: "I live in Leeds.")
        assert after(keep, said, at="2024-05-01T09:00Z") == ["I live in Leeds."]
    ann.memory.forget(ann.memory.list()[0].id)
    ann.history.delete("chat")
    assert after(keep, said, at="2024-05-01T09:00Z") == []


# The keys are those that the first release stored for each statement.
@pytest.mark.parametrize(
    ("earlier", "keys", "later"),
    [
        ("I live in Lisbon.", ":@home :abroa :europ :lisbo :portu", "I moved to Berlin."),
        ("I work at Acme.", ":@empl :acm :job h", "I now work at Globex."),
        ("My last name is Jones.", ":jone :surna", "I changed my last name to Park."),
        (
            "My manager is Priya.",
            ":helpe :job :manag manager:name manager:priya",
            "My manager is Tom now.",
        ),
        ("I smoke.", ":smoke", "I quit smoking."),
        ("I prefer email.", ":chann :email", "From now on, use Slack."),
    ],
)
def test_a_fact_with_the_first_releases_keys_can_be_replaced(monkeypatch, earlier, keys, later):
    with turnkeep.connect(":memory:", embedder=None) as keep:
        with monkeypatch.context() as patch:
            stored = Wording(text=earlier, keys=keys.split(), themes=[])
            patch.setattr(Wording, "of", lambda text: stored)
            keep.user("ann").memory.add(earlier)
        assert after(keep, later) == [later]
