import pytest
from hypothesis import given
from hypothesis import strategies as st

import turnkeep
from turnkeep.kit import MessageLog


class Log(MessageLog):
    """A message is `(role, text, tag)`."""

    source = "test"

    def encode(self, message):
        role, text, tag = message
        return role, text, {"tag": tag} if tag else None

    def decode(self, turn):
        return turn.role, turn.content, (turn.payload or {}).get("tag", 0)

    def is_answer(self, message):
        return message[0] == "assistant"


ASK, ANSWER = ("user", "Hello.", 0), ("assistant", "Hi.", 0)


@pytest.fixture
def keep(place):
    return place.connect(embedder=None)


messages = st.lists(
    st.tuples(st.sampled_from(["user", "assistant"]), st.sampled_from("ab"), st.integers(0, 1)),
    max_size=4,
)
operations = st.one_of(
    st.tuples(st.sampled_from(["append", "replace"]), messages),
    st.tuples(st.just("pop"), st.integers(-3, 3)),
    st.tuples(st.sampled_from(["clear", "delete"])),
)


@pytest.fixture(scope="module", params=[False, True])
def local(request):
    with turnkeep.connect(":memory:", embedder=None, batch=request.param) as keep:
        yield keep.user("ann")


@given(st.lists(operations, max_size=8))
def test_it_behaves_as_a_list(local, operations):
    log, expected = Log(local, "s"), []
    log.delete()
    for name, *arguments in operations:
        result = getattr(log, name)(*arguments)
        if name == "pop":
            [index] = arguments
            in_range = -len(expected) <= index < len(expected)
            assert result == (expected.pop(index) if in_range else None)
        else:
            expected = [*(expected if name == "append" else ()), *(arguments or [()])[0]]
        assert log.list() == expected


def test_a_receipt_stays_with_its_reply_through_a_replace(place, ann):
    Log(ann, "s").append([ASK, ANSWER, ANSWER], receipt={"n": 1})
    log = Log(place.connect(embedder=None).user("ann"), "s")
    log.replace([*log.list()[1:], ASK])

    assert log.list_with_receipts() == [(ANSWER, {"n": 1}), (ANSWER, None), (ASK, None)]
    assert len(ann.history.list("s")) == 4


def test_a_changed_encoder_stores_no_message_again(ann):
    class Newer(Log):
        def encode(self, message):
            return *message[:2], {"version": 2, "tag": message[2]}

    Log(ann, "s").append([ASK, ("assistant", "Hi.", 1)])
    Newer(ann, "s").replace([ASK, ("assistant", "Hi.", 1), ("assistant", "Hi.", 2)])
    payloads = [turn.payload for turn in ann.history.list("s")]
    assert payloads == [None, {"tag": 1}, {"version": 2, "tag": 2}]


def test_a_question_is_held_until_its_answer_or_the_end(place, ann):
    log = Log(place.connect(embedder=None, batch=True).user("ann"), "s")
    log.append([ASK])
    assert (log.list(), Log(ann, "s").list()) == ([ASK], [])
    log.append([ANSWER])
    log.append([ASK])
    assert Log(ann, "s").list() == [ASK, ANSWER]
    log.end()
    assert Log(ann, "s").list() == [ASK, ANSWER, ASK]


def test_a_run_that_has_written_reads_for_free_but_pops_the_true_last(place, ann):
    class Run:
        pass

    keep = place.connect(embedder=None, batch=True)
    log = Log(keep.user("ann"), "s", run=Run())
    log.append([ASK])
    assert log.list() == [ASK]
    log.append([ANSWER])
    before = keep.usage
    assert (log.list(), keep.usage) == ([ASK, ANSWER], before)

    Log(ann, "s").append([("assistant", "A rival's.", 0)])
    assert log.pop() == ("assistant", "A rival's.", 0)


@pytest.mark.backends("sqlite")
async def test_an_async_twin_calls_a_subclasss_override(ann):
    class Filtered(Log):
        def append(self, messages):
            super().append(message for message in messages if message != ASK)

    await Filtered(ann, "s").aappend([ASK, ANSWER])
    assert await Filtered(ann, "s").alist() == [ANSWER]


@pytest.mark.backends("sqlite")
def test_a_run_that_cannot_be_held_weakly_is_refused(ann):
    with pytest.raises(turnkeep.ValidationError, match=r"run must be .* not str"):
        Log(ann, "s", run="run-1")
