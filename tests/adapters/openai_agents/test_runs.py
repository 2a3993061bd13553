"""Real runs: handoffs, sub-agents, guardrails, approvals, and what they cost over HTTP."""

import asyncio
import subprocess
import sys
import time
from contextlib import suppress

import pytest
from agents import (
    GuardrailFunctionOutput,
    InputGuardrail,
    InputGuardrailTripwireTriggered,
    RunConfig,
    RunHooks,
    Runner,
    RunState,
    function_tool,
    trace,
)

from tests.support.control import LEEDS, PEANUTS, PORTO, VEGAN, facts
from tests.support.openai_agents import call, on_both_versions, recalling, run, scripted, transcript
from turnkeep import ValidationError
from turnkeep_openai_agents import TurnkeepSession

pytestmark = pytest.mark.backends("sqlite")
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@function_tool
def look_up() -> str:
    return "Sunny."


@function_tool(needs_approval=True)
def pay(amount: int) -> str:
    return f"Paid {amount}."


def no_peanuts(*, parallel=True):
    async def check(context, agent, input):
        # Long enough for the model to answer first.
        await asyncio.sleep(0.05)
        last = input if isinstance(input, str) else input[-1]
        return GuardrailFunctionOutput(None, tripwire_triggered="peanuts" in str(last))

    return InputGuardrail(check, run_in_parallel=parallel)


@pytest.mark.openai3
@streamed_or_not
async def test_a_handoff_is_stored_whole_and_its_note_is_repeated(ann, session, stream):
    ann.memory.add("I prefer window seats.")
    booker = scripted(call("look_up"), "Booked.", name="booker", tools=[look_up])
    triage = scripted(call("transfer_to_booker"), handoffs=[booker])
    question = f"{VEGAN} Which seats?"
    result = await run(triage, question, session, stream=stream, run_config=recalling(session))
    assert await session.get_items() == result.to_input_list()
    assert VEGAN in facts(ann)

    await run(booker, "Thanks.", session, run_config=recalling(session))
    prompts = triage.model.prompts + booker.model.prompts
    assert all(prompt.startswith(prompts[0]) for prompt in prompts) and "window" in prompts[0]


@on_both_versions
@streamed_or_not
async def test_what_a_tool_says_to_a_sub_agent_is_not_the_users(ann, session, stream, sdk):
    async def ignore(event):
        pass

    @function_tool
    async def by_hand() -> str:
        config = RunConfig(tracing_disabled=True)
        await run(scripted(), PORTO, TurnkeepSession(ann, "own"), stream=stream, run_config=config)
        return "Done."

    helper = scripted().as_tool("ask", "", session=session, on_stream=ignore if stream else None)
    agent = scripted(call("ask", input=LEEDS), call("by_hand"), tools=[helper, by_hand])
    await run(agent, VEGAN, session, stream=stream, run_config=recalling(session))

    assert ("prompt", LEEDS) in transcript(ann)
    assert transcript(ann, "own") == [("prompt", PORTO), ("assistant", "Noted.")]
    assert facts(ann) == [VEGAN]


@pytest.mark.openai3
@streamed_or_not
@pytest.mark.parametrize("parallel", [False, True], ids=["first", "parallel"])
@pytest.mark.backends("sqlite", "packed")
async def test_input_that_a_guardrail_refuses_is_never_learnt(ann, session, stream, parallel):
    agent = scripted(input_guardrails=[no_peanuts(parallel=parallel)])
    with trace("Both runs are in one trace"):
        with pytest.raises(InputGuardrailTripwireTriggered):
            await run(agent, PEANUTS, session, stream=stream)
        await run(agent, VEGAN, session, stream=stream)
    assert transcript(ann) == [("user", PEANUTS), ("user", VEGAN), ("assistant", "Noted.")]
    assert facts(ann) == [VEGAN]
    assert "peanuts" not in ann.brief("Am I allergic to peanuts?").text


@on_both_versions
async def test_one_runs_reply_does_not_let_anothers_input_through(place, sdk):
    class Extractor:
        def extract(self, utterances):
            seen.extend(utterance.text for utterance in utterances)
            return []

    seen, agent = [], scripted(input_guardrails=[no_peanuts()])
    ann = place.connect(embedder=None, extractor=Extractor()).user("ann")
    session = TurnkeepSession(ann, "chat")
    runs = run(agent, VEGAN, session), run(agent, PEANUTS, session)
    await asyncio.gather(*runs, return_exceptions=True)
    ann.keep.wait()
    assert seen == [VEGAN]


@pytest.mark.openai3
async def test_input_that_is_refused_after_a_handoff_is_not_learnt(ann, session):
    def check(context, agent, input):
        return GuardrailFunctionOutput(None, tripwire_triggered=True)

    strict = scripted(name="strict", input_guardrails=[InputGuardrail(check)])
    triage = scripted(call("transfer_to_strict"), handoffs=[strict])
    with pytest.raises(InputGuardrailTripwireTriggered):
        await run(triage, PEANUTS, session, run_config=RunConfig(run_handoff_input_guardrails=True))
    assert facts(ann) == []


