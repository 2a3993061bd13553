"""A brief quotes the user's own sentences, under the same rules as facts."""

import threading

import pytest

from tests.core.test_brief import month, restored, say
from turnkeep import Brief, Policy

BOOKING = "The booking reference for the Lisbon flight is XK42."
ASKED = "What is the booking reference?"
local = pytest.mark.backends("sqlite")


def quoted(user, query, **options):
    return [quote.text for quote in user.brief(query, **options).quotes]


def answer(user, question, reply):
    turns = [{"role": "assistant", "content": question}, {"role": "user", "content": reply}]
    stored = user.history.append("interview", turns)
    assert user.keep.wait(30)
    return stored


def test_facts_come_first_and_then_the_dated_sentences_that_bear(keep, ann):
    turn = say(ann, f"I prefer window seats. {BOOKING} The printer has jammed again.", 3)
    say(ann, "Soufflés collapse when the oven is opened.")

    before = keep.usage.retrievals
    brief = ann.brief(ASKED)

    assert keep.usage.retrievals == before + 1
    assert brief.text.splitlines() == [
        "What the user has said:",
        "- I prefer window seats.",
        "From the user's earlier messages:",
        f"- 2024-03-15: {BOOKING}",
    ]
    [quote] = brief.quotes
    assert (quote.turn_id, quote.session_id, quote.occurred_at) == (turn.id, "old", month(3))
    assert "XK42" not in ann.memory.context(ASKED) + repr(brief)
    assert quoted(ann, "Explain quantum chromodynamics") == []


def test_a_quote_is_written_again_until_its_turn_is_deleted(place, ann):
    turn = say(ann, BOOKING)
    brief, elsewhere = ann.brief(ASKED), place.connect().user("ann")

    assert brief.quotes and restored(elsewhere, brief) == brief
    assert restored(place.connect().user("bob"), brief) == Brief()
    ann.history.delete(ids=[turn.id])
    assert restored(elsewhere, brief) == elsewhere.brief(ASKED) == Brief()


def test_erasure_leaves_no_quote(place, ann):
    say(ann, BOOKING)
    elsewhere = place.connect().user("ann")
    brief = elsewhere.brief(ASKED)
    ann.erase()
    assert brief.quotes and restored(elsewhere, brief) == elsewhere.brief(ASKED) == Brief()


def test_what_the_prompt_holds_or_was_not_yet_said_is_not_quoted(ann):
    say(ann, ASKED, 2, session="earlier")
    say(ann, BOOKING, 3)

    def for_hook(**options):
        return ann.memory._brief(ASKED, tokens=200, session_id="new", **options)

    assert quoted(ann, ASKED, as_of=month(4)) == [BOOKING] == [for_hook().quotes[0].text]
    assert ann.brief(ASKED, session_id="old") == ann.brief(ASKED, as_of=month(2)) == Brief()
    assert for_hook(shown=[BOOKING]) == for_hook(quotes=False) == Brief()


@local
def test_only_the_users_own_permitted_words_are_quoted(place):
    ann = place.connect(policy=Policy(keywords=["Lisbon"])).user("ann")
    say(ann, BOOKING)
    say(ann, "The booking reference is AA11.", extract=False)
    say(ann, "The booking was paid with card 4111 1111 1111 1111.")
    say(ann, "Tidy it up.\n```\nThe booking reference is BB22.\n```")
    ann.history.append("old", [{"role": "assistant", "content": "The booking reference is CC33."}])
    say(ann, "The booking reference is DD44.")

    assert quoted(ann, ASKED) == ["The booking reference is DD44."]


def test_forgetting_a_fact_takes_every_sentence_that_says_it(place, ann):
    text = f"I am allergic to peanuts, can you believe it? {BOOKING}"
    say(ann, "I am allergic to peanuts.", 1)
    say(ann, text, 2)
    say(ann, "Which snacks are safe for someone with my peanut allergy?", 3)
    before = ann.brief("Any peanut snacks?")
    assert before.quotes

    for fact in ann.memory.list():
        ann.memory.forget(fact.id)
    say(ann, "I am allergic to peanuts.", 1, session="replayed")

    for user in (ann, place.connect().user("ann")):
        assert user.brief("Any peanut snacks?") == restored(user, before) == Brief()
        assert quoted(user, ASKED) == [BOOKING]


@pytest.mark.backends("sqlite", "postgres")
def test_forgetting_reaches_a_turn_that_is_still_queued(place):
    forgotten = threading.Event()

    def extractor(text):
        assert forgotten.wait(30)
        return []

    ann = place.connect(extractor=extractor).user("ann")
    fact = ann.memory.add("I have a peanut allergy.")
    texts = ["Given my peanut allergy, what can you cook?", BOOKING]
    ann.history.append("old", [{"role": "user", "content": text} for text in texts])

    ann.memory.forget(fact.id)
    forgotten.set()

    assert quoted(ann, "peanut allergy", wait=30) == []
    assert quoted(ann, ASKED) == [BOOKING]


@local
def test_forgetting_a_reworded_fact_takes_its_whole_turn(place):
    ann = place.connect(extractor=lambda text: ["The user is pregnant."]).user("ann")
    say(ann, "The baby is due in May.")
    assert quoted(ann, "When is the baby due?")
    ann.memory.forget(ann.memory.list()[0].id)
    assert ann.brief("When is the baby due?") == Brief()


