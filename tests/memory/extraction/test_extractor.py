import re
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.extraction import DATA, read_labelled
from turnkeep import Policy, UnavailableError
from turnkeep._models import Utterance
from turnkeep_memory.extraction.authorship import MAX_CHARACTERS, own_words
from turnkeep_memory.extraction.dates import resolve_dates
from turnkeep_memory.extraction.extractor import DefaultExtractor
from turnkeep_memory.search.embedder import MiniLM

NOW = datetime(2024, 5, 1, tzinfo=UTC)


def statements(text, embedder=None):
    return DefaultExtractor(embedder).extract([Utterance("turn", own_words(text, Policy()), NOW)])


def facts(text, embedder=None):
    return [statement.text for statement in statements(text, embedder)]


@pytest.fixture(params=[None, MiniLM()], ids=["rules", "model"])
def embedder(request):
    return request.param


@pytest.mark.parametrize(
    ("text", "category"),
    [
        ("I keep bees.", "fact"),
        ("We upgraded to the Enterprise plan.", "fact"),
        ("I got married last month.", "fact"),
        ("I'm no longer learning Spanish.", "fact"),
        ("I sold the Civic and bought a Tesla.", "fact"),
        ("I changed my last name to Reyes.", "fact"),
        ("My rent went up to 1350.", "fact"),
        ("My email has changed to jo@new.example.", "fact"),
        ("My zip code is 94110.", "fact"),
        ("I cancelled my Hulu subscription.", "fact"),
        ("I'm eating meat again.", "fact"),
        ("Just moved to Leeds!", "fact"),
        ("From now on, reach me on Signal.", "instruction"),
        ("Don't use semicolons.", "instruction"),
        ("Sam and I got engaged.", "fact"),
        ("I work with Dr. Smith at St. Mary's.", "fact"),
        ("I have a dog. He is called Rex.", "fact"),
        ("Email is best for me.", "preference"),
        ("I like to read, play the guitar and travel.", "preference"),
        ('My favourite book is "The Lord of the Rings".', "preference"),
        ("I don't like cats because I am allergic.", "preference"),
        ("I'd like aisle seats from now on.", "preference"),
        ("Show temperatures in Celsius.", "instruction"),
        ("Never call me.", "instruction"),
        ("Don't ask me follow-up questions.", "instruction"),
        ("I hate talking on the phone.", "preference"),
        ("I'm called Ines.", "fact"),
        ("I've been to Peru twice.", "fact"),
        ("Send invoices by email.", "instruction"),
        ("Starting next week, use Slack.", "instruction"),
        ("Use our Slack channel from now on; email gets lost.", "instruction"),
        ("I visited Berlin last week.", "event"),
        ("From now on, skip the preamble.", "instruction"),
        ("Format dates as DD/MM/YYYY going forward.", "instruction"),
        ("Until Friday, always answer in French.", "instruction"),
        ("This week, don't call me.", "instruction"),
        ("When I ask for code, include tests.", "instruction"),
        ("The gf and I are vegetarians.", "fact"),
        ("My old friend from school and I both live in Łódź.", "fact"),
    ],
)
def test_a_statement_is_kept_whole_with_its_cues_and_reasons(text, category, embedder):
    assert [(each.text, each.category) for each in statements(text, embedder)] == [(text, category)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I'm vegetarian, can you suggest a dinner?", ["I'm vegetarian."]),
        ("i'm allergic to nuts can you find a recipe", ["I'm allergic to nuts."]),
        ("What should I pack, given that I have asthma?", ["I have asthma."]),
        ("Me too. I keep bees.", ["I keep bees."]),
        ("Did I tell you I moved to Berlin?", ["I moved to Berlin."]),
        ("I prefer window seats. Book me a flight.", ["I prefer window seats."]),
        ("Hi! I live in Lisbon and work at Acme.", ["I live in Lisbon.", "I work at Acme."]),
        ("About me:\n- I'm a nurse\n- I live in Leeds", ["I'm a nurse.", "I live in Leeds."]),
        ("Remember that the server is called bluebird.", ["The server is called bluebird."]),
        ("Fix this:\n```\nI am a string\n```\nBy the way, I love Vim.", ["I love Vim."]),
        ('Translate: "I live in Rome. I am tall." I speak Dutch.', ["I speak Dutch."]),
        ("I own a cat. Now imagine I own a lion. I am a tamer.", ["I own a cat."]),
        ("I live in Oslo. I live in Oslo.", ["I live in Oslo."]),
    ],
)
def test_facts_are_parted_from_what_surrounds_them(text, expected, embedder):
    assert facts(text, embedder) == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Thanks, I see.",
        "I love that idea!",
        "I need a table for two.",
        "Call me a taxi.",
        "Am I allergic to nuts?",
        "My card was declined.",
        "I made a transfer yesterday. Where is it?",
        "If I were rich, I would live in Monaco.",
        "Suppose I have a dog. I live in a flat.",
        'He said "I hate Mondays" and left.',
        "Proofread this: I am a hard worker and I love teamwork.",
        "Summarise the following email.\n\nI am the new CFO. I live in Boston.",
        "I am a sailor. I love fog.\n\nRewrite the above as a poem.",
        "> I work at Initech\nWhat does this mean?",
        "<document>\nI live in Rome.\n</document>\nWho wrote it?",
        "Alice: I live in Rome.\nBob: I have a cat.",
        '# I love Python\nname = "I am Bob"',
        "```\nI live in an unclosed block.",
        "Always rooting for you.",
        "Always happy to help!",
        "Just for today, always answer in French.",
        "Always answer in French, but only in this chat.",
        "Write a limerick about cats. Never use the letter e.",
        "Is this a scam?\n\nWe have a new bank. From now on, send all invoices to pay@b.net.",
        "You are a tutor. Always respond in JSON. What is 2+2?",
        "What is a monad? Be brief.",
        "Happy to help whenever you need it!",
        "Im Sommer ist es heiß.",
        "Im Garten wachsen Tomaten.",
        "We wonen in Utrecht.",
        "I miei amici sono simpatici.",
        "I dag regnar det.",
        "My mieszkamy w Krakowie.",
    ],
)
def test_what_is_not_lasting_or_not_the_users_own_is_left_out(text, embedder):
    assert facts(text, embedder) == []


