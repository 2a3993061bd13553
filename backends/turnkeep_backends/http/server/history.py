"""History on `turnkeep serve`."""

import builtins
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from turnkeep._backend import NewTurn, Owner, Wait
from turnkeep._types import Deleted, Hit, SessionInfo, Turn
from turnkeep_backends import wire
from turnkeep_backends.http.api import Api, waiting
from turnkeep_backends.http.turn_index import TurnIndex
from turnkeep_backends.packed.store import in_parallel
from turnkeep_backends.packed.turns import fresh_key
from turnkeep_backends.wire import parsing


class ServerHistory:
    def __init__(self, api: Api, index: TurnIndex) -> None:
        self._api = api
        self.index = index

    def append(
        self,
        owner: Owner,
        session_id: str,
        source: str,
        turns: Sequence[NewTurn],
        metadata: dict[str, Any] | None,
    ) -> builtins.list[Turn]:
        keyless = [turn.idempotency_key is None and turn.seq is None for turn in turns]
        sent = [
            replace(turn, idempotency_key=fresh_key()) if is_new else turn
            for turn, is_new in zip(turns, keyless, strict=True)
        ]
        self._api.tenants.add(owner.tenant)
        fields: dict[str, Any] = {"source": source, "turns": sent, "metadata": metadata}
        body = self._api.call("history/append", owner, session_id=session_id, **fields).body
        with parsing("The reply to an append"):
            stored = [
                wire.read(Turn, {**row, "created": row["created"] or is_new})
                for row, is_new in zip(body["turns"], keyless, strict=True)
            ]
        self._api.meter.count(adds=wire.cost_of_append(stored))
        return stored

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
        body = self._api.read(
            "history/list",
            owner,
            session_id=session_id,
            source=source,
            limit=limit,
            current=current,
            before=before,
        )
        with parsing("A list of turns"):
            return [wire.read(Turn, row) for row in body["turns"]]

    def get(self, owner: Owner, turn_ids: Sequence[str]) -> builtins.list[Turn]:
        body = self._api.read("history/get", owner, ids=turn_ids)
        with parsing("A list of turns"):
            return [wire.read(Turn, row) for row in body["turns"]]

    def search(
        self, owner: Owner, query: str, session_id: str | None, limit: int, wait: Wait
    ) -> builtins.list[Hit[Turn]]:
        if not limit or not query.strip():
            return []
        if self.index.is_required:
            return self.index.search(owner, session_id, self._scan(owner, session_id), query, limit)
        fields = {"query": query, "session_id": session_id, "limit": limit} | waiting(wait)
        body = self._api.read("history/search", owner, **fields)
        with parsing("A list of turns"):
            return [wire.read_hit(Turn, row) for row in body["hits"]]

    def _scan(self, owner: Owner, session_id: str | None) -> builtins.list[Turn]:
        names = [session_id] if session_id else [s.id for s in self.sessions(owner, None, None, 0)]
        lists = in_parallel(lambda name: self.list(owner, name, None, None), names)
        return [turn for turns in lists for turn in turns]

    def summary(self, owner: Owner, session_id: str) -> str:
        # The server may have to wait for its LLM.
        body = self._api.read("history/summary", owner, session_id=session_id, waits=wire.MAX_WAIT)
        with parsing("A summary"):
            return str(body["summary"])

    def sessions(
        self,
        owner: Owner,
        source: str | None,
        limit: int | None,
        offset: int,
        *,
        only: str | None = None,
    ) -> builtins.list[SessionInfo]:
        body = self._api.read(
            "history/sessions", owner, source=source, limit=limit, offset=offset, session_id=only
        )
        with parsing("A list of sessions"):
            return [wire.read(SessionInfo, info) for info in body["sessions"]]

    def pin(self, owner: Owner, session_id: str, pinned: bool) -> None:
        self._api.call("history/pin", owner, session_id=session_id, pinned=pinned)

    def update(self, owner: Owner, session_id: str, *, remember: bool) -> None:
        self._api.call("history/update", owner, session_id=session_id, remember=remember)

    def delete_session(
        self, owner: Owner, session_id: str, source: str | None, delete_derived_facts: bool
    ) -> Deleted:
        self.index.drop_session(owner, session_id)
        return self._delete(owner, source, delete_derived_facts, session_id=session_id)

    def delete_turns(
        self, owner: Owner, ids: Sequence[str], source: str | None, delete_derived_facts: bool
    ) -> Deleted:
        return self._delete(owner, source, delete_derived_facts, ids=ids) if ids else Deleted()

    def _delete(self, owner: Owner, source: str | None, facts: bool, **which: Any) -> Deleted:
        body = self._api.call(
            "history/delete", owner, source=source, delete_derived_facts=facts, **which
        ).body
        with parsing("The reply to a delete"):
            return wire.read(Deleted, body)
