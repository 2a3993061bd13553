"""Recalled facts, a scratchpad and a budget for the prompts of a conversational flow."""

import inspect
import json
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar
from uuid import UUID, uuid4

from crewai.flow.conversation import get_conversation_messages
from crewai.flow.conversational import message_to_llm_dict
from crewai.flow.flow import Flow
from crewai.tools import BaseTool
from pydantic import BaseModel

from turnkeep import User, ValidationError
from turnkeep.context import (
    Budget,
    DictCodec,
    OnRecall,
    OnRecallError,
    Part,
    Prompter,
    media_tokens,
)
from turnkeep.kit import UserOption, check_user, checks_flags, resolve_user
from turnkeep_crewai._compat import in_flow, system_prompt_of
from turnkeep_crewai._tool import as_tool

F = TypeVar("F", bound=type[Flow[Any]])
T = TypeVar("T")
Message = dict[str, Any]

# CrewAI builds each of its contexts from `conversation_messages`, and ours from those.
_wants_transcript: ContextVar[bool] = ContextVar("turnkeep_wants_transcript", default=False)


class MessageCodec(DictCodec):
    """CrewAI's `LLMMessage` dicts, for `Budget.fit` and `Budget.count`. Attached files count."""

    def describe(self, message: Message) -> list[Part]:
        first, *rest = super().describe(message)
        if files := message.get("files"):
            first = replace(first, tokens=first.tokens + len(files) * media_tokens())
        return [first, *rest]


class TurnkeepContext:
    """A class decorator that shapes what a conversational flow sends to its models.

    While the flow runs, `conversation_messages` and `build_agent_context` return the history as
    it fits `budget`, with a note of memory and the scratchpad at the start of each user message.
    `state.messages` stays the whole transcript and holds no note: a reply's `metadata` gets
    references, from which later prompts repeat it. The options are those of `Prompter`.
    """

    @checks_flags
    def __init__(
        self,
        user: UserOption,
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
        self._user = check_user(user)
        self._budget = budget
        self._prompter = Prompter(
            MessageCodec(),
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

    def __call__(self, flow_class: F) -> F:
        if not (isinstance(flow_class, type) and issubclass(flow_class, Flow)):
            raise ValidationError("TurnkeepContext decorates a subclass of Flow")
        transcript = inspect.getattr_static(flow_class, "conversation_messages").fget
        for_agent, for_router = flow_class.build_agent_context, flow_class.build_router_context
        append_reply = flow_class.append_assistant_message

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

        def append_assistant_message(
            flow: Flow[Any], content: str, *, metadata: dict[str, Any] | None = None
        ) -> None:
            # A flow keeps no reasoning, so a receipt matters only for its note.
            if "note" in (receipt := _turn(flow).receipt):
                metadata = (metadata or {}) | {"turnkeep": receipt}
            append_reply(flow, content, metadata=metadata)

        for name, member in {
            "append_assistant_message": append_assistant_message,
            "conversation_messages": property(conversation_messages),
            "build_agent_context": build_agent_context,
            "build_router_context": build_router_context,
        }.items():
            setattr(flow_class, name, member)
        return flow_class

    def tools(self, flow: Flow[Any]) -> list[BaseTool]:
        """Return the tools that the options call for, to give to the flow's agents."""
        functions = self._prompter.tools(lambda: resolve_user(self._user).session(flow.flow_id))
        return list(map(as_tool, functions))

    def _prompt(self, flow: Flow[Any], messages: list[Any]) -> list[Message]:
        # CrewAI leaves the metadata out of the messages that it hands over.
        for message, stored in zip(messages, get_conversation_messages(flow), strict=False):
            metadata = getattr(stored, "metadata", {})
            message |= {key: metadata[key] for key in ("pinned", "turnkeep") if key in metadata}
        turn = _turn(flow)
        prompt = self._prompter.build(
            messages,
            user=resolve_user(self._user),
            session_id=flow.flow_id,
            system=system_prompt_of(flow),
            run=turn.id,
        )
        turn.receipt = prompt.receipt
        return prompt.messages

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


@dataclass
class _Turn:
    """What a flow object remembers between building a prompt and appending its reply."""

    question: object
    id: UUID = field(default_factory=uuid4)
    receipt: dict[str, Any] = field(default_factory=dict)


def _turn(flow: Flow[Any]) -> _Turn:
    """Return the turn in progress. Each run adds or loads the user's message as a new object."""
    messages: list[Any] = get_conversation_messages(flow)
    asked = (m for m in reversed(messages) if message_to_llm_dict(m).get("role") == "user")
    question, turn = next(asked, None), vars(flow).get("_turnkeep_turn")
    if turn is None or turn.question is not question:
        turn = vars(flow)["_turnkeep_turn"] = _Turn(question)
    return turn


def _shaped(build: Callable[[], T], shape: Callable[[T], Any]) -> Any:
    """Build from the whole transcript, then shape the result, unless an outer call will."""
    is_inner = _wants_transcript.get()
    token = _wants_transcript.set(True)
    try:
        built = build()
    finally:
        _wants_transcript.reset(token)
    return built if is_inner else shape(built)
