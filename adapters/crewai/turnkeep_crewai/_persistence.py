"""CrewAI's `FlowPersistence` on threads."""

import logging
import threading
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from crewai.events.event_bus import crewai_event_bus
from crewai.events.types.flow_events import (
    ConversationTurnCompletedEvent,
    ConversationTurnFailedEvent,
)
from crewai.flow.async_feedback.types import PendingFeedbackContext
from crewai.flow.conversational import ConversationState
from crewai.flow.persistence.base import FlowPersistence
from crewai.flow.persistence.factory import default_flow_persistence
from crewai.hooks import InterceptionPoint, ToolCallHookContext, get_hooks, register_hook
from crewai.hooks.contexts import ExecutionEndContext
from pydantic import BaseModel, PrivateAttr

from turnkeep import TurnkeepError, User, ValidationError, async_twin
from turnkeep.kit import (
    Exchange,
    UserOption,
    check_user,
    is_outage,
    resolve_user,
    retry_stale_reads,
)
from turnkeep_crewai import _snapshots, _values
from turnkeep_crewai._compat import current_run, in_flow
from turnkeep_crewai._records import SOURCE
from turnkeep_crewai._snapshots import Snapshot, State, pack, unpack
from turnkeep_crewai._tool_calls import add_tool_calls
from turnkeep_crewai._turns import Authorship, block_question

logger = logging.getLogger("turnkeep")

_STATE, _PENDING = "state", "pending"


@dataclass(repr=False)
class _Run:
    """A flow run that began by loading a state."""

    id: str | None
    exchange: Exchange
    base: Snapshot | None
    """What the run last loaded or saved. The store's latest may be a rival run's."""
    question: str | None
    """The newest user message of the state that it loaded."""
    lock: threading.Lock = field(default_factory=threading.Lock)
    """Methods that run in parallel also save in parallel."""
    calls: list[ToolCallHookContext] = field(default_factory=list)
    """Its agents' tool calls since the last save."""

    def take_calls(self) -> list[ToolCallHookContext]:
        with self.lock:
            return [self.calls.pop(0) for _ in range(len(self.calls))]


# CrewAI loads in the run's own context, and saves in copies of it.
_run: ContextVar[_Run | None] = ContextVar("turnkeep_flow_run", default=None)
_registering = threading.Lock()


class TurnkeepFlowPersistence(FlowPersistence):
    """Persistence for `@persist(...)` that keeps each flow as one user's session of the same id.

    `user` is a `User`, or a function with no arguments that returns the current one. The latest
    save wins. Messages are stored once, as history, and the user's own words become facts.
    """

    persistence_type: str = "TurnkeepFlowPersistence"
    _user: UserOption = PrivateAttr()

    def __init__(self, user: UserOption | None = None, **serialised: Any) -> None:
        if unknown := serialised.keys() - type(self).model_fields.keys():
            raise TypeError(f"TurnkeepFlowPersistence has no option {min(unknown)!r}")
        super().__init__(**serialised)
        self._user = check_user(_default_user if user is None and serialised else user)
        crewai_event_bus.on(ConversationTurnCompletedEvent)(_end_exchange)
        crewai_event_bus.on(ConversationTurnFailedEvent)(_end_exchange)

    def init_db(self) -> None:
        """Do nothing: `turnkeep.connect` prepares the store."""

    @retry_stale_reads
    def load_state(self, flow_uuid: str) -> State | None:
        """Return the state that was saved last, or None."""
        exchange = self._exchange(flow_uuid)
        if in_flow():
            exchange.end()
        with exchange.read() as view:
            snapshot = unpack(view.get(_STATE))
            state = None if snapshot is None else _snapshots.load(view, snapshot)
        if in_flow():
            question = (state or {}).get("last_user_message")
            _run.set(_Run(current_run(), exchange, snapshot, question))
            _register_hooks()
        return state

    def save_state(self, flow_uuid: str, method_name: str, state_data: State | BaseModel) -> None:
        """Store a state. Where the `Keep` batches, a turn's question waits for its answer."""
        self._save(flow_uuid, state_data)

    def save_pending_feedback(
        self, flow_uuid: str, context: PendingFeedbackContext, state_data: State | BaseModel
    ) -> None:
        """Store a state and the feedback that it waits for, in one commit."""
        self._save(flow_uuid, state_data, _values.encode(context.to_dict(), "context"))
        _run.set(None)

    @retry_stale_reads
    def load_pending_feedback(self, flow_uuid: str) -> tuple[State, PendingFeedbackContext] | None:
        """Return the state as it was at the pause and what it waits for, or None."""
        with self._exchange(flow_uuid).read() as view:
            if (pending := unpack(view.get(_PENDING))) is None:
                return None
            state = _snapshots.load(view, pending["state"])
        return state, PendingFeedbackContext.from_dict(_values.decode(pending["context"]))

    def clear_pending_feedback(self, flow_uuid: str) -> None:
        """Mark the flow as no longer waiting. Its state stays."""
        with self._exchange(flow_uuid).write(through=True) as draft:
            if draft.get(_PENDING) is not None:
                draft.put(_PENDING, None)
                draft.set_waiting([])

    aload_state = async_twin(load_state)
    asave_state = async_twin(save_state)
    asave_pending_feedback = async_twin(save_pending_feedback)
    aload_pending_feedback = async_twin(load_pending_feedback)
    aclear_pending_feedback = async_twin(clear_pending_feedback)

    def _exchange(self, flow_uuid: str) -> Exchange:
        # A typed state may have a UUID or a number for its id.
        return Exchange(resolve_user(self._user).thread(str(flow_uuid), source=SOURCE))

    def _has_state(self, flow_uuid: str) -> bool:
        with self._exchange(flow_uuid).read() as view:
            return view.get(_STATE) is not None

    def _save(
        self,
        flow_uuid: str,
        state: State | BaseModel,
        waits_for: Any = None,
        authorship: Authorship | None = None,
    ) -> None:
        exchange, fields = self._exchange(flow_uuid), _snapshots.encode_state(state)
        run, forked_from = _current(), None
        calls = run.take_calls() if run and isinstance(state, ConversationState) else []
        if run and _address(run.exchange) == _address(exchange):
            exchange = run.exchange
        else:
            run, forked_from = None, run
        authorship = authorship or _authorship(
            fields, forked_from.question if forked_from else None
        )
        last_role = _last_role(fields) if isinstance(state, ConversationState) else None

        with run.lock if run else nullcontext():
            if run and last_role == "user":
                exchange.hold()
            with exchange.write(through=run is None) as draft:
                base = run.base if run else unpack(draft.get(_STATE))
                snapshot = _snapshots.save(draft, fields, base, authorship, calls)
                draft.put(_STATE, pack(snapshot))
                if waits_for is not None:
                    draft.put(_PENDING, pack({"state": snapshot, "context": waits_for}))
                    asked = {"method": waits_for["method_name"], "message": waits_for["message"]}
                    draft.set_waiting([asked])
            if run:
                run.base = snapshot
                if last_role not in ("user", "tool"):
                    exchange.end()


