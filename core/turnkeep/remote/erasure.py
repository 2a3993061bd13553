"""Erasure and sweeping, over an API that has no call for either."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

from turnkeep import _wire
from turnkeep._backend import Namespace, Owner, ThreadKey, Wait
from turnkeep._errors import DataError, QuotaError, UnsupportedError
from turnkeep._types import Item, Removed
from turnkeep.remote.api import BOOKS, Api, parsing, shared
from turnkeep.remote.catalog import Catalog, Claims
from turnkeep.remote.memory import RemoteMemory
from turnkeep.remote.records import Records
from turnkeep.remote.sealing import envelope
from turnkeep.remote.sessions import Session, Sessions
from turnkeep.remote.state import RemoteState

_UNLISTED = (
    "The service cannot list sessions or sources, so what other clients wrote under ones that "
    "Turnkeep never used may be left."
)
_UNLISTED_USERS = (
    "The service cannot list users, so those whom Turnkeep never wrote for may be left, and so "
    "may the facts of deleted threads that had no user."
)
_LATE_FACTS = (
    "The service cannot cancel extraction, so a fact from a recent turn may still appear. "
    "Erase again later."
)
_COPIES = "The service's own backups and logs are out of the API's reach."
_NO_RETRIEVALS = (
    "The plan has no retrievals left, so the tenant's items that this user owns, and the ids of "
    "their sessions, could not be found. Erase again when it has."
)

Counts = Counter[str]


@dataclasses.dataclass(frozen=True, slots=True)
class Erasure:
    api: Api
    catalog: Catalog
    claims: Claims
    sessions: Sessions
    state: RemoteState
    memory: RemoteMemory

    def user(self, owner: Owner) -> Removed:
        counts, notes = Counts(), []
        try:
            registered = self.catalog.registered(owner.tenant)
            claimed = [key for key in self.claims.all(owner.tenant) if key.owner == owner]
            sources = {source for _, source in registered}
            self._owned_items(owner, sources, counts)
            notes += self._user(owner, sources, claimed, counts)
            for source in (source for user, source in registered if user == owner):
                if not self.api.is_turnkeep():
                    # A process that has not noticed this erasure may write to the source again.
                    with suppress(QuotaError):
                        self.catalog.register(shared(owner.tenant), source)
                self.catalog.unregister(owner, source)
        except QuotaError:
            if not self.api.is_turnkeep():
                raise
            notes.append(_NO_RETRIEVALS)
        body = {"tenant_id": owner.tenant, "user_id": owner.user}
        return self._finish("users/erase", body, counts, notes)

    def tenant(self, tenant: str) -> Removed:
        counts, notes = Counts(), []
        try:
            registered, claimed = self.catalog.registered(tenant), self.claims.all(tenant)
            users = {key.owner for key in (*claimed, *self.catalog.entries(tenant))}
            users |= {owner for owner, _ in registered}
            sources = {source for _, source in registered}
            self.api.confirm(tenant)
            # The shared user is last, because it holds the lists that lead to the others.
            for owner in (*users - {shared(tenant)}, shared(tenant)):
                notes += self._user(
                    owner, sources, [k for k in claimed if k.owner == owner], counts
                )
        except QuotaError:
            if not self.api.is_turnkeep():
                raise
        self.catalog.end_leases()
        notes += [] if self.api.is_turnkeep() else [_UNLISTED_USERS]
        return self._finish("tenants/erase", {"tenant_id": tenant}, counts, notes)

    def _finish(self, route: str, body: object, counts: Counts, notes: list[str]) -> Removed:
        """Have Turnkeep's server remove what the API does not reach, or else say what that is."""
        if self.api.is_turnkeep():
            reply = self.api.transport.request("POST", f"{_wire.PREFIX}/{route}", body)
            with parsing("The result of an erasure"):
                rest = dataclasses.asdict(_wire.read(Removed, reply.body))
            notes = [*notes, *rest.pop("not_removed")]
            counts.update(rest)
        else:
            notes = [*notes, _UNLISTED, _LATE_FACTS, _COPIES]
        return _removed(counts, notes)

    def _owned_items(self, owner: Owner, sources: set[str], counts: Counts) -> None:
        tenant = shared(owner.tenant)
        for source in sources - {BOOKS}:
            rows = self.api.items(tenant, source, ())
            owned = [row for row in rows if envelope(row.value).get("owner") == owner.user]
            self._delete_items(tenant, source, owned, counts)

    def _delete_items(self, owner: Owner, source: str, rows: list[Item], counts: Counts) -> None:
        keys: defaultdict[Namespace, list[str]] = defaultdict(list)
        for row in rows:
            keys[row.namespace].append(row.key)
        for namespace, names in keys.items():
            counts["items"] += len(self.state.delete(owner, source, namespace, names, False).ids)

    def _user(
        self, owner: Owner, sources: set[str], claimed: list[ThreadKey], counts: Counts
    ) -> list[str]:
        """Remove what is stored as this user's, and return what could not be."""
        api = self.api
        # Turnkeep's server removes the facts in the end, with their versions and jobs.
        facts = not api.is_turnkeep()
        sessions = {key.session_id: Session() for key in claimed} | self.sessions.of(owner)
        api.confirm(owner.tenant)
        for session_id, session in sessions.items():
            self._session(owner, session_id, session, facts, counts)
        notes: list[str] = []
        for source in (*(sources | {"api"}) - {BOOKS}, BOOKS):
            if source == BOOKS and facts:
                notes = self._facts(owner, counts)
            for namespace in api.namespaces(owner, source):
                deleted = api.delete(owner, source, namespace, facts=facts)
                counts.update(
                    items=len(deleted.ids) * (source != BOOKS), facts=len(deleted.fact_ids)
                )
        return notes

    def _facts(self, owner: Owner, counts: Counts) -> list[str]:
        ids = [fact.id for fact in self.memory.list(owner, None, 0, None, Wait(0))]
        forgotten = []
        with suppress(UnsupportedError):
            forgotten = self.memory.forget_all(owner, ids)
        counts["facts"] += len(forgotten)
        left = len(set(ids) - set(forgotten))
        return [f"The service would not forget {left} of a user's facts."] if left else []

    def _session(
        self, owner: Owner, session_id: str, session: Session, facts: bool, counts: Counts
    ) -> None:
        for source in session.packs:
            # A damaged thread cannot be counted, and has to go all the same.
            with suppress(DataError):
                records = Records(self.api, ThreadKey(owner, source, session_id))
                records.refresh()
                counts["records"] += len(records.ledger.records)
        deleted = self.sessions.remove(owner, session_id, None, facts)
        existed = bool(deleted.ids or session.packs.keys() & set(session.sources))
        counts.update(sessions=existed, turns=len(deleted.ids), facts=len(deleted.fact_ids))

    def sweep(self, tenants: Iterable[str], idle: float | None) -> Removed:
        counts = Counts()
        for tenant in tenants:
            for owner, source in self.catalog.registered(tenant, expiring=True):
                expired = self.state.expired(owner, self.api.items(owner, source, ()))
                self._delete_items(owner, source, expired, counts)
            if idle is not None:
                keys = (*self.catalog.entries(tenant), *self.claims.all(tenant))
                for owner in {key.owner for key in keys}:
                    self._idle_sessions(owner, idle, counts)
            self.api.confirm(tenant)
        return _removed(counts, ())

    def _idle_sessions(self, owner: Owner, idle: float, counts: Counts) -> None:
        def is_idle(times: Iterable[datetime]) -> bool:
            return all((datetime.now(UTC) - time).total_seconds() >= idle for time in times)

        sessions = self.sessions.of(owner)
        self.api.confirm(owner.tenant)
        for session_id, session in sessions.items():
            noted = (*session.entries.values(), *session.packs.values())
            if session.pinned or not is_idle(item.updated_at for item in noted):
                continue
            # The last turn by `seq` need not be the last one written, so it only rules out.
            lists = (self.api.turns(owner, session_id, None, limit).rows for limit in (1, None))
            if all(is_idle(turn.created_at for turn in turns) for turns in lists):
                self._session(owner, session_id, session, False, counts)
                self.catalog.remember(owner)


def _removed(counts: Counts, notes: Iterable[str]) -> Removed:
    numbers = {name: int(count) for name, count in counts.items()}
    return Removed(**numbers, not_removed=tuple(dict.fromkeys(notes)))
