"""History in the packed form: large turns in parts, and sessions found through the registry."""

import builtins
import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from turnkeep._backend import WORKING_SOURCE, NewTurn, Owner, ThreadKey
from turnkeep._errors import TurnkeepError
from turnkeep._types import Deleted, Hit, Item, SessionInfo, Turn
from turnkeep.threads import chat
from turnkeep.threads.marks import PLACES
from turnkeep_backends.conflicts import unknown_cursor
from turnkeep_backends.packed import turns as packed
from turnkeep_backends.packed.envelopes import envelope, pack_metadata
from turnkeep_backends.packed.layout import PIN
from turnkeep_backends.packed.registry import Registry
from turnkeep_backends.packed.sessions import PackedSessions
from turnkeep_backends.packed.store import PlainStore, in_parallel
from turnkeep_backends.packed.threads import PackedThread

_TURN_ID = re.compile(r"h_[0-9]{1,18}")


class PackedHistory:
    """All of `HistoryStore` but `search` and `summary`."""

    def __init__(self, store: PlainStore, registry: Registry, sessions: PackedSessions) -> None:
        self._store = store
        self._registry = registry
        self._sessions = sessions

    def append(
        self,
        owner: Owner,
        session_id: str,
        source: str,
        turns: Sequence[NewTurn],
        metadata: dict[str, Any] | None,
    ) -> builtins.list[Turn]:
        key = ThreadKey(owner, source, session_id)
        # Every time, because another process may have deleted the session. A repeat is free.
        entry = self._registry.add_session(key)
        outgoing = [encode(turn, key, entry) for turn in turns]
        upload = packed.Upload(self._store, key, outgoing)
        try:
            upload.send(pack_metadata(metadata))
        except TurnkeepError:
            upload.roll_back()
            raise
        return [
            replace(
                stored,
                content=turn.content,
                payload=turn.payload,
                # After a lost reply, the service says that it already had the turn.
                created=stored.created or sent.is_new,
            )
            if (stored.content, stored.payload)
            == (sent.fields["content"], sent.fields.get("payload"))
            else packed.restore(self._store, key, stored)
            for turn, sent, stored in zip(turns, outgoing, upload.stored, strict=True)
        ]

    def list(
        self,
        owner: Owner,
        session_id: str,
        source: str | None,
        limit: int | None,
        *,
        current: bool = False,
        before: str | None = None,
    ) -> builtins.list[Turn]:
        # The API reads only from the end, so any other page costs the whole session.
        asked = None if current or before else limit
        listed = self._store.turns(owner, session_id, source, asked).rows
        turns = visible(listed)
        if len(turns) < len(listed) == asked:
            turns = visible(self._store.turns(owner, session_id, source).rows)
        keys = {turn.id: (i, 0) for i, turn in enumerate(turns)}
        if current:
            turns = self._current(owner, turns, keys)
        if before is not None:
            if before not in keys:
                raise unknown_cursor()
            turns = [turn for turn in turns if keys[turn.id] < keys[before]]
        return [self.restore(owner, turn) for turn in turns[-(limit or len(turns)) :]]

    def _current(
        self, owner: Owner, turns: Sequence[Turn], keys: dict[str, tuple[int, int]]
    ) -> builtins.list[Turn]:
        """Return the current chat among a session's turns, and move their sort `keys` with them."""
        threads: defaultdict[ThreadKey, dict[str, int]] = defaultdict(dict)
        for i, turn in enumerate(turns):
            if ref := envelope(turn.payload).get("ref"):
                threads[ThreadKey(owner, turn.source, turn.session_id)][ref] = i
        hidden = {i for i, turn in enumerate(turns) if turn.role in chat.UNSEEN_ROLES}
        for key, stored in threads.items():
            places = chat.read_places(self._sessions.records(key, [PLACES + r for r in stored]))
            hidden |= {stored[ref] for ref in stored.keys() - chat.arrange(stored, places)}
            keys |= {turns[i].id: chat.position(ref, places, stored) for ref, i in stored.items()}
        shown = (turn for i, turn in enumerate(turns) if i not in hidden)
        return sorted(shown, key=lambda turn: keys[turn.id])

    def get(self, owner: Owner, turn_ids: Sequence[str]) -> builtins.list[Turn]:
        wanted = set(turn_ids)
        return [self.restore(owner, t) for t in visible(self._scan(owner)) if t.id in wanted]

    def restore(self, owner: Owner, turn: Turn) -> Turn:
        return packed.restore(self._store, ThreadKey(owner, turn.source, turn.session_id), turn)

    def restore_hits(self, owner: Owner, hits: Sequence[Hit[Turn]]) -> builtins.list[Hit[Turn]]:
        scores = {hit.item.id: hit.score for hit in hits}
        return [Hit(self.restore(owner, t), scores[t.id]) for t in visible(h.item for h in hits)]

    def _scan(self, owner: Owner, session_id: str | None = None) -> builtins.list[Turn]:
        """Return the turns of one session or of all, still in their envelopes."""
        if session_id is not None:
            return self._store.turns(owner, session_id, None).rows
        read = functools.partial(self._store.turns, owner, source=None, confirm=False)
        pages = in_parallel(read, self._sessions.of(owner, with_packs=False))
        self._store.confirm(owner.tenant)
        return [turn for page in pages for turn in page.rows]

    def sessions(
        self,
        owner: Owner,
        source: str | None,
        limit: int | None,
        offset: int,
        *,
        only: str | None = None,
    ) -> builtins.list[SessionInfo]:
        listed = self._sessions.of(owner, only=only)
        described = in_parallel(
            lambda name: self._sessions.describe(owner, name, listed[name]),
            (name for name, session in listed.items() if source in (None, *session.sources)),
        )
        self._store.confirm(owner.tenant)
        found = [info for info in described if info and source in (None, *info.sources)]
        return sorted(found, key=lambda info: info.updated_at, reverse=True)[offset:][:limit]

    def pin(self, owner: Owner, session_id: str, pinned: bool) -> None:
        key = ThreadKey(owner, PIN, session_id)
        if pinned:
            self._registry.add_session(key)
        else:
            self._registry.remove_session(key, [PIN])

    def delete_session(
        self, owner: Owner, session_id: str, source: str | None, delete_derived_facts: bool
    ) -> Deleted:
        return self._sessions.delete(owner, session_id, source, delete_derived_facts)

    def delete_turns(
        self, owner: Owner, ids: Sequence[str], source: str | None, delete_derived_facts: bool
    ) -> Deleted:
        def candidates() -> builtins.list[Turn]:
            # No route reads a turn by id.
            return self._scan(owner) if self._sessions.has_extras(owner) else []

        return self.delete_among(candidates, owner, ids, source, delete_derived_facts)

    def delete_among(
        self,
        candidates: Callable[[], Iterable[Turn]],
        owner: Owner,
        ids: Sequence[str],
        source: str | None,
        delete_derived_facts: bool,
    ) -> Deleted:
        """Delete turns. `candidates` must include those that have parts or belong to a thread."""
        if not (wanted := dict.fromkeys(filter(_TURN_ID.fullmatch, ids))):
            return Deleted()
        doomed: defaultdict[ThreadKey, builtins.list[Turn]] = defaultdict(builtins.list)
        try:
            for turn in candidates():
                if turn.id in wanted and source in (None, turn.source):
                    doomed[ThreadKey(owner, turn.source, turn.session_id)].append(turn)
            for key, turns in doomed.items():
                if of_thread := [turn for turn in turns if "ref" in envelope(turn.payload)]:
                    PackedThread(self._store, self._sessions, key).announce_removal(of_thread)
        finally:
            deleted = self._store.delete_turns(owner, [*wanted], source, delete_derived_facts)
        for key, turns in doomed.items():
            packed.delete_parts(self._store, key, [turn.payload for turn in turns])
        return deleted


def encode(turn: NewTurn, key: ThreadKey, entry: Item) -> packed.Outgoing:
    """Return a turn as it is stored in the session that has this entry in the registry."""
    scope = (*key.owner, key.source, key.session_id, entry.id, entry.created_at.isoformat())
    if turn.idempotency_key is not None:
        return packed.of_history(turn, packed.scoped_key(scope, turn.idempotency_key), is_new=False)
    if turn.seq is not None:
        # The service knows a repeat by its seq, role and content, whoever sent it first.
        return packed.of_history(turn, None, is_new=False)
    return packed.of_history(turn, packed.fresh_key(), is_new=True)


def visible(listed: Iterable[Turn]) -> list[Turn]:
    """Leave out probes, and the second copy of a ref that racing writers both stored."""
    shown: dict[object, Turn] = {}
    for turn in listed:
        about = envelope(turn.payload)
        if "probe" not in about and turn.source != WORKING_SOURCE:
            name = (turn.session_id, turn.source, about["ref"]) if "ref" in about else turn.id
            shown.setdefault(name, turn)
    return list(shown.values())
