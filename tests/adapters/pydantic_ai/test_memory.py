"""What is extracted, what is recalled, and how prompts are cut to a budget."""

from dataclasses import replace
from itertools import pairwise

import pytest
from pydantic import BaseModel
from pydantic_ai import DeferredToolRequests, Tool, ToolReturn
from pydantic_ai import messages as m
from pydantic_ai.capabilities import AbstractCapability, CompactionResult
from pydantic_ai.conversation_store import InMemoryConversationStore

from tests.adapters.pydantic_ai.agents import (
    answer,
    ask,
    make_agent,
    outline,
    run_by_hand,
    save_new,
    tool_round,
    transcript,
)
from tests.adapters.pydantic_ai.samples import IMAGE, every_kind_of_part
from turnkeep import ValidationError
from turnkeep.context import Budget
from turnkeep_pydantic_ai import MessageCodec, TurnkeepCapability, TurnkeepConversationStore

CODEC = MessageCodec()


@pytest.fixture
def listener(place):
    """A user, and a function that returns each text that has gone to extraction."""
    heard = []

    def extractor(text):
        heard.append(text)
        return []

    with place.connect(extractor=extractor, embedder=None) as keep:
        yield keep.user("ann"), lambda: keep.wait() and sorted(heard)


def browse() -> ToolReturn:
    return ToolReturn("ok", content="I am a web page, and I love spam.")


@pytest.mark.backends("sqlite")
async def test_only_the_users_own_words_are_extracted(listener):
    user, heard = listener
    agent = make_agent(tools=[browse], system_prompt="I am a bot.", instructions="I am kind.")
    await run_by_hand(agent, TurnkeepConversationStore(user), "call browse")

    assert heard() == ["call browse"]
    assert ("tool", "I am a web page, and I love spam.") in transcript(user)


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("prompt", [None, "I am in a hurry."])
async def test_an_approved_tools_content_is_not_taken_for_the_prompt(listener, prompt):
    user, heard = listener
    agent = make_agent(
        TurnkeepCapability(user),
        tools=[Tool(browse, requires_approval=True)],
        output_type=[str, DeferredToolRequests],
    )
    paused = await agent.run("call browse", conversation_id="c")
    results = paused.output.build_results(approve_all=True)
    await agent.run(prompt, conversation_id="c", deferred_tool_results=results)

    assert heard() == sorted(filter(None, ["call browse", prompt]))


@pytest.mark.backends("sqlite")
async def test_an_edit_is_extracted_and_forks_and_replays_are_not(listener):
    user, heard = listener
    store = TurnkeepConversationStore(user)
    conversation = await save_new(store, ask("I am one."), answer("a"), ask("I am two."))
    await store.fork("c")
    assert heard() == ["I am one.", "I am two."]
    first = conversation.messages[0]
    conversation.messages[0] = replace(first, parts=[replace(first.parts[0], content="Edited.")])
    conversation.messages.append(ask("I am three."))
    assert len(await store.save(conversation)) == 4

    assert heard() == ["Edited.", "I am one.", "I am three.", "I am two."]


async def test_a_recalled_fact_is_never_stored_and_does_not_outlive_forget(keep, ann):
    agent = make_agent(TurnkeepCapability(ann), instructions="Be brief.")
    await agent.run("I prefer window seats.", conversation_id="earlier")
    keep.wait()
    result = await agent.run("Which seat should you book?", conversation_id="c")

    assert "window" in outline(agent.model.prompts[-1])[-1][1]
    assert b"window" not in result.all_messages_json()
    assert "window" not in str([(t.content, t.payload) for t in ann.history.list("c")])

    [fact] = ann.memory.list()
    ann.memory.forget(fact.id)
    await agent.run("Which seat should you book?", conversation_id="c")
    assert "window" not in str(agent.model.prompts[-1])


async def test_facts_are_recalled_once_for_a_turn_and_shown_at_each_step(keep, ann):
    ann.memory.add("Ann always wants to call the weather service in Celsius.")

    async def retrievals(conversation_id, **options):
        agent, before = make_agent(TurnkeepCapability(ann, **options)), keep.usage.retrievals
        await agent.run("call weather", conversation_id=conversation_id)
        return agent.model.prompts, keep.usage.retrievals - before

    _, without = await retrievals("a", recall_tokens=0)
    prompts, with_recall = await retrievals("b")
    assert with_recall == without + 1
    assert ["Celsius" in str(prompt) for prompt in prompts] == [True, True]


