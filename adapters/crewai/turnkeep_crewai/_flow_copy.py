"""Copies one flow's latest state, and the feedback that it waits for, and checks the copy."""

import hashlib
import json
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from typing import Any, NamedTuple

from crewai.flow.async_feedback.types import PendingFeedbackContext
from crewai.flow.persistence.base import FlowPersistence
from crewai.flow.persistence.sqlite import SQLiteFlowPersistence

from turnkeep import DataError, ValidationError, undated
from turnkeep.kit import resolve_user
from turnkeep_crewai import _turns, _values
from turnkeep_crewai._compat import as_flow_json
from turnkeep_crewai._persistence import TurnkeepFlowPersistence
from turnkeep_crewai._records import SOURCE
from turnkeep_crewai._snapshots import State

_COPIED = "migrated"
"""The record that holds the fingerprint of what was last copied in."""
_METHOD = "turnkeep.migrate"
"""The method that a save names when it was copied out."""
_BOTH_CHANGED = (
    "it has changed in both stores. To take the old side, delete it from the new store and run "
    "again."
)


class _Flow(NamedTuple):
    state: State
    pending: tuple[State, PendingFeedbackContext] | None

    @property
    def fingerprint(self) -> str:
        return _fingerprint(
            [self.state, self.pending and [self.pending[0], self.pending[1].to_dict()]]
        )


def flow_ids(persistence: FlowPersistence) -> list[str]:
    if isinstance(persistence, SQLiteFlowPersistence):
        sql = "SELECT flow_uuid FROM flow_states GROUP BY flow_uuid ORDER BY min(id)"
        return [flow_id for (flow_id,) in _query(persistence, sql)]
    if isinstance(persistence, TurnkeepFlowPersistence):
        sessions = resolve_user(persistence._user).history.sessions(source=SOURCE, limit=None)
        # A crew's kickoffs are sessions of the same source.
        return [each.id for each in reversed(sessions) if persistence._has_state(each.id)]
    raise ValidationError(f"A {type(persistence).__name__} cannot list its flows: pass threads=")


def copy(old: FlowPersistence, new: FlowPersistence, flow_id: str) -> int:
    """Return how many messages the flow has. A copy that has gone on by itself is left alone."""
    if (original := _load(old, flow_id)) is None:
        raise ValidationError("the old store has no such flow")
    held = _load(new, flow_id)
    if isinstance(new, TurnkeepFlowPersistence):
        _copy_in(old, new, flow_id, original, held)
    else:
        _copy_out(new, flow_id, original, held)
    return len(_messages(original.state))


def _copy_in(
    old: FlowPersistence,
    new: TurnkeepFlowPersistence,
    flow_id: str,
    original: _Flow,
    held: _Flow | None,
) -> None:
    thread = new._exchange(flow_id).thread
    with thread.read() as view:
        copied = view.get(_COPIED)
    if copied == original.fingerprint:
        return
    # Between two Turnkeep stores, `Migration.transfer` has loaded it.
    if (
        held
        and isinstance(old, TurnkeepFlowPersistence)
        and (held.fingerprint == original.fingerprint or _has_gone_on(old, new, flow_id))
    ):
        return
    if held and held.fingerprint not in (copied, original.fingerprint):
        raise DataError(_BOTH_CHANGED)
    origins = _Origins(old, flow_id)
    if original.pending:
        paused, context = original.pending
        waits_for = _values.encode(context.to_dict(), "context")
        new._save(flow_id, paused, waits_for, origins.authorship(paused))
    elif held:
        new.clear_pending_feedback(flow_id)
    new._save(flow_id, original.state, None, origins.authorship(original.state))
    # The check must read what was stored, not what was cached on the way.
    thread.invalidate()
    _verify(new, flow_id, original)
    thread.update(lambda draft: draft.put(_COPIED, original.fingerprint))


