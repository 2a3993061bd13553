"""What a framework's hook calls before each request to the model."""

from __future__ import annotations

import inspect
import json
import logging
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeAlias, get_args

from pydantic import BaseModel

from turnkeep import _check
from turnkeep._async import async_twin
from turnkeep._brief import Brief
from turnkeep._errors import ValidationError
from turnkeep._keep import User
from turnkeep.context import notes
from turnkeep.context import scratchpad as pads
from turnkeep.context.budget import Budget
from turnkeep.context.codec import Codec, M, check_codec
from turnkeep.context.memory_tools import memory_tools
from turnkeep.context.reasoning import has_reasoning
from turnkeep.context.recall import Recall, Run
from turnkeep.context.receipts import Receipt, StoredReceipts, carried
from turnkeep.context.request import Request
from turnkeep.context.session import Session
from turnkeep.context.steps import describe

logger = logging.getLogger("turnkeep")

OnRecall: TypeAlias = Callable[[Brief], object]
OnRecallError: TypeAlias = Literal["raise", "continue"]


@dataclass(frozen=True, slots=True)
class Prompt(Generic[M]):
    """The messages to send, and the receipt to keep with their reply."""

    messages: list[M] = field(repr=False)
    receipt: dict[str, Any]
    """JSON that holds references and a hash, for the place that `Codec.receipt` reads."""


