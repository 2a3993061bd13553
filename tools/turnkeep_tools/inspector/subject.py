"""The user whom a page is about, and what is held on them, in rows or in the packed form."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Depends, HTTPException
from starlette.responses import Response

from turnkeep import DataError, Item, Keep, Turn
from turnkeep._backend import SHARED_USER, Owner, ThreadKey
from turnkeep.threads import chat
from turnkeep.threads.marks import PLACES
from turnkeep_backends.packed.envelopes import has_envelope
from turnkeep_backends.sql.browse import Browser, HeldItem, ThreadInfo
from turnkeep_tools.inspector.access import CurrentVisit
from turnkeep_tools.inspector.rendering import render
from turnkeep_tools.server.fields import Label, Name


class Subject:
    """Making one checks that the key reaches the tenant, and then that the user is known."""

    def __init__(self, visit: CurrentVisit, tenant: Label, user: Name) -> None:
        self.owner = Owner(visit.caller.tenant(tenant), user)
        self.engine = visit.caller.engine
        self.browser = Browser(self.engine.tables)
        if not self.browser.is_known(self.owner):
            raise HTTPException(404, "Nothing is held on this user. Ids mind their letter case.")
        # A handle for this request alone, so that the server caches nobody's threads.
        self.api = Keep(self.engine, None, tenant=tenant, batch=False)._any_user(user)
        self.unreadable: list[ThreadInfo] = []
        """The threads that this request has passed over, because their state cannot be read."""
        self._visit = visit

    def show(self, template: str, **context: Any) -> Response:
        return render(template, visit=self._visit, owner=self.owner, **context)

    def threads(self) -> list[ThreadInfo]:
        """Return the threads that have records, working memory included, last written first."""
        threads, packed = self.browser.threads(self.owner), self.engine.packed
        sessions = packed.sessions.of(self.owner) if packed.in_tenant(self.owner.tenant) else {}
        threads += [
            ThreadInfo(source, session_id, None, pack.updated_at)
            for session_id, session in sessions.items()
            for source, pack in session.packs.items()
        ]
        return sorted(threads, key=lambda thread: thread.updated_at, reverse=True)

    def items(self, source: str | None, offset: int = 0) -> Iterator[HeldItem]:
        """Yield their items and the tenant's that they own, as `Browser.items` does."""
        for item, is_shared in self.browser.items(self.owner, source, offset):
            yield HeldItem(self._unpacked(item), is_shared)

    def turns(self) -> Iterator[tuple[Owner, Turn]]:
        """Yield their sessions' turns, then what they said in others', each with its owner."""
        others = {owner: self.owner.user for owner, *_ in self.browser.spoken_elsewhere(self.owner)}
        for owner, speaker in {self.owner: None, **others}.items():
            for turn in self.browser.all_turns(owner, speaker):
                yield owner, turn

    def by_id(self, ids: Sequence[str]) -> dict[str, Turn | Item]:
        found = self.browser.by_id(self.owner, ids).items()
        items = {id: self._unpacked(each) for id, each in found if isinstance(each, Item)}
        return {**items, **{turn.id: turn for turn in self.api.history.get(ids)}}

    def abandoned(self, turns: Sequence[Turn]) -> set[str]:
        """Return the ids of those turns that an edit or a new try has left on another branch."""
        refs, found = self.browser.refs(self.owner, [turn.id for turn in turns]), set()
        threads = {t.id: ThreadKey(self.owner, t.source, t.session_id) for t in turns}
        for key in {threads[turn_id] for turn_id in refs}:
            its = {ref: turn_id for turn_id, ref in refs.items() if threads[turn_id] == key}
            # A damaged thread must not hide its transcript, which says that it cannot be read.
            with suppress(DataError):
                if (thread := self.engine.thread(key)).head():
                    places = chat.read_places(thread.get([PLACES + ref for ref in its]))
                    found |= {its[ref] for ref, place in places.items() if "left_after" in place}
        return found

    def _unpacked(self, item: Item) -> Item:
        if not has_envelope(item.value):
            return item
        holders = self.owner, self.owner._replace(user=SHARED_USER)
        found = (self.engine.state.get(h, item.source, item.namespace, item.key) for h in holders)
        return next((each for each in found if each and each.id == item.id), item)


CurrentSubject = Annotated[Subject, Depends()]