@local
def test_a_replaced_statement_is_not_quoted_unless_it_held_then(ann):
    say(ann, "I live in Lisbon.", 1)
    say(ann, "Which gyms are good for people who live in Lisbon like me?", 2)
    move = say(ann, "I moved to Berlin.", 4)

    assert "Lisbon" not in ann.brief("Where do I live? Lisbon?").text
    assert quoted(ann, "Lisbon gyms", as_of=month(3))
    ann.history.delete(ids=[move.id], delete_derived_facts=True)
    assert quoted(ann, "Lisbon gyms")


def test_a_short_answer_comes_with_its_question_and_goes_with_it(ann):
    question, _ = answer(ann, "Nice to meet you. Where do you live?", "Berlin.")

    brief = ann.brief("Where do I live?")

    assert brief.text.endswith(': (asked "Where do you live?") Berlin.')
    assert (brief.quotes[0].question, restored(ann, brief)) == ("Where do you live?", brief)
    ann.history.delete(ids=[question.id])
    assert restored(ann, brief) == Brief()


@local
@pytest.mark.parametrize(
    ("asked", "reply"),
    [
        ("What is your PIN?", "4321"),
        ("What is your PIN?", "Sure. 4321"),
        ("Please tell me your PIN.", "4321"),
        ("What is your PIN? Or shall I reset it?", "4321"),
        ("What is your password?", "hunter2"),
        ("What is your password?", "One moment. hunter4321"),
    ],
)
def test_a_secret_that_was_asked_for_is_not_quoted(ann, asked, reply):
    answer(ann, asked, reply)
    assert reply.split()[-1] not in ann.brief(f"{asked} {reply}?").text


@pytest.mark.parametrize(
    ("text", "extract", "is_told"),
    [
        ("Is cheese safe to eat?", True, True),
        ("I'm pregnant.", False, False),
        ("Don't remember this, but I'm pregnant.", True, False),
    ],
)
def test_a_question_is_not_told_if_it_may_echo_words_kept_out(ann, text, extract, is_told):
    ann.history.append("interview", [{"role": "user", "content": text}], extract=extract)
    answer(ann, "How long have you been pregnant?", "Twelve weeks.")

    brief = ann.brief("Twelve weeks?")

    assert "Twelve weeks." in brief.text
    assert ("pregnant" in brief.text) == is_told


@local
@pytest.mark.parametrize("session", ["old", "another"])
def test_of_two_statements_that_may_differ_the_newer_is_marked(ann, session):
    say(ann, "The report is due on 10 May.", 3)
    say(ann, "It was moved to 20 May, so can you replan?", 3, session=session)

    brief = ann.brief("When is the report due?")

    assert {"20 May" in line.text: "newer" in line.text for line in brief.lines} == {
        True: True,
        False: False,
    }
    assert restored(ann, brief) == brief


@local
def test_only_the_last_of_several_changes_is_marked(ann):
    for day in (10, 20, 30):
        say(ann, f"The report is due on {day} May.", 3)
    lines = ann.brief("When is the report due?").lines
    assert len(lines) == 3
    assert ["30 May" in line.text for line in lines if "newer" in line.text] == [True]


@local
def test_a_new_home_is_marked_beside_an_older_answer(ann):
    answer(ann, "Where do you live?", "Berlin.")
    ann.history.append("new", [{"role": "user", "content": "I moved to Lisbon."}])
    fact, quote = ann.brief("Where do I live?", wait=30).lines
    assert fact.text.startswith("I moved to Lisbon. (said ") and fact.text.endswith("; newer)")
    assert quote.text.endswith("Berlin.") and "newer" not in quote.text


@local
def test_quotes_leave_room_for_instructions_and_the_best_fact(ann):
    ann.memory.add("Always answer in one paragraph.", category="instruction")
    ann.memory.add("I prefer window seats.")
    for number in range(12):
        say(ann, f"Seat {number}A on flight LH{number}0 is beside the wing.")

    brief = ann.brief("Which seat on the flight?", tokens=100)

    assert len(brief.facts) == 2 and brief.quotes


@local
def test_a_line_has_the_writers_own_date(ann):
    for text in ("I live in Osaka.", "I moved to Kyoto.", BOOKING):
        turn = {"role": "user", "content": text, "occurred_at": "2024-12-10T07:30+09:00"}
        ann.history.append("old", [turn])
    assert ann.brief(ASKED, wait=30).text.count("2024-12-10") == 2


@local
@pytest.mark.parametrize("embedder", ["default", None])
def test_other_languages_are_recalled_by_their_own_words(place, embedder):
    ann = place.connect(embedder=embedder).user("ann")
    asked = {
        "Ich wohne in Wien.": "Wo wohne ich?",
        "Vivo en Madrid.": "¿Dónde vivo?",
        "我住在北京。": "我住在哪里\N{FULLWIDTH QUESTION MARK}",
        "私は東京に住んでいます。": "私はどこに住んでいますか",
        "Я живу в Киеве.": "Где я живу?",
    }
    for text in asked:
        say(ann, text)
    ann.memory.add("我喜欢吃面条")

    assert [quoted(ann, query)[0] for query in asked.values()] == [*asked]
    assert (ann.memory.recall("天气怎么样"), quoted(ann, "天气怎么样")) == (None, [])


@local
def test_sentences_are_embedded_again_under_another_model_and_only_once(place):
    class Letters:
        name = "letters"

        def embed(self, texts):
            embedded.extend(texts)
            return [[text.count(letter) for letter in "abcdefgiklnorst"] for text in texts]

    embedded = []
    sentence = "Is my booking reference XK42?"
    say(place.connect().user("ann"), f"Hello there. {sentence}")
    for _ in range(2):
        assert sentence in " ".join(quoted(place.connect(embedder=Letters()).user("ann"), ASKED))
    assert (embedded.count(sentence), embedded.count("Hello there.")) == (1, 0)