class Prompter(Generic[M]):
    """Builds prompts from a history, recalled memory and a scratchpad, under one budget.

    Each prompt begins with the whole previous one unless a cut, an edit or a `forget` came between,
    and is then still one that providers accept. One object serves any number of users and sessions.

    Args:
        codec: Reads and writes the framework's messages.
        budget: One limit for the system prompt, tool definitions, history and notes.
        scratchpad: A model of the task's state, shown with each user turn if it has changed.
        role: Whose scratchpad it is, where several agents share a session.
        recall_tokens: The most that one turn may recall; 0 turns recall off.
        quotes: With False, facts are recalled without quotes of the user's own sentences.
        shared: Further users to recall from, such as a team, each under a heading of its own.
        memory_tools: Whether `tools` lets the model remember, correct and forget facts.
        on_recall: A function that is given each `Brief` that goes into a prompt, once.
        on_recall_error: With "continue", a store that fails is logged and the prompt has no notes.
    """

    @_check.checks_flags
    def __init__(
        self,
        codec: Codec[M],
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
        if budget is not None and not isinstance(budget, Budget):
            raise ValidationError(f"budget must be a Budget, not {type(budget).__name__}")
        if not (on_recall is None or callable(on_recall)) or inspect.iscoroutinefunction(on_recall):
            raise ValidationError("on_recall must be a function that is not async")
        if on_recall_error not in get_args(OnRecallError):
            raise ValidationError('on_recall_error must be "raise" or "continue"')
        self._codec = check_codec(codec)
        self._budget = budget
        self._model = None if scratchpad is None else pads.check_model(scratchpad)
        self._role = None if role is None else _check.label(role, "role")
        self._recall_tokens = _check.count(recall_tokens, "recall_tokens")
        if budget:
            self._recall_tokens = min(recall_tokens, budget.tokens // 4)
        self._has_notes = bool(self._recall_tokens or self._model)
        self._quotes = quotes
        self._memory_tools = memory_tools
        self._shared = tuple(_checked(user, "shared") for user in _check.many(shared, "shared"))
        self._on_recall = on_recall
        self._on_recall_error = on_recall_error

    @property
    def plain_recall_tokens(self) -> int | None:
        """`recall_tokens` if that is all it takes to make this prompter again, or else None."""
        extras = self._budget, self._model, self._shared, self._memory_tools, self._on_recall
        is_plain = self._quotes and self._on_recall_error == "raise" and not any(extras)
        return self._recall_tokens if is_plain else None

    def build(
        self,
        messages: Iterable[M],
        *,
        user: User | None,
        session_id: str | None,
        system: str = "",
        tools: Iterable[Any] = (),
        run: Hashable = None,
    ) -> Prompt[M]:
        """Return the prompt. Send its messages, and store only its receipt, with the reply.

        `messages` is not changed. `system` and `tools`, which are JSON definitions of tools and of
        the output, are sent apart from the messages: they are counted, and a change is a break.
        Memory is read once for each `run`, which is any key that is new for each run of the agent.
        By default a run starts with each user message.
        """
        return self._prompt(messages, user, session_id, _preamble(system, tools), run, store=False)

    def prepare(
        self,
        messages: Iterable[M],
        *,
        user: User | None,
        session_id: str | None,
        system: str = "",
        tools: Iterable[Any] = (),
        run: Hashable = None,
    ) -> list[M]:
        """Return the messages that `build` would, and keep their receipt for you.

        It goes in the session's working memory, which is a write of its own. With no session, a
        note is not repeated and Claude's earlier thinking is left out.
        """
        preamble = _preamble(system, tools)
        return self._prompt(messages, user, session_id, preamble, run, store=True).messages

    abuild = async_twin(build)
    aprepare = async_twin(prepare)

    def tools(self, session: Session | Callable[[], Session]) -> list[Callable[..., str]]:
        """Return the plain functions that the options call for, for the agent to have as tools.

        `session` may be a function, which is asked at each call of a tool.
        """
        current = session if callable(session) else lambda: session
        tools = []
        if self._budget:
            tools.append(self._budget._reader(lambda name: current()._result(name)))
        if model := self._model:
            tools.append(pads.tool(model, lambda: current().scratchpad(model, role=self._role)))
        return tools + (memory_tools(current) if self._memory_tools else [])

    def _prompt(
        self,
        messages: Iterable[M],
        user: User | None,
        session_id: str | None,
        preamble: str,
        run_id: Hashable,
        store: bool,
    ) -> Prompt[M]:
        sources = describe(_check.many(messages, "messages"), self._codec)
        if self._has_notes:
            sources = notes.escaped(sources, self._codec)
        request = Request(sources, self._codec, self._budget, preamble)
        if user is None:
            # With no notes and no receipts, earlier prompts follow from the history alone.
            return self._without_memory(request, has_receipts=not store)

        key = _checked(user, "user")._scope.names, session_id, run_id, request.turn
        run = user._scope.recalls.get(key, Run, fresh=run_id is None and request.starts_turn)
        if run.has_failed and self._on_recall_error == "continue":
            return self._without_memory(request)
        try:
            messages, receipt = self._with_memory(request, user, session_id, run, store)
        except Exception as error:
            if self._on_recall_error == "raise" or isinstance(error, ValidationError):
                raise
            logger.warning("A prompt goes without memory, which failed: %r", error)
            run.has_failed = True
            # The failed attempt may have used the request up.
            return self._without_memory(Request(sources, self._codec, self._budget, preamble))
        brief = notes.recalled(line for line in request.new_lines if line.ref not in run.reported)
        if self._on_recall and brief.lines:
            run.reported.update(line.ref for line in brief.lines)
            self._on_recall(brief)
        return Prompt(messages, receipt.to_json())

    def _without_memory(self, request: Request, *, has_receipts: bool = True) -> Prompt[M]:
        receipts = carried(request.steps, self._codec) if has_receipts else None
        messages, receipt = request.write(receipts)
        return Prompt(messages, receipt.to_json())

    def _with_memory(
        self, request: Request, user: User, session_id: str | None, run: Run, store: bool
    ) -> tuple[list[M], Receipt]:
        session = None if session_id is None else user.session(session_id)
        summarises = self._budget and self._budget.strategy == "summary"
        # Where each write is billed, one that would hold only a hash waits for reasoning to guard.
        needs_hash = not user.keep.batch or any(map(has_reasoning, request.steps))
        keeps_receipts = store and (self._has_notes or (session is not None and needs_hash))
        if session and (self._model or summarises or keeps_receipts):
            session._refresh(run.id)
        pad = session.scratchpad(self._model, role=self._role) if session and self._model else None
        shared = tuple(other for other in self._shared if other != user)
        recall = Recall(user, shared, session_id, run, pad, self._recall_tokens, self._quotes)
        if store and not keeps_receipts:
            return request.write(None, recall, session)
        if not (store and session):
            return request.write(carried(request.steps, self._codec), recall, session)

        stored = StoredReceipts(session._thread, request.steps)
        messages, receipt = request.write(stored.found, recall, session)
        if needs_hash or receipt.note:
            stored.add(receipt)
        return messages, receipt


def _checked(user: object, what: str) -> User:
    if not isinstance(user, User):
        raise ValidationError(f"{what} must be from keep.user(id), not {type(user).__name__}")
    return user


def _preamble(system: str, tools: Iterable[Any]) -> str:
    definitions = (
        json.dumps(tool, ensure_ascii=False, separators=(",", ":"), default=str)
        for tool in _check.many(tools, "tools")
    )
    return "\n".join(filter(None, [_check.text(system, "system"), *definitions]))
