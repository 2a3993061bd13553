"""History in rows, with the turns and sessions that are in the packed form."""

import builtins
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from turnkeep._backend import NewTurn, Owner, ThreadKey, Wait
from turnkeep._types import Deleted, Hit, SessionInfo, Turn
from turnkeep_backends.packed.envelopes import has_envelope
from turnkeep_backends.packed.history import encode
from turnkeep_backends.sql import users
from turnkeep_backends.sql.history import SqlHistory
from turnkeep_backends.sql.packed.data import PackedData
from turnkeep_backends.sql.removal import Removal
from turnkeep_backends.sql.search import Search
from turnkeep_backends.sql.tables import Tables
from turnkeep_backends.sql.turns import open_session

_SOURCES = f"SELECT source FROM sessions WHERE user_id = {users.ID} AND name = ?"
_PINNED = f"SELECT name FROM sessions WHERE user_id = {users.ID} AND pinned = 1"


class EitherHistory(SqlHistory):
    def __init__(
        self, tables: Tables, search: Search, removal: Removal, packed: PackedData
    ) -> None:
        super().__init__(tables, search, removal)
        self._packed = packed

    def append(
        self,
        owner: Owner,
        session_id: str,
        source: str,
        turns: Sequence[NewTurn],
        metadata: dict[str, Any] | None,
    ) -> builtins.list[Turn]:
        key = ThreadKey(owner, source, session_id)
        if any(has_envelope(turn.payload) for turn in turns) and self._is_packed(key):
            # In such a session, a payload that looks like an envelope has to go inside one.
            with self._packed.transaction(owner):
                return self._packed.history.append(owner, session_id, source, turns, metadata)
        may_repeat = any(turn.idempotency_key or turn.seq is not None for turn in turns)
        if not (may_repeat and self._packed.has_entry(key)):
            return super().append(owner, session_id, source, turns, metadata)
        with self._db.write() as tx:
            session = open_session(tx, users.lock(tx, owner).id, session_id, source)
            entry = self._packed.registry.sessions(*owner, session_id).get(key)
            # The packed form has other keys, and other content if it is long. A repeat of a turn
            # that is stored so goes as that turn, to be recognised.
            sent = []
            for turn in turns:
                fields = encode(turn, key, entry).fields if entry else {"content": turn.content}
                twin = replace(
                    turn, content=fields["content"], idempotency_key=fields.get("idempotency_key")
                )
                sent.append(twin if self._find(tx, session, twin) else turn)
            stored = super().append(owner, session_id, source, sent, metadata)
        return [t if t.created else self._packed.history.restore(owner, t) for t in stored]

    def _any_packed(self, owner: Owner, turns: Sequence[Turn]) -> bool:
        """A payload that was written straight to a row may only look like an envelope."""
        keys = {ThreadKey(owner, t.source, t.session_id) for t in turns if has_envelope(t.payload)}
        return any(map(self._is_packed, keys))

    def _has_packs(self, owner: Owner, session_id: str) -> bool:
        sources = (source for (source,) in self._db.query(_SOURCES, *owner, session_id))
        return any(self._packed.has_packs(ThreadKey(owner, s, session_id)) for s in sources)

    def _is_packed(self, key: ThreadKey) -> bool:
        return self._packed.has_packs(key) or self._packed.has_entry(key)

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
        turns = super().list(owner, session_id, source, limit, current=current, before=before)
        # An edit in packs may be stored after the page in which it is shown.
        if self._any_packed(owner, turns) or (current and self._has_packs(owner, session_id)):
            return self._packed.history.list(
                owner, session_id, source, limit, current=current, before=before
            )
        return turns

    def get(self, owner: Owner, turn_ids: Sequence[str]) -> builtins.list[Turn]:
        restore = self._packed.history.restore
        turns = super().get(owner, turn_ids)
        return [restore(owner, t) if self._any_packed(owner, [t]) else t for t in turns]

    def search(
        self, owner: Owner, query: str, session_id: str | None, limit: int, wait: Wait
    ) -> builtins.list[Hit[Turn]]:
        hits = super().search(owner, query, session_id, limit, wait)
        if self._any_packed(owner, [hit.item for hit in hits]):
            return self._packed.history.restore_hits(owner, hits)
        return hits

    def sessions(
        self,
        owner: Owner,
        source: str | None,
        limit: int | None,
        offset: int,
        *,
        only: str | None = None,
    ) -> builtins.list[SessionInfo]:
        if not self._packed.in_tenant(owner.tenant):
            return super().sessions(owner, source, limit, offset, only=only)
        # A thread that has only packs is not among the sessions in rows, but its pin can be.
        pinned = {name for (name,) in self._db.query(_PINNED, *owner)}
        found = self._packed.history.sessions(owner, source, limit, offset, only=only)
        return [replace(info, pinned=info.pinned or info.id in pinned) for info in found]

    def pin(self, owner: Owner, session_id: str, pinned: bool) -> None:
        super().pin(owner, session_id, pinned)
        if not pinned and self._packed.in_tenant(owner.tenant):
            self._packed.history.pin(owner, session_id, pinned)

    def delete_session(
        self, owner: Owner, session_id: str, source: str | None, delete_derived_facts: bool
    ) -> Deleted:
        if not self._packed.in_tenant(owner.tenant):
            return super().delete_session(owner, session_id, source, delete_derived_facts)
        with self._packed.transaction(owner):
            return self._packed.sessions.remove(owner, session_id, source, delete_derived_facts)

    def delete_turns(
        self, owner: Owner, ids: Sequence[str], source: str | None, delete_derived_facts: bool
    ) -> Deleted:
        if not self._packed.in_tenant(owner.tenant):
            return super().delete_turns(owner, ids, source, delete_derived_facts)

        with self._packed.transaction(owner):
            return self._packed.history.delete_among(
                lambda: self._by_id(owner, ids), owner, ids, source, delete_derived_facts
            )
