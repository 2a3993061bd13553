"""Recalled facts, a scratchpad and a budget for the prompts of a conversational flow."""

import inspect
import json
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, TypeVar

from crewai.flow.conversation import get_conversation_messages
from crewai.flow.flow import Flow
from crewai.tools import BaseTool
from pydantic import BaseModel

from turnkeep import ValidationError
from turnkeep.context import Budget, DictCodec, Part, Prompter, media_tokens
from turnkeep.kit import UserOption, check_user, resolve_user
from turnkeep_crewai._compat import in_flow, system_prompt_of
from turnkeep_crewai._tool import as_tool

F = TypeVar("F", bound=type[Flow[Any]])
T = TypeVar("T")
Message = dict[str, Any]

# CrewAI builds each of its contexts from `conversation_messages`, and ours from those.
_wants_transcript: ContextVar[bool] = ContextVar("turnkeep_wants_transcript", default=False)


class _Note(dict[str, Any]):
    """A message that Turnkeep wrote."""


class MessageCodec(DictCodec):
    """CrewAI's `LLMMessage` dicts, for `Budget.fit` and `Budget.count`. Attached files count."""

    def describe(self, message: Message) -> list[Part]:
        first, *rest = super().describe(message)
        if files := message.get("files"):
            first = replace(first, tokens=first.tokens + len(files) * media_tokens())
        return [first, *rest]

    def note(self, text: str) -> Message:
        return _Note(super().note(text))


class TurnkeepContext:
    """A class decorator that shapes what a conversational flow sends to its models.

    While the flow runs, `conversation_messages` and `build_agent_context` return the history as
    it fits `budget`, with one note of recalled facts and the scratchpad before the newest user
    message. `state.messages` stays the whole transcript, and holds no note.
    """

    def __init__(
        self,
        user: UserOption,
        *,
        budget: Budget | None = None,
        scratchpad: type[BaseModel] | None = None,
        role: str | None = None,
        recall_tokens: int = 200,
    ) -> None:
        self._user = check_user(user)
        self._budget = budget
        self._prompter = Prompter(
            MessageCodec(),
            budget=budget,
            scratchpad=scratchpad,
            role=role,
            recall_tokens=recall_tokens,
        )

    def __call__(self, flow_class: F) -> F:
        if not (isinstance(flow_class, type) and issubclass(flow_class, Flow)):
            raise ValidationError("TurnkeepContext decorates a subclass of Flow")
        transcript = inspect.getattr_static(flow_class, "conversation_messages").fget
        for_agent, for_router = flow_class.build_agent_context, flow_class.build_router_context

        def conversation_messages(flow: Flow[Any]) -> Any:
            if not in_flow():
                return transcript(flow)
            return _shaped(lambda: transcript(flow), lambda found: self._prompt(flow, found))

        def build_agent_context(flow: Flow[Any], agent_name: str) -> Any:
            return _shaped(
                lambda: for_agent(flow, agent_name), lambda found: self._prompt(flow, found)
            )

        def build_router_context(flow: Flow[Any]) -> Any:
            return _shaped(lambda: for_router(flow), self._routing)

        for name, member in {
            "conversation_messages": property(conversation_messages),
            "build_agent_context": build_agent_context,
            "build_router_context": build_router_context,
        }.items():
            setattr(flow_class, name, member)
        return flow_class

    def tools(self, flow: Flow[Any]) -> list[BaseTool]:
        """Return the agents' tools: one reads a cut result, and one updates the scratchpad."""
        functions = self._prompter.tools(lambda: resolve_user(self._user).session(flow.flow_id))
        return list(map(as_tool, functions))

    def _prompt(self, flow: Flow[Any], messages: list[Any]) -> list[Message]:
        if self._budget:
            # CrewAI leaves the metadata out of the messages that it hands over.
            for message, stored in zip(messages, get_conversation_messages(flow), strict=False):
                if getattr(stored, "metadata", {}).get("pinned"):
                    message["pinned"] = True
        prompt = self._prompter.prepare(
            messages,
            user=resolve_user(self._user),
            session_id=flow.flow_id,
            system=system_prompt_of(flow),
        )
        # An agent takes the last message on the user's side for its task.
        if prompt and isinstance(prompt[-1], _Note):
            asked = (i for i in reversed(range(len(prompt))) if _is_question(prompt[i]))
            at = next(asked, len(prompt))
            prompt.insert(at, prompt.pop())
        return [dict(message) for message in prompt]

    def _routing(self, context: dict[str, Any]) -> dict[str, Any]:
        """Cut what the router is sent as JSON, leaving half of the budget for its own prompt."""
        if (budget := self._budget) is None:
            return context

        def cost(value: Any) -> int:
            return budget.count([{"role": "user", "content": json.dumps(value, default=str)}])

        growing = ("message_history", "events")
        cut: dict[str, Any] = context | {name: [] for name in growing}
        room = budget.tokens // 2 - cost(cut)
        for name in growing:
            for entry in reversed(context.get(name, [])):
                if (needed := cost(entry)) > room:
                    break
                cut[name].insert(0, entry)
                room -= needed
        return cut


def _is_question(message: Message) -> bool:
    parts = () if isinstance(message, _Note) else MessageCodec().describe(message)
    return all(part.kind == "user" for part in parts) and bool(parts)


def _shaped(build: Callable[[], T], shape: Callable[[T], Any]) -> Any:
    """Build from the whole transcript, then shape the result, unless an outer call will."""
    is_inner = _wants_transcript.get()
    token = _wants_transcript.set(True)
    try:
        built = build()
    finally:
        _wants_transcript.reset(token)
    return built if is_inner else shape(built)
