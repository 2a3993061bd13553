"""Finds a user's sessions, and deletes one with everything that hangs on it."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from turnkeep._backend import WORKING_SOURCE, Owner, ThreadKey
from turnkeep._types import Deleted, Item, SessionInfo, Turn
from turnkeep_backends.http.api import Api, Page, in_parallel
from turnkeep_backends.http.catalog import Catalog, Claims
from turnkeep_backends.http.replies import moment, parsing, read_item
from turnkeep_backends.http.sealing import envelope
from turnkeep_backends.wire import BOOKS, PACKS, PIN, SESSIONS, digest, read


@dataclass(slots=True)
class Session:
    """What the bookkeeping says of a session. Its turns may all have been deleted."""

    entries: dict[str, Item] = field(default_factory=dict)
    """By source."""
    packs: dict[str, Item] = field(default_factory=dict)
    """The newest of each thread, by source."""
    pinned: bool = False
    is_surveyed: bool = False
    """Whether Turnkeep's server said what it holds, so that no turn has to be read."""
    held: SessionInfo | None = None
    """What it said, whoever wrote the session."""

    @property
    def sources(self) -> list[str]:
        held = self.held.sources if self.held else ()
        return sorted({*self.entries, *self.packs, *held} - {WORKING_SOURCE})

    @property
    def is_foreign(self) -> bool:
        """Whether only other clients have written to it."""
        return self.held is not None and not self.entries and not self.packs


class Sessions:
    def __init__(self, api: Api, catalog: Catalog, claims: Claims) -> None:
        self._api = api
        self._catalog = catalog
        self._claims = claims

    def start_thread(self, key: ThreadKey) -> bool:
        """Make a thread findable before its first write. Return whether its claim does that."""
        if not (claimed := self._claims.was_just_won(key)):
            self._catalog.enter(key)
        return claimed

    def of(self, owner: Owner, *, with_packs: bool = True) -> dict[str, Session]:
        """Return the user's sessions, unconfirmed. Without packs, `packs` may lack a source."""
        entries, survey = self._catalog.entries(*owner), self._survey(owner)
        held, packs = survey or ([], self._newest_packs(owner, () if with_packs else entries))
        found = defaultdict[str, Session](lambda: Session(is_surveyed=survey is not None))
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
        return dict(found)

    def _survey(self, owner: Owner) -> tuple[list[SessionInfo], list[Item]] | None:
        """Have Turnkeep's server list the sessions, and the newest pack of each thread."""
        fields = {"source": BOOKS, "prefix": [SESSIONS], "limit": 1}
        options = self._api.asking(sessions=True)
        if (body := self._api.ask("/v1/state/namespaces", owner, fields, options)) is None:
            return None
        with parsing("A list of sessions"):
            held = [read(SessionInfo, info) for info in body["sessions"]]
            return held, [read_item(pack) for pack in body["packs"]]

    def _newest_packs(self, owner: Owner, but: Iterable[ThreadKey]) -> list[Item]:
        skipped = {(digest(key.session_id), digest(key.source)) for key in but}
        threads = [
            namespace
            for namespace in self._api.namespaces(owner, BOOKS, (SESSIONS,), confirm=False)
            if namespace[3:] == (PACKS,) and namespace[1:3] not in skipped
        ]
        newest = functools.partial(self._api.page, owner, BOOKS, limit=1, confirm=False)
        return [pack for page in in_parallel(newest, threads) for pack in page.rows]

    def has_extras(self, owner: Owner) -> bool:
        """Whether any of the user's sessions has a thread or a turn in parts."""
        return bool(self._api.namespaces(owner, BOOKS, (SESSIONS,)))

    def describe(self, owner: Owner, session_id: str, session: Session) -> SessionInfo | None:
        """Return None if a session holds nothing. Its last turns may be read, unconfirmed."""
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
                times.append(moment(since))
        if not sources:
            return None
        return SessionInfo(
            id=session_id,
            sources=tuple(sources),
            turns=None if None in counts else sum(filter(None, counts)),
            created_at=min(times),
            updated_at=max(times),
            pinned=session.pinned,
        )

    def _last(self, owner: Owner, session_id: str, source: str) -> Page[Turn]:
        page = self._api.turns(owner, session_id, source, 1, confirm=False)
        if page.total is None:
            # A total of one may count only the page. Asking for two tells.
            page = self._api.turns(owner, session_id, source, 2, confirm=False)
        return page

    def delete(self, owner: Owner, session_id: str, source: str | None, facts: bool) -> Deleted:
        """Delete as `HistoryStore.delete_session` does, and keep the user findable."""
        deleted = self.remove(owner, session_id, source, facts)
        self._catalog.remember(owner)
        return deleted

    def remove(self, owner: Owner, session_id: str, source: str | None, facts: bool) -> Deleted:
        # Turns go first, because that is free, and what leads to the session last, so that a
        # deletion that is cut short can be run again.
        api, name = self._api, digest(session_id)
        deleted = api.delete_session(owner, session_id, source, facts)
        if source is not None:
            api.delete(owner, BOOKS, (SESSIONS, name, digest(source), PACKS))
        namespaces = api.namespaces(owner, BOOKS, (SESSIONS, name), confirm=False)
        entered = [key.source for key in self._catalog.entries(*owner, session_id)]
        claims = (
            [key for key in self._claims.all(owner.tenant, session_id) if key.owner == owner]
            if source is None
            else [ThreadKey(owner, source, session_id)]
        )
        api.confirm(owner.tenant)

        present = {namespace[2] for namespace in namespaces} | _digests(entered)
        going = present if source is None else _digests([source])
        extras = _digests([WORKING_SOURCE, PIN])
        if source not in (None, WORKING_SOURCE) and present <= going | extras:
            going |= extras
            if digest(WORKING_SOURCE) in present:
                api.delete_session(owner, session_id, WORKING_SOURCE, facts)
        # "packs" sorts before "parts", so no pack outlives what it needs.
        for namespace in sorted(namespaces):
            if namespace[2] in going:
                api.delete(owner, BOOKS, namespace)
        struck = [entry for entry in entered if digest(entry) in going]
        self._catalog.strike(ThreadKey(owner, "", session_id), struck)
        for key in claims:
            self._claims.release(key)
        return deleted


def _digests(sources: Iterable[str]) -> set[str]:
    return {digest(source) for source in sources}
