"""Memory follows a flow's messages as they are edited, rolled back and trimmed."""

import copy

import pytest
from crewai.flow.conversational import ConversationMessage, ConversationState
from crewai.hooks import HookAborted

from tests.adapters.crewai.flows import chat_class, quiet
from tests.adapters.crewai.test_flows import SEATS, facts, handler_class, said
from turnkeep_crewai import TurnkeepFlowPersistence

VEGAN = "I am a vegan."


def chat(user, *texts):
    for text in texts:
        quiet(chat_class(user)).handle_turn(text, session_id="chat")


def edit(user, change):
    def handle(flow):
        change(flow.state.messages)
        return "Done."

    quiet(handler_class(user, handle)).handle_turn("Go on.", session_id="chat")


def test_an_edit_takes_the_old_wording_back_and_teaches_the_new(ann):
    chat(ann, SEATS)
    assert facts(ann) == SEATS
    edit(ann, lambda messages: setattr(messages[0], "content", VEGAN))
    assert facts(ann) == VEGAN
    assert "window" not in ann.brief("Which seats do I prefer?").text
    assert ("user", SEATS) in said(ann)


def test_a_question_that_its_own_turn_redacts_teaches_nothing(ann):
    def redact(flow):
        flow.state.messages[-1].content = "[redacted]"
        return "Done."

    quiet(handler_class(ann, redact)).handle_turn(SEATS, session_id="chat")
    assert facts(ann) == ""


def test_a_rollback_takes_words_back_and_going_forward_restores_them(ann):
    chat(ann, SEATS, VEGAN, "Thanks.")
    assert VEGAN in facts(ann)
    persistence = TurnkeepFlowPersistence(ann)
    whole = persistence.load_state("chat")
    earlier = copy.deepcopy(whole) | {"messages": whole["messages"][:2]}
    persistence.save_state("chat", "rollback", earlier)
    assert facts(ann) == SEATS
    persistence.save_state("chat", "forward", whole)
    assert VEGAN in facts(ann)


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("summary", [[], [ConversationMessage(role="user", content="I ski.")]])
@pytest.mark.parametrize("part", [slice(-1), slice(None), slice(2, None)])
def test_a_summary_or_a_trim_takes_nothing_back(ann, summary, part):
    chat(ann, SEATS, VEGAN)
    edit(ann, lambda messages: messages.__setitem__(part, summary))
    is_rollback = part.start and not summary
    assert [text in facts(ann) for text in (SEATS, VEGAN, "ski")] == [True, not is_rollback, False]


def test_a_messages_name_is_its_speaker(ann):
    messages = [
        ConversationMessage(role="user", content="I live in Oslo."),
        ConversationMessage(role="user", content="I moved to Rome.", name="bob"),
    ]
    TurnkeepFlowPersistence(ann).save_state("chat", "import", ConversationState(messages=messages))
    assert [turn.speaker for turn in ann.history.list("chat")] == ["ann", "bob"]
    assert "Oslo" in facts(ann)


@pytest.mark.parametrize(
    ("error", "learnt"),
    [(HookAborted("No."), ""), (PermissionError("No."), ""), (TimeoutError(), SEATS)],
)
def test_a_refused_question_teaches_nothing_until_it_is_answered(ann, error, learnt):
    def fail(flow):
        raise error

    with pytest.raises(type(error)):
        quiet(handler_class(ann, fail)).handle_turn(SEATS, session_id="chat")
    chat(ann, "Hello.")
    assert ("user", SEATS) in said(ann)
    assert facts(ann) == learnt
    chat(ann, SEATS)
    assert facts(ann) == SEATS
