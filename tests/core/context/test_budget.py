import asyncio
import copy
import cProfile
import random
import re
from itertools import pairwise

import pytest

from tests.core.context.chats import (
    blocks_of,
    call,
    chat,
    faults,
    random_chat,
    result,
    say,
    user_texts,
)
from turnkeep import Budget, ValidationError
from turnkeep.context import DictCodec, Prompter, estimate_tokens

STRATEGIES = ["window", "pinned", "summary", "retrieval"]
SYSTEM = say("system", "Be brief.")
REPORT = "".join(f"Line {n} of the report.\n" for n in range(5000))

every_strategy = pytest.mark.parametrize("strategy", STRATEGIES)


def without_thinking(message):
    if not (thinking := blocks_of(message, "thinking")):
        return message
    return message | {"content": [block for block in message["content"] if block not in thinking]}


@every_strategy
@pytest.mark.parametrize("style", ["openai", "anthropic"])
def test_any_chat_fits_and_is_valid(strategy, style):
    for seed in range(80):
        rng = random.Random(seed)
        messages = random_chat(rng, style)
        before = copy.deepcopy(messages)
        counter = rng.choice([None, None, len, str.split])
        budget = Budget(rng.choice([40, 150, 400, 1500, 6000]), strategy=strategy, counter=counter)
        question = user_texts(messages)[-1:]
        # Room for the system prompt, the question's picture and the mark of a cut.
        spare = budget.tokens - 200
        try:
            prompt = budget.fit(messages)
        except ValidationError:
            assert spare < 0, seed
            continue
        assert messages == before, seed
        assert budget.count(prompt) <= budget.tokens, seed
        assert faults(prompt) == [], seed
        assert SYSTEM not in messages or prompt[0] == SYSTEM, seed
        for text in question:
            if budget.count([say("user", text)]) <= spare:
                assert text in user_texts(prompt), seed
            elif spare > 0:
                assert any(kept.startswith(text[:8]) for kept in user_texts(prompt)), seed
        thinking = [block for m in messages for block in blocks_of(m, "thinking")]
        assert all(b in thinking for m in prompt for b in blocks_of(m, "thinking")), seed
        assert Budget(budget.tokens, strategy=strategy, counter=counter).fit(messages) == prompt


@pytest.mark.parametrize("strategy", STRATEGIES[1:])
def test_any_pinned_message_is_kept_whole_or_the_fit_fails(strategy):
    for seed in range(1000, 1060):
        rng = random.Random(seed)
        messages = random_chat(rng, rng.choice(["openai", "anthropic"]))
        spoken = [m for m in messages if m["role"] != "tool" and not blocks_of(m, "tool_result")]
        pins = rng.sample(spoken, min(2, len(spoken)))
        ids = set(map(id, pins))
        budget = Budget(rng.choice([700, 1500]), strategy=strategy, pin=lambda m, i=ids: id(m) in i)
        try:
            prompt = budget.fit(messages)
        except ValidationError:
            # Only the pins can be too much: all else can be cut to about this.
            assert budget.count(pins) > budget.tokens - 600, seed
            continue
        assert budget.count(prompt) <= budget.tokens, seed
        assert faults(prompt) == [], seed
        assert all(pin in prompt or without_thinking(pin) in prompt for pin in pins), seed


@pytest.mark.parametrize(
    "prompt",
    [
        [say("assistant", "Hello")],
        [say("user", "Hi"), call("a")],
        [say("user", "Hi"), result("a", "42")],
        [say("user", "Hi"), call("a"), say("user", "Well?"), result("a", "42")],
        [say("user", [{"type": "tool_result", "tool_use_id": "a", "content": "42"}])],
    ],
)
def test_a_broken_history_is_repaired_in_the_prompt(prompt):
    assert faults(prompt)
    assert not faults(Budget(500).fit(prompt))


