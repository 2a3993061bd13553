"""History over the documented routes. What the service does not do itself is done here."""

import builtins
import functools
import itertools
import re
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from turnkeep._backend import WORKING_SOURCE, NewTurn, Owner, ThreadKey, Wait
from turnkeep._errors import TurnkeepError
from turnkeep._types import Deleted, Hit, SessionInfo, Turn
from turnkeep_backends.http import turns as wire
from turnkeep_backends.http.api import Api, in_parallel
from turnkeep_backends.http.catalog import Catalog
from turnkeep_backends.http.ranking import embed_all
from turnkeep_backends.http.replies import parsing
from turnkeep_backends.http.sealing import envelope, pack_metadata, preview
from turnkeep_backends.http.sessions import Sessions
from turnkeep_backends.http.threads import RemoteThread
from turnkeep_backends.wire import MAX_WAIT, PIN, read_hit
from turnkeep_memory.search.cache import IndexCache
from turnkeep_memory.search.embedder import Embedding
from turnkeep_memory.search.index import Index
from turnkeep_memory.search.summary import summarise
from turnkeep_memory.search.turns import put_turn, rank_turns, turn_query

_TURN_ID = re.compile(r"h_[0-9]{1,18}")


class RemoteHistory:
    def __init__(
        self, api: Api, catalog: Catalog, sessions: Sessions, embedding: Embedding
    ) -> None:
        self._api = api
        self._catalog = catalog
        self._sessions = sessions
        self._embedding = embedding
        self.indexes: IndexCache[Index[str]] = IndexCache()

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
        entry = self._catalog.enter(key)
        scope = (*owner, source, session_id, entry.id, entry.created_at.isoformat())
        outgoing = [_outgoing(turn, scope) for turn in turns]
        sending = wire.Sending(self._api, key, outgoing)
        try:
            sending.send(pack_metadata(metadata))
        except TurnkeepError:
            sending.take_back()
            raise
        return [
            replace(
                stored,
                content=turn.content,
                payload=turn.payload,
                # After a lost reply, the service says that it already had the turn.
                created=stored.created or sent.is_new,
            )
            if (stored.content, stored.payload) == (sent.wire["content"], sent.wire.get("payload"))
            else wire.restore(self._api, key, stored)
            for turn, sent, stored in zip(turns, outgoing, sending.stored, strict=True)
        ]

    def list(
        self, owner: Owner, session_id: str, source: str | None, limit: int | None
    ) -> builtins.list[Turn]:
        listed = self._api.turns(owner, session_id, source, limit).rows
        shown = _shown(listed)
        if len(shown) < len(listed) == limit:
            shown = _shown(self._api.turns(owner, session_id, source).rows)[-len(listed) :]
        return [self._restore(owner, turn) for turn in shown]

    def _restore(self, owner: Owner, turn: Turn) -> Turn:
        return wire.restore(self._api, ThreadKey(owner, turn.source, turn.session_id), turn)

    def _scan(self, owner: Owner, session_id: str | None = None) -> builtins.list[Turn]:
        """Return the turns of one session or of all, as they are on the wire."""
        if session_id is not None:
            return self._api.turns(owner, session_id, None).rows
        read = functools.partial(self._api.turns, owner, source=None, confirm=False)
        pages = in_parallel(read, self._sessions.of(owner, with_packs=False))
        self._api.confirm(owner.tenant)
        return [turn for page in pages for turn in page.rows]

    def search(
        self, owner: Owner, query: str, session_id: str | None, limit: int, wait: Wait
    ) -> builtins.list[Hit[Turn]]:
        if not limit or not query.strip():
            return []
        # The server cannot stand in for an embedder that the caller chose.
        asked = {"turns": True, "session_id": session_id, "limit": limit}
        options = self._api.asking(wait, **asked) if self._embedding.is_default else {}
        body = self._api.ask("/v1/memory/query", owner, {"prompt": preview(query)}, options)
        if body is None:
            return self._search_here(owner, query, session_id, limit)
        with parsing("A list of turns"):
            hits = {hit.item.id: hit for hit in (read_hit(Turn, row) for row in body["turns"])}
        shown = _shown(hit.item for hit in hits.values())
        return [Hit(self._restore(owner, turn), hits[turn.id].score) for turn in shown]

    def _search_here(
        self, owner: Owner, query: str, session_id: str | None, limit: int
    ) -> builtins.list[Hit[Turn]]:
        # A service that restores a backup gives out the same ids again.
        turns = {f"{t.id} {t.created_at}": t for t in _shown(self._scan(owner, session_id))}
        with self.indexes.use((owner, session_id), Index) as index:
            for gone in [name for name in index if name not in turns]:
                index.remove(gone)
            new = [self._restore(owner, t) for name, t in turns.items() if name not in index]
            new = sorted((t for t in new if t.content.strip()), key=lambda t: t.created_at)
            texts = [turn.content for turn in new]
            for turn, vector in zip(new, embed_all(self._embedding, texts), strict=True):
                put_turn(
                    index,
                    f"{turn.id} {turn.created_at}",
                    session=turn.session_id,
                    role=turn.role,
                    content=turn.content,
                    occurred_at=turn.occurred_at or turn.created_at,
                    vector=vector,
                )
            matches = index.match(turn_query(query, self._embedding.query(query)))
            best = builtins.list(itertools.islice(rank_turns(matches), limit))
        return [Hit(self._restore(owner, turns[name]), score) for name, score in best]

    def summary(self, owner: Owner, session_id: str) -> str:
        # The server may have to wait for its LLM.
        options = self._api.asking(Wait(MAX_WAIT), summary=True)
        fields = {"session_id": session_id, "limit": 1}
        if (body := self._api.ask("/v1/history/list", owner, fields, options)) is not None:
            with parsing("A summary"):
                return str(body["summary"])
        return summarise((t.role, t.content) for t in self.list(owner, session_id, None, None))

    def sessions(
        self, owner: Owner, source: str | None, limit: int | None, offset: int
    ) -> builtins.list[SessionInfo]:
        listed = self._sessions.of(owner)
        described = in_parallel(
            lambda name: self._sessions.describe(owner, name, listed[name]),
            (name for name, session in listed.items() if source in (None, *session.sources)),
        )
        self._api.confirm(owner.tenant)
        found = [info for info in described if info and source in (None, *info.sources)]
        return sorted(found, key=lambda info: info.updated_at, reverse=True)[offset:][:limit]

    def pin(self, owner: Owner, session_id: str, pinned: bool) -> None:
        key = ThreadKey(owner, PIN, session_id)
        if pinned:
            self._catalog.enter(key)
        else:
            self._catalog.strike(key, [PIN])

    def delete_session(
        self, owner: Owner, session_id: str, source: str | None, delete_derived_facts: bool
    ) -> Deleted:
        self.indexes.drop(lambda key: key in ((owner, None), (owner, session_id)))
        return self._sessions.delete(owner, session_id, source, delete_derived_facts)

    def delete_turns(
        self, owner: Owner, ids: Sequence[str], source: str | None, delete_derived_facts: bool
    ) -> Deleted:
        if not (wanted := dict.fromkeys(filter(_TURN_ID.fullmatch, ids))):
            return Deleted()
        # No route reads a turn by id, and these may have parts or belong to threads.
        doomed: dict[ThreadKey, builtins.list[Turn]] = {}
        try:
            for turn in self._scan(owner) if self._sessions.has_extras(owner) else ():
                if turn.id in wanted and source in (None, turn.source):
                    key = ThreadKey(owner, turn.source, turn.session_id)
                    doomed.setdefault(key, []).append(turn)
            for key, turns in doomed.items():
                if of_thread := [turn for turn in turns if "ref" in envelope(turn.payload)]:
                    RemoteThread(self._api, self._sessions, key).announce_removal(of_thread)
        finally:
            deleted = self._api.delete_turns(owner, [*wanted], source, delete_derived_facts)
        for key, turns in doomed.items():
            wire.delete_parts(self._api, key, [turn.payload for turn in turns])
        return deleted


def _outgoing(turn: NewTurn, scope: Sequence[str]) -> wire.Outgoing:
    if turn.idempotency_key is not None:
        return wire.of_history(turn, wire.scoped_key(scope, turn.idempotency_key), is_new=False)
    if turn.seq is not None:
        # The service knows a repeat by its seq, role and content, whoever sent it first.
        return wire.of_history(turn, None, is_new=False)
    return wire.of_history(turn, wire.scoped_key([secrets.token_hex()], None), is_new=True)


def _shown(listed: Iterable[Turn]) -> list[Turn]:
    """Leave out probes, and the second copy of a ref that racing writers both stored."""
    shown: dict[object, Turn] = {}
    for turn in listed:
        about = envelope(turn.payload)
        if "probe" not in about and turn.source != WORKING_SOURCE:
            name = (turn.session_id, turn.source, about["ref"]) if "ref" in about else turn.id
            shown.setdefault(name, turn)
    return list(shown.values())
