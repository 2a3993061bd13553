"""A user's sessions, turn by turn."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from turnkeep import _check, _json
from turnkeep._async import async_twin
from turnkeep._backend import WORKING_SOURCE, HistoryStore, Wait
from turnkeep._calls import store_calls
from turnkeep._errors import ValidationError
from turnkeep._filters import Filter, compile_filter
from turnkeep._messages import read_turn, speaker_of
from turnkeep._scope import Scope
from turnkeep._types import Deleted, Hit, SessionInfo, Turn, with_names

if TYPE_CHECKING:
    from turnkeep.threads.thread import Thread

MAX_DETAIL_BYTES = 2**20
_MAX_PARALLEL_CALLS = 128


@store_calls
class History:
    """Turns come back exactly as they were written, in order, and never as memories."""

    def __init__(self, scope: Scope, open_thread: Callable[..., Thread]) -> None:
        self._open_thread = open_thread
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
        owner = self._scope.owner
        return replace(turn, speaker=owner.speaker_named(speaker_of(turn.payload)) or owner.user)

    @_check.checks_flags
    def list(
        self,
        session_id: str,
        *,
        source: str | None = None,
        limit: int | None = None,
        current: bool = False,
        before: str | None = None,
    ) -> builtins.list[Turn]:
        """Return a session's turns, oldest first, or by `seq` where they have one.

        `limit` keeps the last so many; None or 0 keeps all. With no `source`, all are read.
        `current` reads the chat as its user sees it: the live branch with its summarised and
        trimmed turns, and no abandoned edits, regenerated replies, sub-agents or system prompts.
        `before` is the id of one of the session's turns, such as the first of the last page.
        """
        read = partial(
            self._store.list,
            self._scope.owner,
            _check.name(session_id, "session_id"),
            _source(source),
            current=current,
        )
        limit = _check.limit(limit) or None
        before = None if before is None else _check.name(before, "before")
        turns = with_names(read(limit, before=before))
        # A page may start between a call and its result.
        results = (result for turn in turns for result in turn.tool_results)
        if len(turns) == limit and any(r.call_id and not r.name for r in results):
            turns = with_names(read(_MAX_PARALLEL_CALLS, before=turns[0].id) + turns)[-len(turns) :]
        return [self._with_speaker(turn) for turn in turns]

    def get(self, ids: Iterable[str]) -> builtins.list[Turn]:
        """Return the turns with these ids, such as a fact's `source_ids`, in the order given.

        An id that is not of one of this user's turns is left out.
        """
        if not (wanted := [*dict.fromkeys(_check.names(ids, "ids"))]):
            return []
        found = {turn.id: turn for turn in self._store.get(self._scope.owner, wanted)}
        return with_names(self._with_speaker(found[id]) for id in wanted if id in found)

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
        self,
        *,
        source: str | None = None,
        limit: int | None = 100,
        offset: int = 0,
        filter: Filter | None = None,
    ) -> builtins.list[SessionInfo]:
        """Return the user's sessions, last written first.

        `filter` tests their metadata as `State.list` tests values, and applies before the limit.
        """
        read = partial(self._store.sessions, self._scope.owner, _source(source))
        limit, offset = _check.limit(limit), _check.count(offset, "offset")
        if (passes := compile_filter(filter)) is None:
            return read(limit, offset)
        return [info for info in read(None, 0) if passes(info.metadata)][offset:][:limit]

    def session(self, session_id: str) -> SessionInfo | None:
        """Return one session as `sessions` lists it, or None."""
        only = _check.name(session_id, "session_id")
        return next(iter(self._store.sessions(self._scope.owner, None, 1, 0, only=only)), None)

    def summary(self, session_id: str) -> str:
        """Return a short summary of a session, or "" if it has no turns."""
        return self._store.summary(self._scope.owner, _check.name(session_id, "session_id"))

    @_check.checks_flags
    def update(
        self,
        session_id: str,
        *,
        title: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        remember: bool | None = None,
    ) -> None:
        """Change a session's settings, before or after its first turn. None leaves one as it is.

        `title` and `metadata` replace the old ones, so `""` and `{}` remove them.

        With `remember=False` it keeps its transcript and teaches nothing, and what it has taught
        is taken back. `True` restores that, but turns that were said meanwhile are never learnt.
        """
        scope, session_id = self._scope, _check.name(session_id, "session_id")
        changes: dict[str, Any] = {}
        if title is not None:
            changes["title"] = _check.text(title, "title") or None
        if metadata is not None:
            changes["metadata"] = _check.metadata(metadata)
        for name, value in changes.items():
            if (size := len(_json.encode(value))) > MAX_DETAIL_BYTES:
                raise ValidationError(
                    f"{name} is {size:,} bytes; the limit is {MAX_DETAIL_BYTES:,}"
                )
        if remember is None and not changes:
            raise ValidationError("Give a setting to change: title, metadata or remember")

        if remember is not None:
            scope.threads.send_held(scope.owner, session_id)
            self._store.update(scope.owner, session_id, remember=remember)
            scope.recalls.clear()
        if changes:
            self.details_thread(session_id).update(lambda draft: draft.update_details(changes))

    def details_thread(self, session_id: str) -> Thread:
        """Return the thread that holds a session's title and metadata, for a conditional change."""
        return self._open_thread(session_id, source=WORKING_SOURCE)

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
    aget = async_twin(get)
    asession = async_twin(session)
    asearch = async_twin(search)
    asessions = async_twin(sessions)
    asummary = async_twin(summary)
    aupdate = async_twin(update)
    apin = async_twin(pin)
    adelete = async_twin(delete)


def _source(source: str | None) -> str | None:
    return None if source is None else _check.label(source, "source")