@every_strategy
def test_a_history_that_fits_is_unchanged(strategy):
    messages = [SYSTEM, *chat(3), say("user", "Look"), call("a"), result("a", REPORT[:3000])]
    assert Budget(Budget(1).count(messages), strategy=strategy).fit(messages) == messages
    assert Budget(1, strategy=strategy).fit([]) == []


def test_a_call_and_its_two_results_stay_or_go_together():
    step = [call("a", "b"), result("a", "one " * 20), result("b", "two " * 20)]
    messages = [*chat(2), say("user", "Look"), *step, say("assistant", "Done"), say("user", "So?")]
    kept = {sum(m in Budget(n).fit(messages) for m in step) for n in range(20, 250)}
    assert kept == {0, 3}


def test_window_keeps_the_latest_and_pinned_keeps_the_first_and_the_pins():
    messages = [SYSTEM, *chat(100)]
    flagged, chosen = messages[20], messages[41]
    messages[20] = {**flagged, "pinned": True}
    window = Budget(500, strategy="window").fit(messages)
    assert window == [SYSTEM, *messages[1 - len(window) :]]
    pinned = Budget(500, pin=lambda message: message is chosen).fit(messages)
    gap = say("assistant", "[…]")
    assert pinned == [SYSTEM, messages[1], flagged, chosen, gap, *messages[5 - len(pinned) :]]


def test_one_long_exchange_keeps_its_question_and_its_latest_steps():
    messages = [*chat(3), say("user", "Survey the field.")]
    for n in range(200):
        messages += [call(f"c{n}"), result(f"c{n}", f"Finding {n}")]
    prompt = Budget(500, strategy="window").fit(messages)
    assert prompt == [messages[6], *messages[1 - len(prompt) :]]
    assert len(prompt) > 6


def test_retrieval_brings_back_the_matching_exchange_in_order():
    told = [say("user", "Remember my locker code."), say("assistant", "Noted: it is 7731.")]
    messages = [*chat(30), *told, *chat(60, 30), say("user", "What was my locker code?")]
    prompt = Budget(500, strategy="retrieval").fit(messages)
    assert prompt[:2] == told
    assert prompt[-3:] == messages[-3:]
    assert told[1] not in Budget(500).fit(messages)


@pytest.mark.parametrize("strategy", ["window", "pinned", "summary"])
def test_the_cut_moves_rarely_and_a_restart_finds_it_again(strategy):
    messages, budget = [SYSTEM, *chat(120)], Budget(1000, strategy=strategy)
    prompts = [budget.fit(messages[:end]) for end in range(2, len(messages), 2)]
    moves = sum(b[: len(a)] != a for a, b in pairwise(prompts))
    assert 0 < moves < len(prompts) / 7
    assert Budget(1000, strategy=strategy).fit(messages[:-1]) == prompts[-1]


@every_strategy
def test_the_work_grows_with_the_history_and_no_faster(strategy):
    def calls(turns):
        profile = cProfile.Profile()
        budget = Budget(1000, strategy=strategy, counter=estimate_tokens)  # No count is known.
        profile.runcall(budget.fit, chat(turns))
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(1000) < 13 * calls(100)


@pytest.mark.parametrize("has_clock", [False, True])
def test_the_summary_is_extended_and_not_redone(has_clock):
    seen = []

    def summariser(summary, turns):
        seen.extend(turn["content"] for turn in turns)
        return f"{summary}+"

    messages, budget = chat(100), Budget(600, strategy="summary", summariser=summariser)
    for end in range(1, len(messages), 2):
        system = [say("system", f"It is minute {end:03}.")] if has_clock else []
        prompt = budget.fit(system + messages[:end])[len(system) :]
    assert seen == [m["content"] for m in messages[: len(seen)]]
    assert "++++" in prompt[1]["content"]
    assert prompt[2:] == messages[len(messages) - len(prompt) + 1 : -1]
    assert len(seen) + len(prompt) >= len(messages)


