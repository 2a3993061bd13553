"""One plugin on an `App`: recall, budgets, and what only a run's callbacks can know."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from google.adk.agents import BaseAgent, InvocationContext, LlmAgent
from google.adk.agents.callback_context import CallbackContext
from google.adk.events import Event, get_active_events
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.tools.function_tool import FunctionTool
from google.genai import types
from pydantic import BaseModel, TypeAdapter

from turnkeep import Keep, User, async_twin
from turnkeep.context import Budget, OnRecall, OnRecallError, Prompter, Session
from turnkeep.kit import SharedCache, check_keep, checks_flags, is_outage
from turnkeep_adk._compat import calling_invocation, was_skipped
from turnkeep_adk._events import BLOCKED, METADATA_KEY, role_of
from turnkeep_adk._prompt import MessageCodec, RequestCodec
from turnkeep_adk._sessions import TurnkeepSessionService

# ADK reports the end of every run but one that is cancelled.
_MAX_RUNS = 10_000


@dataclass(repr=False)
class _Run:
    session: Session
    id: uuid.UUID = field(default_factory=uuid.uuid4)
    receipts: dict[tuple[str | None, str], dict[str, Any]] = field(default_factory=dict)
    """For the reply that each branch and agent is waiting for."""
    guarded: dict[str, CallbackContext | None] = field(default_factory=dict)
    """The agents that a callback may answer for, with the context of each that has no model."""
    is_let_through: bool = False
    """Whether the user's message got past the guardrails, to a model or to an outage."""


