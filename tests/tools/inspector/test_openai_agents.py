"""A session that the OpenAI Agents SDK wrote, as the inspector shows it."""

import asyncio

import pytest
from agents import function_tool

from tests.support.openai_agents import call, recalling, run, scripted
from tests.tools.inspector.browsing import off_loop, read
from turnkeep_openai_agents import TurnkeepSession

pytestmark = pytest.mark.backends("sqlite")


@function_tool
def book(flight: str) -> str:
    return "Seat 12A."


@function_tool(needs_approval=True)
def pay() -> str:
    return "Paid."


def test_calls_notes_and_a_pause_are_shown(api, keep):
    fact = keep.user("ann").memory.add("I prefer window seats.")
    session = TurnkeepSession(keep.user("ann"), "t")
    agent = scripted(call("book", flight="TK1"), call("pay"), tools=[book, pay])
    off_loop(asyncio.run, run(agent, "Which seats?", session, run_config=recalling(session)))

    shown = read(api, "transcript", session="t")
    assert f'tool call book {{"flight": "TK1"}} Told from memory fact {fact.text}' in shown
    assert "result book its call Seat 12A." in shown and "Paused, waiting on" in shown
