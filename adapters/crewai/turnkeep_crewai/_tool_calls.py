"""An agent's tool calls as turns. CrewAI keeps them in no transcript, and shows them to hooks."""

import json
from collections.abc import Iterable
from uuid import uuid4

from crewai.hooks import ToolCallHookContext
from crewai.tools.tool_failure import ToolFailure

from turnkeep import Draft, ToolCall, ToolResult
from turnkeep_crewai._tool import never_cache

_NOT_STORED = "[Not stored: this tool is Turnkeep's.]"
# All that CrewAI tells a hook of a tool that raised.
_RAISED = "Error executing tool: "


def add_tool_calls(draft: Draft, calls: Iterable[ToolCallHookContext]) -> None:
    """Add each call and its result, as the hooks left them, in the form of a flow's messages."""
    for call in calls:
        id, name = f"call_{uuid4().hex}", call.tool_name
        arguments = json.dumps(call.tool_input, ensure_ascii=False, default=str)
        # A stored copy of a fact that our tools tell or are told would outlive `forget`.
        is_ours = getattr(call.tool, "cache_function", None) is never_cache
        arguments, result = ("{}", _NOT_STORED) if is_ours else (arguments, str(call.tool_result))
        function = {"name": name, "arguments": arguments}
        request = {
            "content": None,
            "name": getattr(call.agent, "role", None),
            "tool_calls": [{"id": id, "type": "function", "function": function}],
        }
        draft.add(
            "assistant",
            f"{name}({arguments})",
            request,
            parts=[ToolCall(id=id, name=name, arguments=arguments)],
        )
        outcome = ToolResult(call_id=id, name=name, output=result, failed=_has_failed(call))
        draft.add("tool", result, {"name": name, "tool_call_id": id}, parts=[outcome])


def _has_failed(call: ToolCallHookContext) -> bool:
    raw = call.raw_tool_result
    return isinstance(raw, ToolFailure) or (isinstance(raw, str) and raw.startswith(_RAISED))
