"""Threads in rows, and the claims on their ids, on `turnkeep serve`."""

from collections.abc import Mapping, Sequence
from typing import Any

from turnkeep._backend import Commit, Head, KeyRange, ThreadKey
from turnkeep._errors import UnsupportedError
from turnkeep._types import Deleted, Item, ThreadTurn
from turnkeep_backends import wire
from turnkeep_backends.http.api import Api
from turnkeep_backends.http.vendor.store import VendorStore
from turnkeep_backends.packed.either import IsPackedError
from turnkeep_backends.packed.store import Page
from turnkeep_backends.record_map import RecordMap
from turnkeep_backends.wire import parsing


class ServerThread:
    """Keeps a copy of all the thread's records, which each `head` brings up to date.

    So an exchange pays for one read of records, however many it looks at.
    """

    def __init__(self, api: Api, key: ThreadKey) -> None:
        self._api = api
        self._key = key
        self._records = RecordMap()
        self._synced: Head | None = None
        """Where the thread stood when the copy was right."""
        self._is_behind = False
        """Whether our last commit found that another writer had committed since then."""

    @property
    def cached_bytes(self) -> int:
        return self._records.nbytes

    def _call(self, route: str, *, is_read: bool, **fields: Any) -> Any:
        owner, source, session_id = self._key
        reply = self._api.call(route, owner, source=source, session_id=session_id, **fields)
        if reply.body == wire.IS_PACKED:
            raise IsPackedError
        return self._api.retrieved(reply) if is_read else reply.body

    def head(self) -> Head | None:
        body = self._call("threads/head", is_read=True, since=self._synced)
        with parsing("A thread"):
            head, changes = _head(body["head"]), wire.read_records(body["records"])
            if body["complete"]:
                self._records = RecordMap()
        self._records.update(changes)
        self._synced, self._is_behind = head, False
        return head

    def _current(self) -> RecordMap:
        if self._is_behind:
            self.head()
        return self._records

    def get(self, keys: Sequence[str]) -> Mapping[str, bytes]:
        return self._current().get(keys)

    def scan(self, keys: KeyRange) -> list[tuple[str, bytes]]:
        return self._current().scan(keys)

    def turns(self, refs: Sequence[str]) -> Sequence[ThreadTurn]:
        return _turns(self._call("threads/turns", is_read=True, refs=refs)) or []

    def log(self, known: Sequence[str]) -> Sequence[ThreadTurn] | None:
        return _turns(self._call("threads/log", is_read=True, after=known[-1] if known else None))

    def commit(self, commit: Commit) -> Head:
        self._api.tenants.add(self._key.owner.tenant)
        fields = wire.to_json(commit) | {
            "turns": [wire.write_thread_turn(turn) for turn in commit.turns],
            "records": wire.write_records(commit.records),
        }
        body = self._call("threads/commit", is_read=False, commit=fields)
        self._api.meter.count(adds=wire.cost_of_commit(commit))
        with parsing("The reply to a commit"):
            head, previous = Head(*body["head"]), _head(body["previous"])
            repeated = body["repeated"]
        commit.uncontended = not repeated and (previous and previous.revision) == commit.expected
        self._is_behind = repeated or previous != self._synced
        if not self._is_behind:
            self._records.update(commit.records)
            self._synced = head
        return head

    def delete(self, expected: str | None, delete_derived_facts: bool) -> Deleted:
        fields = {"expected": expected, "delete_derived_facts": delete_derived_facts}
        body = self._call("threads/delete", is_read=False, **fields)
        self._records, self._synced = RecordMap(), None
        with parsing("The reply to a delete"):
            return wire.read(Deleted, body)


def _head(data: Sequence[str] | None) -> Head | None:
    return None if data is None else Head(*data)


def _turns(body: Any) -> list[ThreadTurn] | None:
    with parsing("A list of turns"):
        return None if body["turns"] is None else [*map(wire.read_thread_turn, body["turns"])]


class ServerPacks(VendorStore):
    """The store of packs for a client that also opens rows."""

    def page(self, *args: Any, **kwargs: Any) -> Page[Item]:
        try:
            return super().page(*args, **kwargs)
        except UnsupportedError as error:
            if wire.IN_ROWS not in str(error):
                raise
            # The packs that we knew were deleted, and a thread in rows has their id now.
            return Page([], 0)


class ServerClaims:
    def __init__(self, api: Api) -> None:
        self._api = api

    def claim(self, key: ThreadKey) -> str:
        owner, source, session_id = key
        self._api.tenants.add(owner.tenant)
        body = self._api.call("claims/claim", owner, source=source, session_id=session_id).body
        with parsing("A claim"):
            self._api.meter.count(adds=body["created"], retrievals=not body["created"])
            return str(body["user_id"])

    def get(self, tenant: str, source: str, session_id: str) -> str | None:
        body = self._api.read("claims/get", tenant, source=source, session_id=session_id)
        with parsing("A claim"):
            holder: str | None = body["user_id"]
            return holder

    def list(self, tenant: str, source: str) -> dict[str, str]:
        body = self._api.read("claims/list", tenant, source=source)
        with parsing("A list of claims"):
            return dict(body["claims"])
