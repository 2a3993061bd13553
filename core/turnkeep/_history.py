"""A user's sessions, turn by turn."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from turnkeep import _check
from turnkeep._async import async_twin
from turnkeep._backend import HistoryStore, Wait
from turnkeep._errors import ValidationError
from turnkeep._messages import read_turn, speaker_of
from turnkeep._scope import Scope
from turnkeep._types import Deleted, Hit, SessionInfo, Turn


class History:
    """Turns come back exactly as they were written, in order, and never as memories."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    @property
    def _store(self) -> HistoryStore:
        return self._scope.backend.history

    @_check.checks_flags
    def append(
        self,
        session_id: str,
        turns: Iterable[Mapping[str, Any]],
        *,
        source: str = "api",
        extract: bool = True,
        metadata: Mapping[str, Any] | None = None,
    ) -> builtins.list[Turn]:
        """Add turns to a session, and return one `Turn` for each.

        A turn is a dict of `role` and `content`, and optionally `seq`, `occurred_at`, `payload`
        and `idempotency_key`; or an OpenAI- or Anthropic-style message, which is kept whole as
        the payload. One with a known `idempotency_key`, or a known `seq`, role and content, is
        not stored again: the stored one is returned, with `created` false.

        With `extract`, facts are drawn from the user's turns in the background, and carry the
        scalar values of `metadata`. A user message's `name` is its speaker. If any turn is
        invalid, none is stored.
        """
        session_id, source = _check.name(session_id, "session_id"), _check.label(source, "source")
        checked = [
            read_turn(turn, f"turns[{i}]", extract=extract)
            for i, turn in enumerate(_check.many(turns, "turns"))
        ]
        details = _check.metadata(metadata)
        if not checked:
            return []
        stored = self._store.append(self._scope.owner, session_id, source, checked, details)
        return [self._with_speaker(turn) for turn in stored]

    def _with_speaker(self, turn: Turn) -> Turn:
        if turn.role != "user" or turn.speaker:
            return turn
        return replace(turn, speaker=speaker_of(turn.payload) or self._scope.user)

    def list(
        self, session_id: str, *, source: str | None = None, limit: int | None = None
    ) -> builtins.list[Turn]:
        """Return a session's turns, oldest first, or by `seq` where they have one.

        `limit` keeps the last so many; None or 0 keeps all. With no `source`, all are read.
        """
        turns = self._store.list(
            self._scope.owner,
            _check.name(session_id, "session_id"),
            _source(source),
            _check.limit(limit) or None,
        )
        return [self._with_speaker(turn) for turn in turns]

    def search(
        self, query: str, *, session_id: str | None = None, limit: int = 10, wait: float = 2.0
    ) -> builtins.list[Hit[Turn]]:
        """Find turns by words and meaning, best first, in one session or in all of the user's.

        Waits up to `wait` seconds for new turns to be embedded; until then words find them.
        """
        hits = self._store.search(
            self._scope.owner,
            _check.query(query),
            None if session_id is None else _check.name(session_id, "session_id"),
            _check.count(limit, "limit"),
            Wait(_check.seconds(wait, "wait")),
        )
        return [Hit(self._with_speaker(hit.item), hit.score) for hit in hits]

    def sessions(
        self, *, source: str | None = None, limit: int | None = 100, offset: int = 0
    ) -> builtins.list[SessionInfo]:
        """Return the user's sessions, last written first."""
        return self._store.sessions(
            self._scope.owner, _source(source), _check.limit(limit), _check.count(offset, "offset")
        )

    def summary(self, session_id: str) -> str:
        """Return a short summary of a session, or "" if it has no turns."""
        return self._store.summary(self._scope.owner, _check.name(session_id, "session_id"))

    @_check.checks_flags
    def update(self, session_id: str, *, remember: bool | None = None) -> None:
        """Change a session's settings, before or after its first turn.

        With `remember=False` it keeps its transcript and teaches nothing, and what it has taught
        is taken back. `True` restores that, but turns that were said meanwhile are never learnt.
        """
        scope, session_id = self._scope, _check.name(session_id, "session_id")
        if remember is None:
            raise ValidationError("Give a setting to change: remember")
        scope.threads.send_held(scope.owner, session_id)
        self._store.update(scope.owner, session_id, remember=remember)
        scope.recalls.clear()

    @_check.checks_flags
    def pin(self, session_id: str, *, pinned: bool = True) -> None:
        """Keep `Keep.sweep` from removing a session, or with `pinned=False` allow it again."""
        self._store.pin(self._scope.owner, _check.name(session_id, "session_id"), pinned)

    @_check.checks_flags
    def delete(
        self,
        session_id: str | None = None,
        *,
        ids: Iterable[str] | None = None,
        source: str | None = None,
        delete_derived_facts: bool = False,
    ) -> Deleted:
        """Delete a session with its threads and working memory, or the turns with `ids`.

        Facts stay unless `delete_derived_facts` is set, which removes those that rest on the
        deleted turns alone, even if the session had been deleted already.
        """
        if (session_id is None) == (ids is None):
            raise ValidationError("Give either session_id or ids, not both or neither")
        scope, source = self._scope, _source(source)
        if session_id is None:
            turn_ids = _check.names(ids, "ids")
            deleted = self._store.delete_turns(scope.owner, turn_ids, source, delete_derived_facts)
            scope.threads.invalidate(scope.owner)
        else:
            session_id = _check.name(session_id, "session_id")
            with scope.threads.discarding(*scope.owner, session_id, source):
                deleted = self._store.delete_session(
                    scope.owner, session_id, source, delete_derived_facts
                )
        if delete_derived_facts:
            scope.recalls.clear()
        return deleted

    aappend = async_twin(append)
    alist = async_twin(list)
    asearch = async_twin(search)
    asessions = async_twin(sessions)
    asummary = async_twin(summary)
    aupdate = async_twin(update)
    apin = async_twin(pin)
    adelete = async_twin(delete)


def _source(source: str | None) -> str | None:
    return None if source is None else _check.label(source, "source")