class QuoteEverything(AbstractCapability):
    """On the prompt "compact my seats", replaces the history with a summary that quotes it all."""

    async def before_run(self, ctx):
        if ctx.prompt == "compact my seats":
            ctx.request_compaction()

    async def compact_history(self, ctx, request):
        part = m.CompactionPart(" / ".join(text for _, text in outline(request.messages)))
        return CompactionResult(
            messages=[m.ModelRequest([part]), request.messages[-1]], part=part, handler="quote"
        )


@pytest.mark.backends("sqlite")
async def test_a_compaction_is_stored_as_by_hand_and_holds_no_recalled_fact(ann):
    ann.memory.add("Ann prefers window seats.")
    agent, reference = (
        make_agent(TurnkeepCapability(ann), QuoteEverything()),
        InMemoryConversationStore(),
    )
    for prompt in "one", "two", "compact my seats", "three":
        await agent.run(prompt, conversation_id="c")
        await run_by_hand(make_agent(QuoteEverything()), reference, prompt)

    assert "window" in str(agent.model.prompts[2])
    stored = await TurnkeepConversationStore(ann).load("c")
    assert outline(stored.messages) == outline((await reference.load("c")).messages)
    assert ("summary", "one / answer 0 / two / answer 1 / compact my seats") in transcript(ann)


def report() -> str:
    return "".join(f"Row {i} holds the value {i * i}.\n" for i in range(600))


def assert_calls_are_answered(prompt):
    assert isinstance(prompt[0], m.ModelRequest)
    for before, message in pairwise([answer(""), *prompt]):
        calls = {p.tool_call_id for p in before.parts if isinstance(p, m.ToolCallPart)}
        assert calls == {p.tool_call_id for p in message.parts if isinstance(p, m.ToolReturnPart)}


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("strategy", ["window", "pinned", "summary", "retrieval"])
async def test_one_budget_covers_instructions_facts_and_history(ann, strategy):
    ann.memory.add("Ann wants every report in euros.")
    budget, instructions = Budget(900, strategy=strategy), "Answer with care. " * 20
    agent = make_agent(
        TurnkeepCapability(ann, budget=budget),
        tools=[report],
        system_prompt="Be brief.",
        instructions=instructions,
    )
    for i in range(12):
        await agent.run("call report" if i % 2 else f"Question {i}. " * 30, conversation_id="c")

    for prompt in agent.model.prompts:
        assert budget.count([ask(instructions), *prompt], codec=CODEC) <= 900
        assert outline(prompt)[0] == ("system-prompt", "Be brief.")
        assert_calls_are_answered(prompt)
    assert "euros" in agent.model.last_prompt
    assert transcript(ann).count(("tool", report())) == 6
    assert len(transcript(ann)) == 37


async def test_the_agent_reads_the_rest_of_a_cut_result(ann):
    agent = make_agent(TurnkeepCapability(ann, budget=Budget(1500)), tools=[report])
    await agent.run("call report", conversation_id="c")
    assert "Row 300 " not in agent.model.last_prompt

    pointer = agent.model.last_prompt.split('read_tool_result(id="')[1].split('"')[0]
    call = f'call read_tool_result {{"id": "{pointer}", "search": "Row 300 "}}'
    await agent.run(call, conversation_id="c")
    assert "Row 300 holds the value 90000." in agent.model.last_prompt


class Trip(BaseModel):
    city: str = ""


async def test_the_agent_keeps_a_scratchpad_that_goes_with_the_conversation(ann):
    agent = make_agent(TurnkeepCapability(ann, scratchpad=Trip, recall_tokens=0))
    await agent.run('call update_scratchpad {"city": "Porto"}', conversation_id="c")
    assert ann.session("c").scratchpad(Trip).get().city == "Porto"

    await agent.run("Where to?", conversation_id="c")
    assert "Porto" in outline(agent.model.prompts[-1])[-1][1]
    await TurnkeepConversationStore(ann).delete("c")
    assert ann.session("c").scratchpad(Trip).get().city == ""


