"""The database as a plain store: what the server's MemorySync routes show of it."""

from collections.abc import Mapping, Sequence
from typing import Any

from turnkeep import _messages
from turnkeep._backend import ItemQuery, Namespace, NewItem, Owner, Wait
from turnkeep._types import Deleted, Hit, Item, Turn
from turnkeep_backends.packed.envelopes import owner_of
from turnkeep_backends.packed.layout import CLIENT_SOURCE, PACKS, SESSIONS
from turnkeep_backends.packed.store import MAX_HITS, Page, PlainStore, Survey
from turnkeep_backends.sql.database import Database
from turnkeep_backends.sql.history import SqlHistory
from turnkeep_backends.sql.state import SqlState

_SEARCH_WAIT = Wait(2.0)


class TableStore(PlainStore):
    def __init__(self, db: Database, history: SqlHistory, state: SqlState) -> None:
        self._db = db
        self.history = history
        """Leaves turns in their envelopes."""
        self.state = state
        """Leaves items in their envelopes."""

    def confirm(self, tenant: str) -> None:
        """A database has no quota."""

    def is_turnkeep(self) -> bool:
        return True

    def tracks_words(self) -> bool:
        return True

    def survey(self, owner: Owner) -> Survey:
        with self._db.snapshot():
            namespaces = self.namespaces(owner, CLIENT_SOURCE, (SESSIONS,))
            newest = (
                self.state.list(owner, ItemQuery(source=CLIENT_SOURCE, prefix=namespace, limit=1))
                for namespace in namespaces
                if namespace[-1] == PACKS
            )
            packs = [pack for found in newest for pack in found]
            return Survey(self.history.sessions(owner, None, None, 0), packs)

    def append(
        self,
        owner: Owner,
        session_id: str,
        source: str,
        turns: Sequence[Mapping[str, Any]],
        *,
        extract: bool,
        metadata: dict[str, Any] | None,
        is_new: bool,
    ) -> list[Turn]:
        new = [_messages.read_turn(turn, "A turn", extract=extract) for turn in turns]
        return self.history.append(owner, session_id, source, new, metadata)

    def turns(
        self,
        owner: Owner,
        session_id: str,
        source: str | None,
        limit: int | None = None,
        *,
        confirm: bool = True,
    ) -> Page[Turn]:
        with self._db.snapshot():
            turns = self.history.list(owner, session_id, source, limit)
            is_whole = not limit or len(turns) < limit
            total = len(turns) if is_whole else self.history.count(owner, session_id, source)
        return Page(turns, total)

    def delete_session(
        self, owner: Owner, session_id: str, source: str | None, facts: bool
    ) -> Deleted:
        return self.history.delete_session(owner, session_id, source, facts)

    def delete_turns(
        self, owner: Owner, ids: Sequence[str], source: str | None, facts: bool
    ) -> Deleted:
        return self.history.delete_turns(owner, ids, source, facts) if ids else Deleted()

    def set_retracted(self, owner: Owner, marks: Mapping[str, bool]) -> None:
        self.history.set_retracted(owner, marks)

    def put(
        self,
        owner: Owner,
        source: str,
        namespace: Namespace,
        key: str,
        value: dict[str, Any],
        *,
        is_new: bool = True,
        **options: Any,
    ) -> Item:
        place: dict[str, Any] = {"source": source, "namespace": namespace, "key": key}
        new = NewItem(**place, value=value, belongs_to=owner_of(owner, value), **options)
        return self.state.put(owner, [new])[0]

    def get(
        self, owner: Owner, source: str, namespace: Namespace, key: str, *, confirm: bool = True
    ) -> Item | None:
        return self.state.get(owner, source, namespace, key)

    def page(
        self,
        owner: Owner,
        source: str,
        prefix: Namespace,
        limit: int,
        offset: int = 0,
        *,
        confirm: bool = True,
    ) -> Page[Item]:
        query = ItemQuery(source=source, prefix=prefix, limit=limit, offset=offset)
        return self.state.page(owner, query)

    def search(self, owner: Owner, source: str, prefix: Namespace, query: str) -> list[Hit[Item]]:
        where = ItemQuery(source=source, prefix=prefix, limit=MAX_HITS)
        return self.state.search(owner, query, where, _SEARCH_WAIT)

    def namespaces(
        self, owner: Owner, source: str, prefix: Namespace = (), *, confirm: bool = True
    ) -> list[Namespace]:
        return self.state.namespaces(owner, ItemQuery(source=source, prefix=prefix))

    def delete(
        self,
        owner: Owner,
        source: str,
        namespace: Namespace,
        keys: Sequence[str] | None = None,
        *,
        facts: bool = False,
    ) -> Deleted:
        return self.state.delete(owner, source, namespace, keys, facts)
