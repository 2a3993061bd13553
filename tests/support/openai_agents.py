"""Scripted agents for the tests of the OpenAI Agents adapter."""

import pytest
from agents import Agent, RunConfig, Runner

from examples.travel import ToolCall
from examples.travel_openai_agents import ScriptedModel
from turnkeep_openai_agents import TurnkeepInputFilter

on_both_versions = pytest.mark.parametrize(
    "sdk", ["oldest", pytest.param("newest", marks=pytest.mark.openai3)]
)


def call(name, **arguments):
    return ToolCall(name, arguments)


def scripted(*replies, name="agent", **options):
    """Return an agent that gives these replies, or raises them, and then says "Noted."."""
    replies = iter(replies)

    def script(prompt):
        model.prompts.append("\n".join(text for _, text in prompt))
        if isinstance(reply := next(replies, "Noted."), Exception):
            raise reply
        return reply

    model = ScriptedModel(script)
    model.prompts = []
    return Agent(name, model=model, **options)


def recalling(session, **options):
    return RunConfig(call_model_input_filter=TurnkeepInputFilter(session, **options))


async def run(agent, input, session, *, stream=False, **options):
    if not stream:
        return await Runner.run(agent, input, session=session, **options)
    result = Runner.run_streamed(agent, input, session=session, **options)
    async for _ in result.stream_events():
        pass
    return result


def transcript(user, session_id="chat", **options):
    return [(turn.role, turn.content) for turn in user.history.list(session_id, **options)]
