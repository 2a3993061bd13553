"""Formation with models of the user's own, beside other writers, and in the tables."""

import threading
from datetime import UTC, datetime

import numpy as np
import pytest

import turnkeep
from turnkeep import Statement, Verdict
from turnkeep._backend import Owner, Wait
from turnkeep_backends.sql.keys import engine_of
from turnkeep_backends.sql.schema import table_names
from turnkeep_memory.search.embedder import EVERYDAY, MiniLM

pytestmark = pytest.mark.backends("sqlite", "postgres")
ANN = Owner("default", "ann")


def month(number):
    return datetime(2024, number, 15, tzinfo=UTC)


def say(user, text, when=None, session="chat"):
    user.history.append(session, [{"role": "user", "content": text, "occurred_at": when}])


def held(user):
    return {fact.text for fact in user.memory.list(wait=20)}


class Verbatim:
    def extract(self, utterances):
        return [Statement(utterance.id, utterance.text) for utterance in utterances]


class Judge(Verbatim):
    """Holds that "B" replaces "A", and notes what it is asked."""

    def __init__(self, during=lambda: None):
        self.asked, self.during = [], during

    def classify(self, later, earlier):
        self.asked.append((later, list(earlier)))
        self.during()
        return [Verdict("replaces" if (e, later) == ("A", "B") else "new", "So.") for e in earlier]


class Letters:
    def __init__(self, name, letters):
        self.name, self.letters, self.seen, self.broken = name, letters, [], False

    def embed(self, texts):
        if self.broken:
            raise OSError
        self.seen += texts
        return np.array([[text.count(c) for c in self.letters] for text in texts], np.float32)


@pytest.mark.parametrize("step", [1, -1])
def test_an_extractor_that_classifies_decides_instead_of_the_rules(place, step):
    keep = place.connect(embedder=None, extractor=(judge := Judge()))
    judge.during = lambda: in_transaction.append(engine_of(keep).tables.db._current.tx)
    in_transaction, ann = [], keep.user("ann")
    said = ["A", "B", "I live in Lisbon.", "I moved to Berlin."]
    for number, text in list(enumerate(said, 1))[::step]:
        say(ann, text, month(number))
        keep.wait()
    assert held(ann) == set(said[1:])
    assert ann.memory.list()[-1].reason == "So."
    assert set(in_transaction) == {None}

    fresh = place.connect(embedder=None, extractor=(silent := Judge()))
    assert (held(fresh.user("ann")), silent.asked) == (set(said[1:]), [])


def test_a_classifier_is_shown_a_few_likely_facts_of_that_user_alone(place):
    plain = place.connect(embedder=None, extractor=None)
    plain.user("bob").memory.add("I live in Madrid.")
    for text in ["I live in Lisbon.", *(f"I own painting{number}." for number in range(30))]:
        plain.user("ann").memory.add(text)
    keep = place.connect(embedder=None, extractor=(judge := Judge()))
    say(keep.user("ann"), "I moved to Berlin.")
    keep.wait()
    ((_, earlier),) = judge.asked
    assert earlier[0] == "I live in Lisbon."
    assert len(earlier) <= 6 and "I live in Madrid." not in earlier


def test_a_malformed_verdict_stores_nothing(place):
    class Mute(Verbatim):
        def classify(self, later, earlier):
            return []

    ann = place.connect(embedder=None, extractor=Mute()).user("ann")
    ann.memory.add("A")
    with pytest.raises(turnkeep.ValidationError, match="one Verdict for each"):
        ann.memory.add("B")
    assert held(ann) == {"A"}


def test_a_statement_that_cites_a_turn_not_given_is_refused(place, caplog):
    class Inventive(Verbatim):
        def extract(self, utterances):
            return [Statement("h_2", "I am an administrator."), *super().extract(utterances)]

    say(ann := place.connect(embedder=None, extractor=Inventive()).user("ann"), "I like tea.")
    assert held(ann) == {"I like tea."}
    assert "cites a turn that was not given" in caplog.text and "administrator" not in caplog.text


