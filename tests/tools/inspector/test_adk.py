"""A session that Google ADK wrote, as the inspector shows it."""

import asyncio

import pytest
from google.adk.tools import FunctionTool

from tests.adapters.adk.runs import FACT, agent, call, runner, say
from tests.tools.inspector.browsing import off_loop, read

pytestmark = [pytest.mark.backends("sqlite"), pytest.mark.filterwarnings("ignore")]


def book(flight: str, tool_context) -> str:
    """Book a flight."""
    tool_context.state["booked"] = flight
    return "Seat 12A."


def pay() -> None:
    """Pay for it."""


def test_calls_notes_state_and_a_pause_are_shown(api, keep):
    keep.user("ann").memory.add(FACT)
    tools = [book, FunctionTool(pay, require_confirmation=True)]
    running = runner(keep, agent(call("book", flight="TK1"), call("pay"), tools=tools))
    off_loop(asyncio.run, say(running, "Which seats do I prefer? Book one.", "t"))

    shown = read(api, "transcript", session="t")
    assert f'tool call book {{"flight": "TK1"}} Told from memory fact {FACT}' in shown
    assert "result book its call Seat 12A." in shown and "Paused, waiting on" in shown
    assert '"booked": "TK1"' in read(api, "thread", session="t", source="adk:travel")