async def refuse(session, **options):
    with pytest.raises(InputGuardrailTripwireTriggered):
        await run(scripted(input_guardrails=[no_peanuts()]), PEANUTS, session, **options)


@on_both_versions
@streamed_or_not
@pytest.mark.parametrize("steps", [0, 1], ids=["at once", "after a handoff"])
@pytest.mark.backends("sqlite", "http", "packed")
async def test_a_message_whose_run_failed_is_learnt_when_a_retry_answers_it(
    place, ann, session, stream, steps, sdk
):
    await refuse(session, stream=stream)
    failing = scripted(ConnectionError(), name="failing")
    agent = scripted(call("transfer_to_failing"), handoffs=[failing]) if steps else failing
    with pytest.raises(ConnectionError):
        await run(agent, VEGAN, session, stream=stream)
    await session.aclose()
    assert facts(ann) == []

    # The MemorySync service cannot restore a turn, so only the process that sent it can.
    elsewhere = ann if place.kind == "packed" else place.connect(embedder=None).user("ann")
    await run(scripted(), [], TurnkeepSession(elsewhere, "chat"), stream=stream)
    assert facts(elsewhere) == [VEGAN]


@on_both_versions
@streamed_or_not
async def test_a_reply_to_a_refused_message_does_not_let_it_through(ann, session, stream, sdk):
    await refuse(session, stream=stream)
    await run(scripted("I cannot help with that."), [], session, stream=stream)
    assert facts(ann) == []


@on_both_versions
@streamed_or_not
async def test_a_message_that_no_guardrail_has_passed_is_not_learnt_later(
    ann, session, stream, sdk
):
    agent = scripted(ConnectionError(), input_guardrails=[no_peanuts()])
    with pytest.raises((ConnectionError, InputGuardrailTripwireTriggered)):
        await run(agent, PEANUTS, session, stream=stream)
    with pytest.raises(InputGuardrailTripwireTriggered):
        await run(agent, [], session, stream=stream)
    await session.add_items([{"role": "assistant", "content": "Sorry."}])
    await run(agent, VEGAN, session, stream=stream)
    assert facts(ann) == [VEGAN]


@on_both_versions
@pytest.mark.parametrize(
    "how", ["at once", "after a read", "by another", "twice", "popped", "popped too", "as input"]
)
@pytest.mark.backends("sqlite", "packed")
async def test_a_refused_message_that_is_put_back_stays_unlearnt(ann, session, how, sdk):
    await run(scripted(), "Hello.", session)
    await run(scripted(), VEGAN, session)
    await refuse(session)
    items = (await session.get_items())[2:]
    if "popped" in how:
        await session.pop_item()
    if how == "popped":
        items = items[-1:]
    else:
        await session.clear_session()
    if how == "after a read":
        await session.get_items()
    elif how == "twice":
        await session.add_items(items[:-1])
        await session.clear_session()

    if how == "as input":
        await session.get_items()
        await run(scripted(), [*items, {"role": "user", "content": "Thanks."}], session)
    else:
        await (TurnkeepSession(ann, "chat") if how == "by another" else session).add_items(items)
    assert {"role": "user", "content": PEANUTS} in await session.get_items()
    assert facts(ann) == [VEGAN]
    assert "peanuts" not in ann.brief("Am I allergic to peanuts?").text

    await run(scripted(), PEANUTS, session)
    assert PEANUTS in facts(ann)


async def resume(user):
    agent, session = scripted("Done.", tools=[pay]), TurnkeepSession(user, "chat")
    state = await RunState.from_string(agent, user.state.get(["paused"], "chat").value["state"])
    state.approve(state.get_interruptions()[0])
    await run(agent, state, session, run_config=recalling(session))
    return agent.model.prompts[0]


@pytest.mark.openai3
@pytest.mark.backends("http")
async def test_an_approval_resumes_in_another_process_with_the_same_note(place, ann, session):
    ann.memory.add("I pay by debit card.")
    agent = scripted(call("pay", amount=40), tools=[pay])
    result = await run(agent, "How do I pay?", session, run_config=recalling(session))
    ann.state.put(["paused"], "chat", {"state": result.to_state().to_string()}, index=False)
    [waiting] = ann.history.session("chat").waiting_on
    assert waiting == {"call_id": result.interruptions[0].call_id, "name": "pay"}

    code = (
        "import asyncio, examples, runpy, turnkeep\n"
        f"resume = runpy.run_path({__file__!r})['resume']\n"
        "with turnkeep.connect(embedder=None) as keep: print(asyncio.run(resume(keep.user('ann'))))"
    )
    prompt = subprocess.check_output([sys.executable, "-c", code], env=place.env, text=True)
    assert prompt.startswith(agent.model.prompts[0]) and "debit" in prompt
    rest = [("assistant", 'pay({"amount": 40})'), ("tool", "Paid 40."), ("assistant", "Done.")]
    assert transcript(ann) == [("user", "How do I pay?"), *rest]
    assert not ann.history.session("chat").waiting
    _, asked, paid, _ = ann.history.list("chat", current=True)
    assert [(made.name, made.arguments) for made in asked.tool_calls] == [("pay", {"amount": 40})]
    assert [(given.name, given.output) for given in paid.tool_results] == [("pay", "Paid 40.")]


