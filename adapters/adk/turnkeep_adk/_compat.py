"""Everything that this adapter uses of ADK and that ADK does not promise."""

import json
from typing import Any

from google.adk.agents import InvocationContext
from google.adk.agents.callback_context import CallbackContext
from google.adk.models.llm_request import LlmRequest
from google.adk.sessions import BaseSessionService, Session, State
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.telemetry._instrumentation import (
    _AGENT_INVOCATION_SCOPE_KEY,
    _TOOL_EXECUTION_TELEMETRY_KEY,
    _agent_invocation_scope,
    _workflow_scope,
)
from google.genai.types import Content
from opentelemetry import context

from turnkeep import ValidationError

_SHARED_STATES = (
    "SELECT app_name, user_id, state FROM user_states"
    " UNION ALL SELECT app_name, NULL, state FROM app_states"
    " UNION ALL SELECT app_name, NULL, NULL FROM sessions GROUP BY app_name"
)


def get_version(session: Session) -> str | None:
    """Return the stored version that a session was read at, where ADK's own services keep it."""
    return session._storage_update_marker


def set_version(session: Session, version: str) -> None:
    session._storage_update_marker = version


def is_in_tool() -> bool:
    """Whether a tool called this code, however indirectly. It holds with telemetry off too."""
    return context.get_value(_TOOL_EXECUTION_TELEMETRY_KEY) is not None


def is_runner_nested() -> bool:
    """Whether the `Runner` that is storing its message was started from within another run."""
    # A run opens a workflow's scope, unless it is live or ADK's first telemetry schema is pinned.
    workflow = _workflow_scope()
    return is_in_tool() or bool(workflow and workflow.parent) or _is_workflow_in_agent()


def is_agent_nested() -> bool:
    """Whether another agent's tool or callback started the agent that is running."""
    agent = _agent_invocation_scope()
    in_tool = agent and context.get_value(_TOOL_EXECUTION_TELEMETRY_KEY, agent.otel_context)
    return bool(in_tool) or _is_workflow_in_agent()


def _is_workflow_in_agent() -> bool:
    workflow = _workflow_scope()
    return bool(workflow and context.get_value(_AGENT_INVOCATION_SCOPE_KEY, workflow.otel_context))


def was_skipped(agent: CallbackContext) -> bool:
    """Whether a `before_agent_callback` answered in the agent's place."""
    return agent._invocation_context.end_invocation


def calling_invocation(invocation: InvocationContext) -> str | None:
    """Return the id of the invocation whose `AgentTool` started this one."""
    return invocation._parent_invocation_id


def instruction_contents(request: LlmRequest) -> list[Content]:
    """Return the contents that ADK added to this request alone, and that no event holds."""
    static = request.contents[: request._static_instruction_prefix_end_index or 0]
    return [*static, *request._transient_user_contents]


async def shared_states(service: BaseSessionService) -> dict[tuple[str, str | None], Any]:
    """Return the state of each `(app, user)` and each `(app, None)`. No API lists the apps."""
    if isinstance(service, SqliteSessionService):
        async with service._get_db_connection() as database:
            rows = await database.execute_fetchall(_SHARED_STATES)
    elif engine := getattr(service, "db_engine", None):
        async with engine.connect() as connection:
            rows = list(await connection.exec_driver_sql(_SHARED_STATES))
    else:
        raise ValidationError(f"{type(service).__name__} cannot list its apps: give threads=")
    states: dict[tuple[str, str | None], Any] = {}
    for app, user, stored in rows:
        prefix = State.APP_PREFIX if user is None else State.USER_PREFIX
        state = json.loads(stored) if isinstance(stored, str) else stored or {}
        states.setdefault((app, user), {}).update({prefix + k: v for k, v in state.items()})
    return states
