"""All that this adapter uses of CrewAI that CrewAI does not promise to keep.

`tests/adapters/crewai/test_compat.py` has a test for each.
"""

from typing import Any

from crewai.execution import get_execution_uuid
from crewai.flow.flow import Flow
from crewai.flow.flow_context import current_flow_id


def in_flow() -> bool:
    """Return whether the caller is within a running flow."""
    return current_flow_id.get() is not None


def current_run() -> str | None:
    """Return the id of the outermost crew or flow that is running, or None."""
    return get_execution_uuid()


def system_prompt_of(flow: Flow[Any]) -> str:
    """Return the system prompt that a conversational flow sends before its messages."""
    return flow._resolve_system_prompt() or ""
