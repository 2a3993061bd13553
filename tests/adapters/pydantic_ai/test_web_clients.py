"""Chats from a web client, which sends its own copy of the whole history with each prompt."""

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, Tool, ToolReturn
from pydantic_ai.models.test import TestModel
from pydantic_ai.ui.vercel_ai import VercelAIAdapter
from pydantic_ai.ui.vercel_ai.request_types import SubmitMessage
from pydantic_ai_harness import GuardrailResult, InputGuardrail

from tests.adapters.pydantic_ai.agents import make_agent, outline, transcript, weather
from tests.adapters.pydantic_ai.test_control import (
    PEANUTS,
    VEGAN,
    every_verdict,
    facts,
    health_guard,
)
from turnkeep_pydantic_ai import TurnkeepCapability


class Client:
    """Builds its messages from the stream's chunks, as the browser's SDK does."""

    def __init__(self, agent, **options):
        self.agent, self.options, self.messages = agent, options, []

    async def say(self, text):
        self._add("user").append({"type": "text", "text": text})
        await self.submit()

    async def submit(self):
        request = SubmitMessage.model_validate({"id": "c", "messages": self.messages})
        adapter = VercelAIAdapter(self.agent, request, sdk_version=6, **self.options)
        last = self.messages[-1]
        parts = last["parts"] if last["role"] == "assistant" else self._add("assistant")
        async for chunk in adapter.run_stream():
            assert chunk.type != "error", chunk
            call_id = getattr(chunk, "tool_call_id", "")
            call = next((part for part in parts if part.get("toolCallId") == call_id), None)
            match chunk.type:
                case "text-start":
                    parts.append({"type": "text", "text": ""})
                case "text-delta":
                    parts[-1]["text"] += chunk.delta
                case "tool-input-available" if call is None:
                    fields = {"toolCallId": call_id, "input": chunk.input}
                    parts.append({"type": f"tool-{chunk.tool_name}", **fields})
                case "tool-output-available":
                    call |= {"state": "output-available", "output": chunk.output}

    def _add(self, role):
        self.messages.append({"id": f"m{len(self.messages)}", "role": role, "parts": []})
        return self.messages[-1]["parts"]


def browse() -> ToolReturn:
    return ToolReturn("ok", content="A page that the client is not shown.")


def prompts(user):
    return [text for role, text in transcript(user) if role == "user"]


@pytest.mark.parametrize("server_holds_history", [False, True])
async def test_each_turn_is_stored_once(ann, store, server_holds_history):
    capabilities = [] if server_holds_history else [TurnkeepCapability(ann, recall_tokens=0)]
    agent = make_agent(*capabilities, tools=[weather, browse], system_prompt="Be brief.")
    client = Client(agent, conversation_store=store if server_holds_history else None)
    said = ["yes", "call weather", "yes", "call browse", "yes", "yes"]
    for text in said:
        await client.say(text)

    assert prompts(ann) == said
    assert [role for role, _ in transcript(ann)].count("assistant") == len(said) + 2
    assert (await store.read_record("c")).branches == []


@pytest.mark.backends("sqlite")
async def test_a_prompt_after_structured_output_is_the_users(ann, store):
    class City(BaseModel):
        name: str

    agent = Agent(TestModel(), output_type=City, capabilities=[TurnkeepCapability(ann)])
    client = Client(agent)
    for text in ("one", "two", "three"):
        await client.say(text)

    assert [role for role, _ in transcript(ann)] == ["user", "assistant", "tool"] * 3
    assert (await store.read_record("c")).branches == []


@pytest.mark.backends("sqlite")
async def test_an_approval_adds_only_its_result_and_the_answer(ann, store):
    agent = make_agent(
        TurnkeepCapability(ann, recall_tokens=0),
        tools=[Tool(weather, requires_approval=True)],
        output_type=[str, DeferredToolRequests],
    )
    client = Client(agent)
    await client.say("call weather")
    [call] = client.messages[-1]["parts"]
    call |= {"state": "approval-responded", "approval": {"id": "a", "approved": True}}
    await client.submit()
    await client.say("thanks")

    roles = ["user", "assistant", "tool", "assistant", "user", "assistant"]
    assert [role for role, _ in transcript(ann)] == roles
    assert (await store.read_record("c")).branches == []


@pytest.mark.backends("sqlite")
async def test_regenerating_and_editing_branch_where_the_client_did(ann, store):
    client = Client(make_agent(TurnkeepCapability(ann, recall_tokens=0)))
    await client.say("one")
    await client.say("two")
    del client.messages[-1]
    await client.submit()
    del client.messages[-2:]
    await client.say("two, put better")

    assert prompts(ann) == ["one", "two", "two, put better"]
    texts = [text for _, text in outline((await store.load("c")).messages)]
    assert texts == ["one", "answer 0", "two, put better", "answer 1"]
    assert len((await store.read_record("c")).branches) == 2


@every_verdict
@pytest.mark.parametrize("opening", [[], ["Hello."]])
async def test_what_a_guardrail_stopped_is_not_learnt_from_a_later_history(
    ann, verdict, learnt, opening
):
    client = Client(make_agent(TurnkeepCapability(ann), health_guard(verdict)))
    for text in opening:
        await client.say(text)
    try:
        await client.say(PEANUTS)
    except AssertionError:
        client.messages[-1]["parts"].append({"type": "text", "text": "Something went wrong."})
    for text in (VEGAN, "Thanks."):
        await client.say(text)
    assert facts(ann) == {VEGAN} | learnt
    assert "peanuts" not in ann.brief(PEANUTS).text


async def test_a_prompt_that_met_a_bug_is_learnt_once_it_is_answered(ann):
    errors = [KeyError("A bug.")]

    def flaky(prompt):
        if errors:
            raise errors.pop()
        return GuardrailResult.allow()

    client = Client(make_agent(TurnkeepCapability(ann), InputGuardrail(flaky)))
    with pytest.raises(AssertionError):
        await client.say(VEGAN)
    client.messages.pop()
    await client.submit()
    assert facts(ann) == {VEGAN}