@pytest.mark.backends("sqlite")
async def test_a_budget_keeps_the_instructions_that_are_in_force(ann):
    agent = make_agent(TurnkeepCapability(ann, budget=Budget(500), recall_tokens=0))

    @agent.instructions(name="mood", on_change="append")
    def mood(ctx) -> str:
        return f"The mood is number {ctx.deps}."

    for i in range(40):
        await agent.run(f"Question {i}. " * 10, conversation_id="c", deps=min(i, 25))
    assert "The mood is number 25." in agent.model.last_prompt
    assert "Question 25." not in agent.model.last_prompt


def test_every_kind_of_part_counts():
    budget = Budget(1000)
    for message in every_kind_of_part():
        for part in message.parts:
            assert budget.count([replace(message, parts=[part])], codec=CODEC) > 0
    call = m.ModelResponse([m.ToolCallPart("write", {"text": "word " * 500})])
    assert budget.count([call], codec=CODEC) > 500
    assert budget.count([ask([IMAGE])], codec=CODEC) > 500


def test_a_prompt_larger_than_the_budget_is_cut_and_keeps_its_files():
    budget = Budget(2000)
    [fitted] = budget.fit([ask(["word " * 5000, IMAGE])], codec=CODEC)

    text, image = fitted.parts[0].content
    assert "characters cut" in text
    assert image == IMAGE
    assert budget.count([fitted], codec=CODEC) <= 2000


def test_a_pinned_message_stays_and_an_open_call_gets_a_result():
    pinned = replace(ask("Remember the code 4711."), metadata={"pinned": True})
    filler = [message for i in range(50) for message in (ask(f"q {i} " * 10), answer("a"))]
    open_call = m.ModelResponse([m.ToolCallPart("lookup", {}, "1")])
    history = [*filler[:20], pinned, *filler[20:], ask("Look"), open_call, ask("Well?")]

    fitted = Budget(400).fit(history, codec=CODEC)
    assert pinned in fitted
    assert len(fitted) < 30
    assert_calls_are_answered(fitted)


@pytest.mark.filterwarnings("ignore:`RetryPromptPart` is deprecated")
@pytest.mark.parametrize("length", [5, 5000])
def test_a_retry_in_the_older_form_counts_and_answers_its_call(length):
    retry = m.RetryPromptPart("wrong " * length, tool_name="lookup", tool_call_id="1")
    history = [ask("Look"), tool_round("")[0], m.ModelRequest([retry])]
    budget = Budget(300)

    *_, last = fitted = budget.fit(history, codec=CODEC)
    assert len(fitted) == 3
    assert (last.parts[0].tool_call_id, last.parts[0].content[:6]) == ("1", "wrong ")
    assert budget.count(fitted, codec=CODEC) <= 300
    for part in retry, replace(retry, tool_name=None):
        assert budget.count([m.ModelRequest([part])], codec=CODEC) > length


def test_a_result_that_reads_as_an_error_stays_whole():
    error = tool_round("Error: " + report()[:3000], "2")
    history = [ask("Look"), *tool_round(report()), *error]
    assert Budget(3000).fit(history, codec=CODEC)[-2:] == error


def test_another_frameworks_message_is_refused():
    with pytest.raises(ValidationError, match="not a ModelMessage"):
        Budget(100).fit([{"role": "user", "content": "Hi"}], codec=CODEC)


@pytest.mark.parametrize("outcome", ["success", "failed", "retried", "denied"])
@pytest.mark.parametrize(
    "content",
    [report(), {"rows": report().split(".")}, [report(), IMAGE]],
    ids=["text", "json", "file"],
)
def test_a_cut_result_of_any_outcome_is_within_the_budget(outcome, content):
    result = m.ModelRequest([m.ToolReturnPart("lookup", content, "1", outcome=outcome)])
    budget = Budget(2000, result_tokens=10**6)

    fitted = budget.fit([ask("Look"), tool_round("")[0], result], codec=CODEC)
    assert 1900 < budget.count(fitted, codec=CODEC) <= 2000
    assert fitted[-1].parts[0].outcome == outcome
