"""Finds a user's sessions, and deletes one with its packs, parts, entries and claims."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from turnkeep import _json
from turnkeep._backend import WORKING_SOURCE, Owner, ThreadKey
from turnkeep._types import Deleted, Item, SessionInfo, Turn
from turnkeep.threads.marks import DETAILS, WAITING, session_fields
from turnkeep_backends.packed.claims import PackedClaims
from turnkeep_backends.packed.envelopes import envelope
from turnkeep_backends.packed.layout import CLIENT_SOURCE, PACKS, PIN, SESSIONS, digest, packs_of
from turnkeep_backends.packed.pack_log import PackLog
from turnkeep_backends.packed.registry import Registry
from turnkeep_backends.packed.store import Page, PlainStore, in_parallel
from turnkeep_backends.wire import parsing


@dataclass(slots=True)
class PackedSessionInfo:
    """What the registry and the packs say of a session, whose turns may all have been deleted."""

    entries: dict[str, Item] = field(default_factory=dict)
    """By source."""
    packs: dict[str, Item] = field(default_factory=dict)
    """The newest of each thread, by source."""
    pinned: bool = False
    is_surveyed: bool = False
    """Whether the store listed its sessions itself, so that no turn has to be read."""
    held: SessionInfo | None = None
    """The session as the store listed it."""

    @property
    def sources(self) -> list[str]:
        held = self.held.sources if self.held else ()
        return sorted({*self.entries, *self.packs, *held} - {WORKING_SOURCE})

    @property
    def is_foreign(self) -> bool:
        """Whether only other clients have written to it."""
        return self.held is not None and not self.entries and not self.packs


class PackedSessions:
    def __init__(self, store: PlainStore, registry: Registry, claims: PackedClaims) -> None:
        self._store = store
        self._registry = registry
        self._claims = claims

    def start_thread(self, key: ThreadKey) -> bool:
        """Make a thread findable before its first write. Return whether its claim does that."""
        if not (claimed := bool(self._claims.won.get(key))):
            self._registry.add_session(key)
        return claimed

    def is_listed(self, key: ThreadKey) -> bool:
        return key in self._registry.sessions(*key.owner, key.session_id)

    def of(
        self, owner: Owner, *, with_packs: bool = True, only: str | None = None
    ) -> dict[str, PackedSessionInfo]:
        """Return the user's sessions, or `only` one. Call the store's `confirm` after it.

        Without `with_packs`, only the threads that the registry lacks have their packs read.
        """
        entries, survey = self._registry.sessions(*owner, only), self._store.survey(owner)
        held, packs = survey or ([], self._newest_packs(owner, () if with_packs else entries, only))
        found = defaultdict[str, PackedSessionInfo](
            lambda: PackedSessionInfo(is_surveyed=survey is not None)
        )
        for info in held:
            found[info.id].held, found[info.id].pinned = info, info.pinned
        for key, entry in entries.items():
            if key.source == PIN:
                found[key.session_id].pinned = True
            else:
                found[key.session_id].entries[key.source] = entry
        for pack in packs:
            with parsing("A thread's pack"):
                about = envelope(pack.value)
                found[about["session"]].packs[about["source"]] = pack
        return {name: session for name, session in found.items() if only in (None, name)}

    def _newest_packs(self, owner: Owner, but: Iterable[ThreadKey], only: str | None) -> list[Item]:
        prefix = (SESSIONS,) if only is None else (SESSIONS, digest(only))
        skipped = {(digest(key.session_id), digest(key.source)) for key in but}
        threads = [
            namespace
            for namespace in self._store.namespaces(owner, CLIENT_SOURCE, prefix, confirm=False)
            if namespace[3:] == (PACKS,) and namespace[1:3] not in skipped
        ]
        newest = functools.partial(self._store.page, owner, CLIENT_SOURCE, limit=1, confirm=False)
        return [pack for page in in_parallel(newest, threads) for pack in page.rows]

    def records(self, key: ThreadKey, keys: Sequence[str]) -> Mapping[str, bytes]:
        """Read some records of a thread, at the cost of all its packs."""
        packs = PackLog(self._store, key)
        packs.refresh()
        return packs.replay.records.get(keys)

    def has_extras(self, owner: Owner) -> bool:
        """Whether any of the user's sessions has a thread or a turn in parts."""
        return bool(self._store.namespaces(owner, CLIENT_SOURCE, (SESSIONS,)))

    def describe(
        self, owner: Owner, session_id: str, session: PackedSessionInfo
    ) -> SessionInfo | None:
        """Return None if a session holds nothing. Call the store's `confirm` after it."""
        held, sources = session.held, []
        counts: list[int | None] = [held.turns] if held else []
        times: list[datetime] = [held.created_at, held.updated_at] if held else []
        for source in session.sources:
            last, total = (
                Page([], 0) if session.is_surveyed else self._last(owner, session_id, source)
            )
            pack, entry = session.packs.get(source), session.entries.get(source)
            if not (last or pack or (held and source in held.sources)):
                continue
            sources.append(source)
            counts.append(total)
            times += [row.created_at for row in (*last, pack, entry) if row]
            if pack and (since := envelope(pack.value).get("since")):
                times.append(datetime.fromisoformat(since))
        marks = [
            self.records(ThreadKey(owner, source, session_id), [DETAILS, WAITING])
            for source, pack in sorted(session.packs.items())
            if source == WORKING_SOURCE or envelope(pack.value).get("waiting")
        ]
        if held:
            details = {"title": held.title, "metadata": held.metadata}
            marks.insert(
                0, {DETAILS: _json.encode(details), WAITING: _json.encode(held.waiting_on)}
            )
        if not (times or any(DETAILS in records for records in marks)):
            return None
        times = times or [session.packs[WORKING_SOURCE].created_at]
        return SessionInfo(
            id=session_id,
            sources=tuple(sources),
            turns=None if None in counts else sum(filter(None, counts)),
            created_at=min(times),
            updated_at=max(times),
            pinned=session.pinned,
            remember=held is None or held.remember,
            **session_fields(marks),
        )

    def _last(self, owner: Owner, session_id: str, source: str) -> Page[Turn]:
        page = self._store.turns(owner, session_id, source, 1, confirm=False)
        if page.total is None:
            # A total of one may count only the page. Asking for two tells.
            page = self._store.turns(owner, session_id, source, 2, confirm=False)
        return page

    def delete(self, owner: Owner, session_id: str, source: str | None, facts: bool) -> Deleted:
        """Delete as `HistoryStore.delete_session` does, and keep the user findable."""
        deleted = self.remove(owner, session_id, source, facts)
        self._registry.add_user(owner)
        return deleted

    def remove(self, owner: Owner, session_id: str, source: str | None, facts: bool) -> Deleted:
        # Turns go first, because that is free, and what leads to the session last, so that a
        # deletion that is cut short can be run again.
        store, name = self._store, digest(session_id)
        deleted = store.delete_session(owner, session_id, source, facts)
        if source is not None:
            store.delete(owner, CLIENT_SOURCE, packs_of(ThreadKey(owner, source, session_id)))
        namespaces = store.namespaces(owner, CLIENT_SOURCE, (SESSIONS, name), confirm=False)
        entered = [key.source for key in self._registry.sessions(*owner, session_id)]
        claims = (
            [key for key in self._claims.all(owner.tenant, session_id) if key.owner == owner]
            if source is None
            else [ThreadKey(owner, source, session_id)]
        )
        store.confirm(owner.tenant)

        present = {namespace[2] for namespace in namespaces} | _digests(entered)
        going = present if source is None else _digests([source])
        extras = _digests([WORKING_SOURCE, PIN])
        was_last = source not in (None, WORKING_SOURCE) and present <= going | extras
        if was_last and present & extras and not self._has_rows(owner, session_id):
            going |= extras
            if digest(WORKING_SOURCE) in present:
                store.delete_session(owner, session_id, WORKING_SOURCE, facts)
        # "packs" sorts before "parts", so no pack outlives what it needs.
        for namespace in sorted(namespaces):
            if namespace[2] in going:
                store.delete(owner, CLIENT_SOURCE, namespace)
        struck = [entry for entry in entered if digest(entry) in going]
        self._registry.remove_session(ThreadKey(owner, "", session_id), struck)
        for key in claims:
            self._claims.release(key)
        return deleted

    def _has_rows(self, owner: Owner, session_id: str) -> bool:
        """Whether the session has turns or threads that the registry does not know of."""
        survey = self._store.survey(owner)
        return survey is not None and any(
            info.id == session_id and info.sources for info in survey.sessions
        )


def _digests(sources: Iterable[str]) -> set[str]:
    return {digest(source) for source in sources}