@pytest.mark.openai3
@pytest.mark.parametrize("then", ["writes", "pops", "clears"])
async def test_a_session_stops_waiting_when_its_call_is_passed_over(ann, session, then):
    agent = scripted(call("pay", amount=40), tools=[pay])
    await run(agent, "Pay.", session)
    assert ann.history.session("chat").waiting
    if then == "writes":
        await run(agent, "Never mind.", session)
    else:
        await (session.pop_item() if then == "pops" else session.clear_session())
    assert not ann.history.session("chat").waiting


@on_both_versions
@streamed_or_not
@pytest.mark.backends("http", "packed")
async def test_over_http_an_exchange_with_tool_calls_is_one_append(keep, ann, session, stream, sdk):
    ann.memory.add("I prefer window seats.")
    await run(scripted(), "Which seats?", session, run_config=recalling(session))
    agent, before = scripted(call("look_up"), call("look_up"), tools=[look_up]), keep.usage
    await run(agent, VEGAN, session, stream=stream, run_config=recalling(session))

    assert keep.usage.adds - before.adds == 1
    assert keep.usage.retrievals - before.retrievals <= 4
    assert "window" in agent.model.prompts[-1] and VEGAN in facts(ann)


@pytest.mark.openai3
@pytest.mark.backends("http")
@pytest.mark.parametrize(
    ("reply", "stored"),
    [(ConnectionError(), ["user"]), (call("look_up"), ["user", "assistant", "tool"])],
    ids=["fails", "stops at a tool"],
)
def test_over_http_a_run_with_no_answer_is_sent_when_it_ends(place, session, reply, stored):
    agent = scripted(reply, tools=[look_up], tool_use_behavior="stop_on_first_tool")
    with suppress(ConnectionError):
        asyncio.run(Runner.run(agent, "Hello.", session=session))
    elsewhere, deadline = place.connect(embedder=None).user("ann"), time.monotonic() + 15
    while not transcript(elsewhere) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert [role for role, _ in transcript(elsewhere)] == stored


@on_both_versions
@streamed_or_not
async def test_a_filter_for_another_users_session_is_refused(keep, ann, session, stream, sdk):
    ann.memory.add("I prefer window seats.")
    agent, bobs = scripted(), TurnkeepSession(keep.user("bob"), "chat")
    with trace("One trace may hold both users' runs"):
        with pytest.raises(ValidationError, match="another user's session"):
            await run(agent, "Which seats?", bobs, stream=stream, run_config=recalling(session))
        assert agent.model.prompts == []
        await run(agent, "Which seats?", session, stream=stream, run_config=recalling(session))


@pytest.mark.openai3
async def test_a_filter_on_an_equal_session_repeats_its_notes(ann, session):
    ann.memory.add("I prefer window seats.")
    agent = scripted()
    for text in "Which seats?", "Thanks.":
        await run(agent, text, session, run_config=recalling(TurnkeepSession(ann, "chat")))
    first, second = agent.model.prompts
    assert "window" in first and second.startswith(first)


@on_both_versions
async def test_what_a_hook_says_to_another_agent_is_not_the_users(ann, session, sdk):
    class Hooks(RunHooks):
        async def on_agent_end(self, context, agent, output):
            await run(scripted(), PORTO, TurnkeepSession(ann, "side"))

    await run(scripted(), VEGAN, session, hooks=Hooks())
    assert (facts(ann), transcript(ann, "side")[0]) == ([VEGAN], ("prompt", PORTO))


@pytest.mark.openai3
async def test_an_exchange_that_is_added_within_a_trace_is_learnt(ann, session):
    exchange = [{"role": "user", "content": LEEDS}, {"role": "assistant", "content": "Noted."}]
    with trace("Import"):
        await session.add_items(exchange)
    assert facts(ann) == [LEEDS]


@pytest.mark.openai3
async def test_a_rewrite_that_reads_the_cleared_session_stores_and_learns_nothing_new(ann, session):
    with pytest.raises(InputGuardrailTripwireTriggered):
        await run(scripted(input_guardrails=[no_peanuts()]), PEANUTS, session)
    await run(scripted(), VEGAN, session)
    items, before = await session.get_items(), transcript(ann)
    await session.clear_session()
    assert await session.get_items() == []
    await session.add_items(items)
    assert (transcript(ann), facts(ann)) == (before, [VEGAN])

    await session.clear_session()
    await run(scripted(), VEGAN, session)
    assert transcript(ann) == before + before[1:]