def _has_gone_on(old: TurnkeepFlowPersistence, new: TurnkeepFlowPersistence, flow_id: str) -> bool:
    before, after = (resolve_user(each._user).history.session(flow_id) for each in (old, new))
    if before is None or after is None:
        return False
    return after.created_at == before.created_at and after.updated_at > before.updated_at


def _copy_out(new: FlowPersistence, flow_id: str, original: _Flow, held: _Flow | None) -> None:
    if held:
        methods = {_fingerprint(state): method for _, method, state in _saves(new, flow_id)}
        is_untouched = methods.get(_fingerprint(held.state)) == _METHOD
        has_gone_on = not is_untouched and _fingerprint(original.state) in methods
        if has_gone_on or held.fingerprint == original.fingerprint:
            return
        if not is_untouched:
            raise DataError(_BOTH_CHANGED)
        new.clear_pending_feedback(flow_id)
    if original.pending:
        new.save_pending_feedback(flow_id, original.pending[1], original.pending[0])
    new.save_state(flow_id, _METHOD, original.state)
    _verify(new, flow_id, original)


def _verify(new: FlowPersistence, flow_id: str, original: _Flow) -> None:
    if (held := _load(new, flow_id)) is None or held.fingerprint != original.fingerprint:
        raise DataError("it differs from its copy")


class _Origins:
    """When each of a flow's messages was said and by whom, as far as its earlier saves show."""

    def __init__(self, persistence: FlowPersistence, flow_id: str) -> None:
        self._first_seen: dict[tuple[str, int], _turns.Origin] = {}
        for i, (saved_at, _, state) in enumerate(_saves(persistence, flow_id)):
            for key, message in _numbered(state):
                if key not in self._first_seen:
                    is_latest = message["content"] == state.get("last_user_message")
                    # The rest of a first save was seeded or forked, and so said at another time.
                    is_dated = i > 0 or is_latest
                    self._first_seen[key] = _turns.Origin(
                        saved_at if is_dated else undated(), is_own=i == 0 or is_latest
                    )

    def authorship(self, state: State) -> _turns.Authorship:
        found = (self._first_seen.get(key) for key, _ in _numbered(state))
        origins = [origin or _turns.Origin(undated()) for origin in found]
        return _turns.Authorship(all="last_user_message" in state, origins=origins)


def _numbered(state: State) -> Iterator[tuple[tuple[str, int], _turns.Message]]:
    """Yield each message under a key that tells it from an earlier one with the same words."""
    counts: Counter[str] = Counter()
    for message in _messages(state):
        counts[words := repr((message["role"], message["content"]))] += 1
        yield (words, counts[words]), message


def _messages(state: State) -> list[_turns.Message]:
    return messages if _turns.is_transcript(messages := state.get("messages")) else []


def _load(persistence: FlowPersistence, flow_id: str) -> _Flow | None:
    state = persistence.load_state(flow_id)
    return None if state is None else _Flow(state, persistence.load_pending_feedback(flow_id))


def _saves(persistence: FlowPersistence, flow_id: str) -> Iterator[tuple[datetime, str, State]]:
    """Yield the time, method and state of each save, oldest first, if the store keeps them."""
    if isinstance(persistence, SQLiteFlowPersistence):
        sql = (
            "SELECT timestamp, method_name, state_json FROM flow_states WHERE flow_uuid = ?"
            " AND CASE WHEN json_valid(state_json) THEN json_type(state_json) = 'object' END"
            " ORDER BY id"
        )
        for saved_at, method, state in _query(persistence, sql, flow_id):
            yield datetime.fromisoformat(saved_at), method, json.loads(state)


def _query(persistence: SQLiteFlowPersistence, sql: str, *params: str) -> Iterator[Any]:
    with closing(sqlite3.connect(persistence.db_path)) as connection:
        yield from connection.execute(sql, params)


def _fingerprint(value: object) -> str:
    """The same for a value and for what CrewAI's own store gives back of it."""
    data = json.dumps(json.loads(as_flow_json(value)), sort_keys=True)
    return hashlib.sha256(data.encode()).hexdigest()