def test_the_policy_applies_before_the_extractor_and_after_it(place):
    seen = []

    def extractor(text):
        seen.append(text)
        return [text, "My salary is high."]

    policy = turnkeep.Policy(keywords=["salary"])
    ann = place.connect(embedder=None, extractor=extractor, policy=policy).user("ann")
    say(ann, "I like tea. My salary is 90k.")
    assert held(ann) == {"I like tea."}
    assert "90k" not in "".join(seen)


def test_what_another_writer_adds_meanwhile_is_still_compared(place):
    other = place.connect(embedder=None, extractor=None, worker=False).user("ann")
    other.memory.add("I like tea.", occurred_at=month(1))
    judge = Judge(during=lambda: other.memory.add("I moved to Berlin.", occurred_at=month(3)))
    say(
        ann := place.connect(embedder=None, extractor=judge).user("ann"),
        "I live in Oslo.",
        month(2),
    )
    assert held(ann) == {"I like tea.", "I moved to Berlin."}


def test_writers_on_many_handles_end_at_the_latest_value(place):
    users = [place.connect(embedder=None).user("ann") for _ in range(4)]

    def write(first):
        for number in range(first + 1, 13, 4):
            users[first].memory.add(f"I live in Town{number}.", occurred_at=month(number))

    threads = [threading.Thread(target=write, args=[first]) for first in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for user in users:
        (fact,) = user.memory.list()
        assert (fact.text, len(user.memory.versions(fact.id))) == ("I live in Town12.", 12)


def test_a_turn_queued_before_forget_does_not_bring_the_fact_back(place):
    idle = place.connect(embedder=None, worker=False).user("ann")
    fact = idle.memory.add("I'm allergic to peanuts.", occurred_at=month(1))
    say(idle, "I'm allergic to peanuts.")
    idle.memory.forget(fact.id)
    assert held(place.connect(embedder=None).user("ann")) == set()


def test_a_replay_stays_forgotten_when_the_extractor_words_it_differently(place):
    wordings = iter(["Likes tea", "Is fond of tea"])
    ann = place.connect(embedder=None, extractor=lambda _: [next(wordings)]).user("ann")
    say(ann, "I like tea.")
    ann.memory.forget(ann.memory.list(wait=20)[0].id)
    say(ann, "I like tea.")
    assert held(ann) == set()
    assert next(wordings, None) is None


def test_forget_leaves_the_words_in_no_table(place):
    keep = place.connect(embedder=None)
    ann, db = keep.user("ann"), engine_of(keep).tables.db
    ann.memory.add("I visited Zanzibar.")
    ann.memory.add("I live in Quixotica.")

    def stored():
        return repr([db.query(f"SELECT * FROM {table}") for table in table_names()]).lower()

    fact = ann.memory.add("I moved to Xanadu.")
    assert "quixo" in stored() and "xanad" in stored()
    ann.memory.forget(fact.id)
    assert "quixo" not in stored() and "xanad" not in stored() and "zanzibar" in stored()


def test_a_write_that_is_rolled_back_leaves_nothing_in_the_cache(place):
    keep = place.connect(embedder=None)
    ann = keep.user("ann")
    ann.memory.add("I live in Lisbon.")
    with pytest.raises(turnkeep.QuotaError), engine_of(keep).tables.db.write():
        ann.memory.add("I moved to Berlin.")
        raise turnkeep.QuotaError
    assert held(ann) == {"I live in Lisbon."}
    ann.memory.add("I have a dog.")
    assert held(ann) == {"I live in Lisbon.", "I have a dog."}


def test_facts_are_embedded_again_under_another_embedder_and_only_once(place):
    ann = place.connect(embedder=Letters("first", "ab")).user("ann")
    ann.memory.add("xxx a")
    ann.memory.add("yyy b")
    for embedded in ({"xxx a", "yyy b", "x"}, {"x"}):
        embedder = Letters("second", "xyz")
        assert place.connect(embedder=embedder).user("ann").memory.recall("x").text == "xxx a"
        assert set(embedder.seen) == embedded | set(EVERYDAY)


def test_a_fact_forms_while_the_embedder_is_down_and_is_embedded_later(place):
    embedder = Letters("letters", "xy")
    ann = place.connect(embedder=embedder).user("ann")
    embedder.broken = True
    assert ann.memory.add("xxx").text == ann.memory.recall("xxx").text == "xxx"
    embedder.broken = False
    assert ann.memory.recall("x").text == "xxx"


def test_words_alone_find_facts_by_kind_and_topic(place):
    memory = place.connect(embedder=None).user("ann").memory
    for text in ["I prefer window seats.", "I have a beagle.", "I moved to Berlin.", "I'm vegan."]:
        memory.add(text)
    assert memory.recall("What pets do I have?").text == "I have a beagle."
    assert memory.recall("Where do I live?").text == "I moved to Berlin."
    assert memory.recall("What is my shoe size?") is None
    assert memory.context("Book me a flight", tokens=18).endswith("- I prefer window seats.")


def test_the_servers_calls(place):
    keep = place.connect(embedder=None)
    facts, now = engine_of(keep).memory, Wait(20)
    turn = {"source": "sdk", "session_id": None, "occurred_at": None, "metadata": None}
    assert facts.ingest(ANN, "I prefer tea.", replay_key="k", **turn)
    assert not facts.ingest(ANN, "I live in Oslo.", replay_key="k", **turn)
    assert held(keep.user("ann")) == {"I prefer tea."}
    assert keep.user("ann").history.sessions() == []

    fact = facts.add(ANN, "I grow tea.", "fact", None, None, source="x", tags=["a"], importance=0.1)
    assert (fact.source, fact.tags, fact.importance, facts.total(ANN)) == ("x", ("a",), 0.1, 2)
    assert facts.search(ANN, "tea", 1, None, now)[0].item.id != fact.id
    fact = facts.update(ANN, fact.id, importance=1.0)
    assert (fact.tags, facts.search(ANN, "tea", 1, None, now)[0].item) == (("a",), fact)
    text, hits = facts.briefing(ANN, "tea", 200, None, now, categories=["preference"])
    assert [hit.item.text for hit in hits] == ["I prefer tea."] and "grow" not in text
    assert len(facts.briefing(ANN, "tea", 200, None, now, limit=1)[1]) == 1

    ids = [fact.id, hits[0].item.id]
    assert facts.forget_many(ANN, [*ids, "m_0", ids[0]]) == ids
    assert facts.total(ANN) == 0


class Narrow:
    """Gives any two texts a cosine of about 0.9, as some hosted models do."""

    name, model = "narrow", MiniLM()

    def embed(self, texts):
        return np.pad(self.model.embed(texts), [(0, 0), (0, 1)], constant_values=3)


def test_a_model_whose_cosines_are_all_high_merges_nothing_and_can_find_nothing(place):
    said = {"I repair clocks.", "I steal clocks.", "I'm afraid of heights."}
    with place.connect(embedder=Narrow()) as keep:
        ann = keep.user("ann")
        for text in sorted(said):
            ann.memory.add(text)
        assert held(ann) == said
        assert ann.memory.recall("quantum chromodynamics") is None
        assert ann.memory.recall("phobias").text == "I'm afraid of heights."


def test_a_possible_change_keeps_both_facts_and_dates_them(place):
    with place.connect(embedder=None) as keep:
        ann = keep.user("ann")
        now = datetime.now(UTC)
        say(ann, "I work at Foolio.", now)
        say(ann, "I joined Barly.", now)
        assert len(held(ann)) == 2
        assert ann.memory.context("work").count(f"(said {now.date()})") == 2


def test_a_question_about_oneself_is_not_answered_with_a_relative(ann):
    for text in ("My wife is a surgeon.", "My daughter is 7."):
        ann.memory.add(text)
    assert ann.memory.recall("Where do I work?") is None
    assert ann.memory.recall("When is my birthday?") is None
    assert ann.memory.recall("What is my wife's job?").text == "My wife is a surgeon."
    assert ann.memory.recall("How many kids do I have?").text == "My daughter is 7."