def _current() -> _Run | None:
    run = _run.get()
    return run if run and in_flow() and run.id == current_run() else None


def _register_hooks() -> None:
    """Register for each run, because an application may clear CrewAI's hooks at any time."""
    with _registering:
        if _note_tool_call not in get_hooks(InterceptionPoint.POST_TOOL_CALL):
            register_hook(InterceptionPoint.POST_TOOL_CALL, _note_tool_call)
        if _follow_failure not in get_hooks(InterceptionPoint.EXECUTION_END):
            register_hook(InterceptionPoint.EXECUTION_END, _follow_failure)


def _note_tool_call(context: ToolCallHookContext) -> None:
    if run := _current():
        run.calls.append(context)


def _follow_failure(context: ExecutionEndContext) -> None:
    """Keep a failed turn's tool calls, or block its question. CrewAI would hide an error."""
    run, state = _current(), getattr(context.flow, "state", None)
    if not (run and context.status == "failed" and isinstance(state, ConversationState)):
        return
    if str(state.id) != run.exchange.thread.session_id:
        return
    try:
        if calls := run.take_calls():
            with run.exchange.write() as draft:
                add_tool_calls(draft, calls)
        elif context.error is not None and not is_outage(context.error):
            with run.exchange.write() as draft:
                block_question(draft, state.last_user_message)
    except TurnkeepError as error:
        logger.warning("The end of a failed turn could not be stored: %s", error)


def _address(exchange: Exchange) -> tuple[User, str]:
    return exchange.thread.user, exchange.thread.session_id


def _last_role(fields: State) -> Any:
    messages = fields["messages"]
    return messages[-1].get("role") if messages and isinstance(messages[-1], dict) else None


def _authorship(fields: State, copied: str | None) -> Authorship:
    """Tell the user's words from a summary or a prompt that the flow put on the user's side.

    `copied` is the newest user message of the state that this one was forked from, if any.
    """
    if "last_user_message" not in fields:
        return Authorship()
    latest = fields["last_user_message"]
    if copied is not None:
        return Authorship(latest=None if latest == copied else latest, copies=True)
    if "current_user_message" in fields and in_flow():
        return Authorship(latest=latest, copies=True)
    return Authorship(all=True)


def _end_exchange(flow: Any, event: Any) -> None:
    """Send a question that got no answer. CrewAI waits for this, but would hide an error."""
    if isinstance(persistence := flow.persistence, TurnkeepFlowPersistence):
        try:
            persistence._exchange(event.session_id).end()
        except TurnkeepError as error:
            logger.warning("A turn could not be sent, and is kept for the next try: %s", error)


def _default_user() -> User:
    """Return the user for a persistence that CrewAI rebuilt from JSON, which names no store."""
    default = default_flow_persistence()
    if isinstance(default, TurnkeepFlowPersistence) and default._user is not _default_user:
        return resolve_user(default._user)
    raise ValidationError(
        "This TurnkeepFlowPersistence was restored from JSON, which holds no connection. Give "
        "one that has a user to set_flow_persistence_factory, or assign it to flow.persistence."
    )
