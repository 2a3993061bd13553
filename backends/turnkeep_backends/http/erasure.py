"""Erasure and sweeping, over an API that has no call for either."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from turnkeep._backend import Namespace, Owner, ThreadKey, Wait
from turnkeep._errors import DataError, QuotaError, UnsupportedError
from turnkeep._types import Item, Removed, SessionInfo
from turnkeep_backends import wire
from turnkeep_backends.http.api import Api, shared
from turnkeep_backends.http.catalog import Catalog, Claims
from turnkeep_backends.http.memory import RemoteMemory
from turnkeep_backends.http.records import Records
from turnkeep_backends.http.replies import parsing
from turnkeep_backends.http.sealing import envelope
from turnkeep_backends.http.sessions import Session, Sessions
from turnkeep_backends.http.state import RemoteState
from turnkeep_backends.http.transport import GatedError
from turnkeep_backends.wire import BOOKS

_OUT_OF_REACH = (
    "The service cannot list sessions or sources, so what other clients wrote under ones that "
    "Turnkeep never used may be left.",
    "The service cannot cancel extraction, so a fact from a recent turn may still appear. "
    "Erase again later.",
    "The service's own backups and logs are out of the API's reach.",
)
_UNLISTED_USERS = (
    "The service cannot list users, so those whom Turnkeep never wrote for may be left, and so "
    "may the facts of deleted threads that had no user."
)


@dataclass(frozen=True, slots=True)
class Erasure:
    api: Api
    catalog: Catalog
    claims: Claims
    sessions: Sessions
    state: RemoteState
    memory: RemoteMemory

    def user(self, owner: Owner) -> Removed:
        removed = Removed()
        try:
            for step in self._user(owner):
                removed += step
        except QuotaError:
            # Turnkeep's server needs no reads to erase it all, only to count the records.
            if not self.api.is_turnkeep():
                raise
        names = {"tenant_id": owner.tenant, "user_id": owner.user}
        return self._finish(removed, "users/erase", names, [owner])

    def _user(self, owner: Owner) -> Iterator[Removed]:
        tenant = shared(owner.tenant)
        registered = self.catalog.registered(owner.tenant)
        claims = self.claims.all(owner.tenant)
        sources = {source for _, source in registered}
        yield from self._stores(owner, sources, [key for key in claims if key.owner == owner])
        for source in sources - {BOOKS}:
            rows = self.api.items(tenant, source, ())
            owned = [row for row in rows if envelope(row.value).get("owner") == owner.user]
            yield from self._items(tenant, source, owned)
        for source in (source for user, source in registered if user == owner):
            if not self.api.is_turnkeep():
                # A process that has not noticed this erasure may write to the source again.
                with suppress(QuotaError):
                    self.catalog.register(tenant, source)
            self.catalog.unregister(owner, source)

    def tenant(self, tenant: str) -> Removed:
        removed, users = Removed(), set()
        try:
            registered, claims = self.catalog.registered(tenant), self.claims.all(tenant)
            users = {key.owner for key in (*claims, *self.catalog.entries(tenant))}
            users |= {owner for owner, _ in registered}
            sources = {source for _, source in registered}
            self.api.confirm(tenant)
            # The shared user is last, because it holds the lists that lead to the others.
            for owner in (*users - {shared(tenant)}, shared(tenant)):
                for step in self._stores(owner, sources, [k for k in claims if k.owner == owner]):
                    removed += step
        except QuotaError:
            if not self.api.is_turnkeep():
                raise
        finally:
            self.catalog.end_leases()
        removed = self._finish(removed, "tenants/erase", {"tenant_id": tenant}, users)
        return removed + Removed(not_removed=() if self.api.is_turnkeep() else (_UNLISTED_USERS,))

    def _finish(
        self, removed: Removed, route: str, names: Mapping[str, str], users: Iterable[Owner]
    ) -> Removed:
        """Have Turnkeep's server remove what the API does not reach, or else say what that is."""
        try:
            if self.api.is_turnkeep():
                return removed + self._at_the_server(route, names)
        except GatedError:
            removed = sum(map(self._facts, users), removed)
        notes = dict.fromkeys((*removed.not_removed, *_OUT_OF_REACH))
        return replace(removed, not_removed=tuple(notes))

    def _at_the_server(self, route: str, fields: Mapping[str, Any]) -> Removed:
        reply = self.api.transport.request("POST", f"{wire.PREFIX}/{route}", fields)
        with parsing("The count of what was removed"):
            return wire.read(Removed, reply.body)

    def _sessions(self, owner: Owner, claimed: Iterable[str]) -> dict[str, Session]:
        """Return those that this client wrote to. Turnkeep's server sees to the others."""
        sessions = {session_id: Session() for session_id in claimed}
        for session_id, session in self.sessions.of(owner).items():
            if session_id in sessions or not session.is_foreign:
                sessions[session_id] = session
        self.api.confirm(owner.tenant)
        return sessions

    def _stores(
        self, owner: Owner, sources: set[str], claims: Collection[ThreadKey]
    ) -> Iterator[Removed]:
        """Remove what is stored as this user's."""
        sessions = self._sessions(owner, [key.session_id for key in claims])
        # Turnkeep's server removes the facts at the end, with their versions and jobs.
        facts = not self.api.is_turnkeep()
        for session_id, session in sessions.items():
            yield self._session(owner, session_id, session, facts)
        for source in (sources | {"api"}) - {BOOKS}:
            yield from self._source(owner, source, facts)
        if facts:
            yield self._facts(owner)
        yield from (replace(step, items=0) for step in self._source(owner, BOOKS, facts))

    def _source(self, owner: Owner, source: str, facts: bool) -> Iterator[Removed]:
        for namespace in self.api.namespaces(owner, source):
            deleted = self.api.delete(owner, source, namespace, facts=facts)
            yield Removed(items=len(deleted.ids), facts=len(deleted.fact_ids))

    def _items(self, owner: Owner, source: str, rows: Iterable[Item]) -> Iterator[Removed]:
        keys: defaultdict[Namespace, list[str]] = defaultdict(list)
        for row in rows:
            keys[row.namespace].append(row.key)
        for namespace, names in keys.items():
            yield Removed(items=len(self.state.delete(owner, source, namespace, names, False).ids))

    def _facts(self, owner: Owner) -> Removed:
        ids = [fact.id for fact in self.memory.list(owner, None, 0, None, Wait(0))]
        forgotten = []
        with suppress(UnsupportedError):
            forgotten = self.memory.forget_all(owner, ids)
        left = len(set(ids) - set(forgotten))
        note = f"The service would not forget {left} of the facts of user {owner.user!r}."
        return Removed(facts=len(forgotten), not_removed=(note,) if left else ())

    def _session(self, owner: Owner, session_id: str, session: Session, facts: bool) -> Removed:
        count = 0
        for source in session.packs:
            # A damaged thread cannot be counted, and has to go all the same.
            with suppress(DataError):
                records = Records(self.api, ThreadKey(owner, source, session_id))
                records.refresh()
                count += len(records.ledger.records)
        deleted = self.sessions.remove(owner, session_id, None, facts)
        return Removed(
            sessions=1 if deleted.ids or session.packs.keys() & session.sources else 0,
            turns=len(deleted.ids),
            records=count,
            facts=len(deleted.fact_ids),
        )

    def sweep(self, tenant: str, idle: float | None) -> Iterator[Removed]:
        for owner, source in self.catalog.registered(tenant, expiring=True):
            expired = self.state.expired(owner, self.api.items(owner, source, ()))
            yield from self._items(owner, source, expired)
        if idle is not None:
            claims: dict[Owner, dict[str, Item]] = {
                k.owner: {} for k in self.catalog.entries(tenant)
            }
            for key, claim in self.claims.all(tenant).items():
                claims.setdefault(key.owner, {}).setdefault(key.session_id, claim)
            for owner, theirs in claims.items():
                yield from self._idle_sessions(owner, theirs, idle)
            if self.api.is_turnkeep():
                with suppress(GatedError):
                    yield self._at_the_server("tenants/sweep", {"tenant_id": tenant, "idle": idle})
        self.api.confirm(tenant)

    def _idle_sessions(
        self, owner: Owner, claims: Mapping[str, Item], idle: float
    ) -> Iterator[Removed]:
        def is_idle(times: Iterable[datetime]) -> bool:
            return all((datetime.now(UTC) - time).total_seconds() >= idle for time in times)

        for session_id, session in self._sessions(owner, claims).items():
            books = (*session.entries.values(), *session.packs.values(), claims.get(session_id))
            noted: tuple[Item | SessionInfo | None, ...] = (*books, session.held)
            if session.pinned or not is_idle(item.updated_at for item in noted if item):
                continue
            # The last turn by `seq` need not be the last one written, so it can only rule out.
            lists = (self.api.turns(owner, session_id, None, limit).rows for limit in (1, None))
            if all(is_idle(turn.created_at for turn in turns) for turns in lists):
                yield self._session(owner, session_id, session, owner.is_guest)
                self.catalog.remember(owner)