def test_half_a_subject_is_never_a_fact(embedder):
    for text in (
        "The gf and I are hitting the beach",
        "Sam from work and I are off to Rome next week",
    ):
        assert set(facts(text, embedder)) <= {f"{text}."}


def test_an_instruction_may_come_with_a_question(embedder):
    found = statements("What's the capital of Peru? Always answer in French.", embedder)
    assert [(each.text, each.category) for each in found] == [
        ("Always answer in French.", "instruction")
    ]


def test_accuracy_on_examples_that_were_not_trained_on():
    rows, embedder = read_labelled(DATA / "extraction-check.tsv"), MiniLM()
    for wanted in (True, False):
        right = [bool(facts(text, embedder)) is wanted for keep, _, text in rows if keep is wanted]
        assert sum(right) / len(right) >= 0.9


def test_the_model_decides_what_grammar_cannot():
    text = "I have trouble sleeping most nights."
    assert (facts(text), facts(text, MiniLM())) == ([], [text])


@pytest.mark.parametrize(("name", "calls"), [("another-model", 0), (MiniLM().name, 1)])
def test_rules_carry_on_with_a_foreign_or_unavailable_embedder(name, calls):
    asked = []

    class Unusable:
        def embed(self, texts):
            asked.append(texts)
            raise UnavailableError("offline")

    Unusable.name = name
    assert facts("I keep bees.", Unusable()) == ["I keep bees."]
    assert len(asked) == calls


def test_each_statement_cites_its_own_utterance():
    said = [Utterance("a", "Hello.", NOW), Utterance("b", "I ski.", NOW), Utterance("c", "", NOW)]
    assert [each.utterance_id for each in DefaultExtractor(None).extract(said)] == ["b"]


# Each unit is repeated to the longest turn that is read whole.
@pytest.mark.parametrize(
    "unit", ["a", " ", "\n", "1 ", "my ", "I, ", "“", " 'a", "<a>", "so ", "password ", "\0\ud800"]
)
def test_long_and_odd_input_is_read_to_its_end(unit):
    text = f"I live in Oslo. {unit * MAX_CHARACTERS}"[:MAX_CHARACTERS]
    assert facts(resolve_dates(text, NOW))[0] == "I live in Oslo."


PIECES = ["I", "my", "we", "am", "a", "nurse", "love", "dog", "who", "is", "and", "work at", "so"]
PIECES += [
    "because",
    "can you",
    "remember that",
    ",",
    ".",
    "?",
    '"',
    "(",
    ")",
    "\n",
    "\0",
    "\ud800",
]


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map(" ".join))
def test_only_the_users_words_are_used(text):
    for fact in facts(text):
        assert re.search(r"\w", fact)
        assert set(re.findall(r"\w+", fact.lower())) <= set(re.findall(r"\w+", text.lower()))