def test_the_summary_of_an_edited_history_is_not_used():
    budget = Budget(900, strategy="summary")
    told = say("user", "My daughter Zelda has a severe peanut allergy and carries adrenaline.")
    messages = [*chat(2), told, *chat(80, 2)]
    assert "peanut" in budget.fit(messages)[1]["content"]
    messages[4] = say("user", told["content"].replace("peanut", "sesame"))
    assert "sesame" in budget.fit(messages)[1]["content"]


@pytest.mark.parametrize("position", range(2, 30, 4))
def test_a_small_summary_keeps_what_was_said_once_over_what_was_repeated(position):
    towns = ["Lisbon", "Porto", "Faro"]
    questions = [f"What about the {t} in {town}?" for t in ("trains", "hotels") for town in towns]
    said = [questions[n % len(questions)] for n in range(120)]
    said[position] = "My daughter Zelda has a severe peanut allergy."
    messages = [m for text in said for m in (say("user", text), say("assistant", "All good."))]
    assert "peanut" in Budget(400, strategy="summary").fit(messages)[1]["content"]


def test_a_long_winded_summariser_cannot_break_the_budget():
    budget = Budget(600, strategy="summary", summariser=lambda summary, turns: REPORT)
    assert budget.count(budget.fit(chat(100))) <= 600


