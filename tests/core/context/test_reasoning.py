"""Prompts grow turn by turn, and the strict providers' rules judge each one."""

import random
from itertools import pairwise

import pytest

from tests.core.context.chats import blocks_of, call, chat, result, say
from tests.support.providers import chat_api, messages_api
from tests.support.providers.prompts import Call
from tests.support.providers.server import Provider
from turnkeep import Budget
from turnkeep.context import DictCodec, Prompter

every_strategy = pytest.mark.parametrize("strategy", ["window", "pinned", "summary", "retrieval"])


def converse(rng, provider, prompt_of, turns, messages=None):
    """Chat with Claude's rules, with texts of every size, some pins and some lost results."""

    def text():
        return " ".join(rng.choices(["train", "ferry", "seat"], k=rng.choice([2, 10, 10, 40, 500])))

    provider.script = lambda request: Call("look_up") if rng.random() < 0.5 else text()
    messages = messages or []
    for _ in range(turns):
        messages.append(say("user", text()))
        if rng.random() < 0.05 and len(messages[-1]["content"]) < 100:
            messages[-1]["pinned"] = True
        while True:
            request = provider.receive({"model": provider.model, "messages": prompt_of(messages)})
            assert not request.faults
            messages.append(say("assistant", messages_api.answer(request, "id")["content"]))
            if not (uses := blocks_of(messages[-1], "tool_use")) or rng.random() < 0.1:
                break
            block = {"type": "tool_result", "tool_use_id": uses[0]["id"], "content": text()}
            messages.append(say("user", [block]))
    return messages


@every_strategy
@pytest.mark.parametrize("seed", range(4))
def test_fit_leaves_out_the_thinking_that_a_cut_made_stale_and_keeps_the_rest(strategy, seed):
    rng, provider = random.Random(seed), Provider("anthropic")
    tokens = rng.choice([500, 1500, 3000])
    converse(rng, provider, lambda m: Budget(tokens, strategy=strategy).fit(m), 25)
    for earlier, later in pairwise(provider.requests) if strategy != "retrieval" else ():
        said = [block for block in earlier.blocks if block.kind != "thinking"]
        if said == [block for block in later.blocks if block.kind != "thinking"][: len(said)]:
            assert later.extends
    assert not all(request.extends for request in provider.requests)


@pytest.mark.backends("sqlite")
def test_a_thread_whose_notes_left_no_trace_goes_on_without_its_old_thinking(ann):
    """The first release sent its note as a last message, and never again."""
    ann.memory.add("I prefer a window seat on a train or a ferry.")
    rng, provider = random.Random(0), Provider("anthropic", allow=["thinking", "text_after_result"])
    old = converse(rng, provider, lambda m: [*Budget(10**6).fit(m), say("user", "A note.")], 3)

    prompter, provider = Prompter(DictCodec()), Provider("anthropic")
    converse(rng, provider, lambda m: prompter.prepare(m, user=ann, session_id="s"), 5, old)
    thinking = [len(request.texts("thinking")) for request in provider.requests]
    assert thinking == list(range(len(thinking)))


@every_strategy
def test_roles_alternate_whatever_is_pinned_cut_or_repaired(strategy):
    for seed in range(40):
        rng, messages = random.Random(seed), []
        for question, answer in zip(*[iter(chat(40))] * 2, strict=True):
            name, roll = question["content"], rng.random()
            steps = [call(name), result(name, "Mild.")] if roll < 0.3 else []
            messages += [question, call(name)] if roll > 0.9 else [question, *steps, answer]
        messages.append(say("user", "And the weather on day 7?"))
        pins = set(map(id, rng.sample(messages, 3)))
        pin = None if strategy == "window" else lambda m, pins=pins: id(m) in pins
        prompt = Budget(rng.choice([500, 900]), strategy=strategy, pin=pin).fit(messages)
        assert len(prompt) < len(messages)
        assert not list(chat_api.check_alternation({"messages": prompt})), seed


@pytest.mark.parametrize(
    "reply",
    [
        say("assistant", [{"type": "redacted_thinking", "data": "x"}, "Yes."]),
        say("assistant", "Yes.", thinking_blocks=[{"type": "thinking", "signature": "x"}]),
        say("assistant", "Yes.", reasoning_details=[{"format": "anthropic-claude-v1"}]),
    ],
)
def test_claudes_reasoning_goes_in_every_form_and_other_models_stays(reply):
    gemini = say("assistant", "No.", reasoning_details=[{"format": "google-gemini-v1"}])
    messages = [say("user", "So?"), reply, say("user", "So?"), gemini, say("user", "So?")]
    prompt = Prompter(DictCodec()).build(messages, user=None, session_id=None).messages
    assert prompt[1] in (say("assistant", "Yes."), say("assistant", ["Yes."]))
    assert prompt[2:] == messages[2:]


@pytest.mark.backends("sqlite", "http")
def test_prepare_leaves_out_the_thinking_after_an_edit_even_with_recall_off(ann):
    rng, provider = random.Random(0), Provider("anthropic")
    prompter = Prompter(DictCodec(), recall_tokens=0)
    messages = converse(rng, provider, lambda m: prompter.prepare(m, user=ann, session_id="s"), 3)
    assert provider.requests[-1].texts("thinking")
    messages[0] = say("user", "Edited.")
    converse(rng, provider, lambda m: prompter.prepare(m, user=ann, session_id="s"), 1, messages)