class TurnkeepPlugin(BasePlugin):
    """Sends each user message with a note of what memory holds on it, within a budget.

    Neither is stored: a reply's `custom_metadata` gets references and a hash, from which later
    requests repeat the note. A message that a callback answers or refuses before any model has
    seen it is never learnt. It works with any session service. List it first among the plugins,
    because one that returns a value hides that step from those after it.

    The options are those of `Prompter`. Each agent gets the tools that they call for.
    """

    @checks_flags
    def __init__(
        self,
        keep: Keep,
        *,
        budget: Budget | None = None,
        scratchpad: type[BaseModel] | None = None,
        role: str | None = None,
        recall_tokens: int = 200,
        quotes: bool = True,
        shared: Sequence[User] = (),
        memory_tools: bool = False,
        on_recall: OnRecall | None = None,
        on_recall_error: OnRecallError = "raise",
    ) -> None:
        super().__init__(name="turnkeep")
        self.keep = check_keep(keep)
        self._prompter = partial(
            Prompter,
            budget=budget,
            scratchpad=scratchpad,
            role=role,
            recall_tokens=recall_tokens,
            quotes=quotes,
            shared=shared,
            memory_tools=memory_tools,
            on_recall=on_recall,
            on_recall_error=on_recall_error,
        )
        self._tools = self._prompter(MessageCodec()).tools
        self._runs: SharedCache[tuple[str, str | None], _Run] = SharedCache(_MAX_RUNS)

    def _run(self, invocation: InvocationContext) -> _Run:
        if run := self._runs.get(_key(invocation)):
            return run
        # An `AgentTool`'s own session is thrown away, so it works in its caller's.
        caller = self._runs.get((invocation.user_id, calling_invocation(invocation)))
        session = self.keep.user(invocation.user_id).session(invocation.session.id)
        return self._runs.setdefault(_key(invocation), _Run(caller.session if caller else session))

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> None:
        # A cancelled run may be resumed under the same id, and must read memory again.
        self._runs.pop(_key(invocation_context))

    async def before_agent_callback(
        self, *, agent: BaseAgent, callback_context: CallbackContext
    ) -> None:
        if isinstance(agent, LlmAgent) or agent.before_agent_callback:
            run = self._run(callback_context.get_invocation_context())
            run.guarded[agent.name] = None if isinstance(agent, LlmAgent) else callback_context

    async def before_model_callback(
        self, *, callback_context: CallbackContext, llm_request: LlmRequest
    ) -> None:
        invocation = callback_context.get_invocation_context()
        run, agent_name = self._run(invocation), callback_context.agent_name
        if _takes_functions(llm_request.config):
            llm_request.append_tools(list(map(_as_tool, self._tools(run.session))))
        events = [
            event
            for event in get_active_events(invocation.session.events)
            if event.isolation_scope == invocation.isolation_scope
        ]
        prompt = await self._prompter(RequestCodec(llm_request, events, agent_name)).abuild(
            llm_request.contents,
            user=run.session.user,
            session_id=run.session.id,
            system=str(llm_request.config.system_instruction or ""),
            tools=_definitions(llm_request.config),
            run=(run.id, agent_name),
        )
        llm_request.contents = prompt.messages
        run.receipts[invocation.branch, agent_name] = prompt.receipt

    async def after_model_callback(
        self, *, callback_context: CallbackContext, llm_response: LlmResponse
    ) -> None:
        self._run(callback_context.get_invocation_context()).is_let_through = True

    async def on_model_error_callback(
        self, *, callback_context: CallbackContext, llm_request: LlmRequest, error: Exception
    ) -> None:
        self._run(callback_context.get_invocation_context()).is_let_through = True

    async def on_agent_error_callback(
        self, *, agent: BaseAgent, callback_context: CallbackContext, error: Exception
    ) -> None:
        if is_outage(error):
            self._run(callback_context.get_invocation_context()).is_let_through = True

    async def on_event_callback(
        self, *, invocation_context: InvocationContext, event: Event
    ) -> None:
        # Marked here, and not on the model's response, which an agent's own callback may replace.
        if event.partial or event.live_session_id or not (event.error_code or _is_reply(event)):
            return
        run = self._run(invocation_context)
        if not run.is_let_through and event.author in run.guarded:
            # An agent with no model answers by its own code, unless its callback did.
            context = run.guarded[event.author]
            if context is None or event.error_code or was_skipped(context):
                _mark(event, BLOCKED)
        elif _is_reply(event) and (receipt := run.receipts.pop((event.branch, event.author), None)):
            _mark(event, receipt)

    async def after_run_callback(self, *, invocation_context: InvocationContext) -> None:
        self._runs.pop(_key(invocation_context))
        service, session = invocation_context.session_service, invocation_context.session
        if isinstance(service, TurnkeepSessionService):
            await service.flush_session(
                app_name=session.app_name, user_id=session.user_id, session_id=session.id
            )

    async def on_run_error_callback(
        self, *, invocation_context: InvocationContext, error: Exception
    ) -> None:
        run, root = self._run(invocation_context), invocation_context.agent
        # ADK stores an event for an error only if the root is an `LlmAgent` or a `Workflow`.
        if root and not isinstance(root, LlmAgent) and run.guarded and not run.is_let_through:
            event = Event(
                invocation_id=invocation_context.invocation_id,
                author=root.name,
                error_code=type(error).__name__,
            )
            _mark(event, BLOCKED)
            await invocation_context.session_service.append_event(invocation_context.session, event)
        await self.after_run_callback(invocation_context=invocation_context)

    def __repr__(self) -> str:
        return f"TurnkeepPlugin({self.keep!r})"


def _key(invocation: InvocationContext) -> tuple[str, str]:
    # A client may choose an invocation's id, so two users can have the same.
    return invocation.user_id, invocation.invocation_id


def _is_reply(event: Event) -> bool:
    return role_of(event) == "assistant"


def _mark(event: Event, mark: Mapping[str, Any]) -> None:
    event.custom_metadata = (event.custom_metadata or {}) | {METADATA_KEY: dict(mark)}


def _as_tool(function: Callable[..., str]) -> FunctionTool:
    # ADK would call a plain function on the event loop.
    twin = async_twin(function)
    twin.__name__ = function.__name__
    return FunctionTool(twin)


def _takes_functions(config: types.GenerateContentConfig) -> bool:
    """Gemini may refuse functions beside an output schema or a tool of its own, such as search."""
    tools = [tool for tool in config.tools or () if isinstance(tool, types.Tool)]
    return any(tool.function_declarations for tool in tools) or not (
        tools or config.response_schema
    )


def _definitions(config: types.GenerateContentConfig) -> list[Any]:
    """Return as JSON what the model is told of its tools and of the form of its answer."""
    schema = config.response_schema or config.response_json_schema
    if schema is not None and not isinstance(schema, dict | BaseModel):
        schema = TypeAdapter(schema).json_schema()
    return [
        told.model_dump(mode="json", exclude_none=True) if isinstance(told, BaseModel) else told
        for told in (*(config.tools or ()), schema)
        if told
    ]