@pytest.mark.parametrize(
    "message",
    [
        call("a", arguments=REPORT[:2000]),
        say("assistant", [{"type": "tool_use", "id": "a", "name": "f", "input": {"q": REPORT}}]),
        say("assistant", [{"type": "thinking", "thinking": REPORT[:2000], "signature": "s"}]),
        say("assistant", [{"type": "redacted_thinking", "data": REPORT[:2000]}]),
        say("assistant", "", reasoning_content=REPORT[:2000]),
        say("assistant", None, function_call={"name": "f", "arguments": REPORT[:2000]}),
        say("user", [{"type": "image_url", "image_url": {"url": "photo.png"}}]),
        say("user", [{"type": "image", "source": {"type": "base64", "data": "AAAA"}}]),
        say("user", [{"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}]),
        say("user", [{"type": "document", "source": {"type": "text", "data": REPORT[:2000]}}]),
        say("user", [{"type": "tool_result", "tool_use_id": "a", "content": [{"type": "image"}]}]),
        say("user", [{"type": "not_invented_yet", "stuff": REPORT[:2000]}]),
        {"type": "function_call", "call_id": "a", "name": "f", "arguments": REPORT[:2000]},
    ],
)
def test_every_kind_of_block_counts(message):
    assert Budget(1).count([message]) > 500


def test_responses_items_keep_reasoning_with_its_call():
    items = [say("user", "Go")]
    for n in range(40):
        items += [
            {"type": "reasoning", "id": f"r{n}", "summary": []},
            {"type": "function_call", "call_id": f"c{n}", "name": "f", "arguments": "{}"},
            {"type": "function_call_output", "call_id": f"c{n}", "output": "Done"},
        ]
    for tokens in range(200, 300, 7):
        prompt = Budget(tokens).fit(items[:-1])
        assert prompt[1]["type"] == "reasoning"
        assert (prompt[-1]["type"], prompt[-1]["call_id"]) == ("function_call_output", "c39")


def test_a_large_result_is_an_excerpt_and_the_tool_reads_the_rest():
    messages, budget = [say("user", "Read it")], Budget(4000)
    read = budget.reader(messages)
    messages += [call("a"), result("a", REPORT[:20_000])]
    excerpt = budget.fit(messages)[-1]["content"]
    mark = re.search(r'\[… \d+ characters cut: read_tool_result\(id="(\w+)", start=(\d+)', excerpt)
    assert len(excerpt) < 1000
    text, start = excerpt[: mark.start()], mark[2]
    while start:
        page = read(mark[1], int(start))
        paged = [*messages, call("b", name="read_tool_result"), result("b", page)]
        assert budget.fit(paged)[-1]["content"] == page
        words, _, start = re.sub(r" of \d+\]$", "", page).partition("\n[continues: start=")
        text += words
    assert text == REPORT[:20_000]
    assert read(mark[1], search="Line 700 ").startswith("Line 700 ")
    assert "No result" in read("unknown")
    assert "start must be" in read(mark[1], -1)


def test_an_error_result_stays_whole():
    error = result("b", "Traceback (most recent call last):\n" + REPORT[:4000])
    messages = [say("user", "Go"), call("a", "b"), result("a", REPORT), error]
    assert Budget(4000).fit(messages)[-1] == error


@every_strategy
def test_a_message_larger_than_the_budget_gets_a_marked_cut(strategy):
    budget = Budget(300, strategy=strategy)
    prompt = budget.fit([SYSTEM, *chat(3), say("user", f"Check this: {REPORT} Is it right?")])
    assert re.fullmatch(r"(?s)Check this.*characters cut\].*Is it right\?", prompt[-1]["content"])
    assert budget.count(prompt) <= 300


def test_a_huge_first_message_does_not_crowd_out_the_rest():
    messages = [say("user", REPORT), say("assistant", "Read."), *chat(4)]
    prompt = Budget(1000).fit(messages)
    assert prompt[0]["content"].startswith("Line 0")
    assert prompt[1:] == messages[1:]


def test_what_cannot_fit_is_a_clear_error_without_its_text():
    for messages, system in [
        ([say("system", REPORT), *chat(1)], ""),
        ([say("user", REPORT, pinned=True), *chat(1)], ""),
        (chat(1), REPORT),
    ]:
        with pytest.raises(ValidationError, match="budget is too small") as error:
            Budget(300).fit(messages, system=system)
        assert "report" not in str(error.value)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: Budget(0),
        lambda: Budget(1.5),
        lambda: Budget(9, strategy="newest"),
        lambda: Budget(9, counter="gpt-4"),
        lambda: Budget(9, summariser=print),
        lambda: Budget(9, counter=lambda text: -1).count(chat(1)),
        lambda: Budget(9, counter=lambda text: {"input_ids": text.split()}).count(chat(1)),
        lambda: Budget(9, strategy="summary", summariser=asyncio.sleep),
        lambda: Budget(99).fit(chat(1), session="trip-1"),
        lambda: Budget(99).fit(chat(1), codec=DictCodec),
        lambda: Prompter(DictCodec),
        lambda: Prompter(DictCodec()).prepare(chat(1), user="ann", session_id="trip-1"),
        lambda: Budget(99).fit("hello"),
        lambda: Budget(99).fit(["hello"]),
        lambda: Budget(99).fit([{"content": "hello"}]),
        lambda: Budget(99).fit([{"role": "user", "parts": ["hello"]}]),
        lambda: Budget(99).fit([say("narrator", "hello")]),
        lambda: Budget(99).fit([say("user", 5)]),
        lambda: Budget(99).fit([say("assistant", None, tool_calls=["f"])]),
        lambda: Budget(300, strategy="summary", summariser=lambda *_: None).fit(chat(50)),
    ],
)
def test_bad_input_is_refused(attempt):
    with pytest.raises(ValidationError):
        attempt()


def test_parallel_responses_calls_stay_with_their_reasoning_and_in_order():
    items = [say("user", "Go")]
    for n in range(20):
        ids = f"a{n}", f"b{n}"
        items += [
            {"type": "reasoning", "id": f"r{n}", "summary": []},
            say("assistant", "Looking."),
            *({"type": "function_call", "call_id": id, "name": "f", "arguments": ""} for id in ids),
            *({"type": "function_call_output", "call_id": id, "output": "Done"} for id in ids),
        ]
    assert Budget(10_000).fit(items) == items
    for tokens in range(200, 400, 7):
        prompt = Budget(tokens).fit(items)
        assert prompt[1]["type"] == "reasoning"
        assert prompt[1:] == items[1 - len(prompt) :]
