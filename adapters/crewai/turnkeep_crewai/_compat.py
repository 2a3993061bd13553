"""All that this adapter uses of CrewAI that CrewAI does not promise to keep.

`tests/adapters/crewai/test_compat.py` has a test for each. `TurnkeepCrew` also overrides
`Crew._prepare_tools`, which `test_kickoffs.py` covers.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from crewai.execution import get_execution_uuid
from crewai.flow.flow import Flow
from crewai.flow.flow_context import current_flow_id
from crewai.hooks.dispatch import HookAborted, InterceptionPoint, get_scoped_hooks, scoped_hooks
from crewai.llms.base_llm import LLMCallBlockedError

BLOCKED = HookAborted, LLMCallBlockedError
"""What a run raises when one of its hooks refuses to let it go on."""


def added_hooks(
    hooks: dict[InterceptionPoint, Callable[[Any], None]],
) -> AbstractContextManager[object]:
    """Return a block in whose context these hooks run, after all that already do."""
    scope = {point: get_scoped_hooks(point) for point in InterceptionPoint}
    for point, hook in hooks.items():
        scope[point].append(hook)
    return scoped_hooks(scope)


def in_flow() -> bool:
    """Return whether the caller is within a running flow."""
    return current_flow_id.get() is not None


def current_run() -> str | None:
    """Return the id of the outermost crew or flow that is running, or None."""
    return get_execution_uuid()


def system_prompt_of(flow: Flow[Any]) -> str:
    """Return the system prompt that a conversational flow sends before its messages."""
    return flow._resolve_system_prompt() or ""
