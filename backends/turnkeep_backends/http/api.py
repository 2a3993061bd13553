"""The MemorySync API's history and state routes, counted, paged, and with no hidden quota.

Turns and items are returned as they are on the wire.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Generic, NamedTuple, TypeVar

from turnkeep._backend import SHARED_USER, Namespace, Owner, Wait
from turnkeep._errors import AuthError, QuotaError
from turnkeep._types import Deleted, Hit, Item, Turn
from turnkeep_backends import wire
from turnkeep_backends.http.replies import fact_id, parsing, read_item, read_turn
from turnkeep_backends.http.transport import Reply, Transport
from turnkeep_backends.meter import Meter
from turnkeep_backends.wire import BOOKS

T = TypeVar("T")
R = TypeVar("R")

MAX_APPEND = 100
MAX_PAGE = 5000
MAX_HITS = 100

_MAX_DELETE = 1000
_AT_ONCE = 8
_PAGE_OVERLAP = 32
_MARKER = "marker"


class Page(NamedTuple, Generic[T]):
    rows: list[T]
    total: int | None
    """How many there are in all, if the service made that clear."""


def shared(tenant: str) -> Owner:
    return Owner(tenant, SHARED_USER)


class Api:
    """A read with `confirm=False` may be empty for lack of quota: call `confirm` after the last."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.meter = Meter()
        self._home: str | None = None
        self._marked: set[str] = set()
        self._reports_quota = False

    def home_tenant(self) -> str:
        """Return the tenant that the key belongs to, as the vendor's adapters find it."""
        if self._home is None:
            try:
                projects = self.transport.request("GET", "/org/projects").body
            except AuthError:
                projects = []
            with parsing("The list of projects"):
                self._home = str((projects and projects[0].get("tenant_id")) or "default")
        return self._home

    def is_turnkeep(self) -> bool:
        """Whether the service has Turnkeep's own routes. Only a documented route is asked."""
        if self.transport.is_turnkeep is None:
            self.home_tenant()
        return bool(self.transport.is_turnkeep)

    def asking(self, wait: Wait | None = None, **asked: Any) -> dict[str, Any]:
        """Return the options of a read that asks Turnkeep's server for more; none for another.

        They go in a header, so that routes and fields stay those that the vendor documents.
        """
        if not (self.is_turnkeep() and self.transport.passes_options):
            return {}
        seconds = min(wait.seconds, wire.MAX_WAIT) if wait else 0
        if wait:
            asked |= {"wait": seconds, "except_session": wait.except_session}
        header = json.dumps(asked, default=wire.to_json)
        return {"headers": {wire.OPTIONS_HEADER: header}, "waits": seconds}

    def ask(
        self, route: str, owner: Owner, fields: Mapping[str, Any], options: Mapping[str, Any]
    ) -> Any:
        """Make a read for the sake of its `asking`. Return None if that is not answered."""
        if not options:
            return None
        reply = self.post(route, owner, fields, **options)
        body = self.retrieved(reply)
        return body if wire.OPTIONS_HEADER in reply.headers else None

    def post(self, path: str, owner: Owner, fields: Mapping[str, Any], **options: Any) -> Reply:
        given = {name: value for name, value in fields.items() if value is not None}
        body = {"tenant_id": owner.tenant, "user_id": owner.user, **given}
        return self.transport.request("POST", path, body, **options)

    def retrieved(self, reply: Reply) -> Any:
        """Count a read and return its body."""
        quota = reply.headers.get(wire.QUOTA_HEADER)
        self._reports_quota = quota is not None
        if quota == "exhausted":
            raise QuotaError("The service's plan has no retrievals left.")
        self.meter.count(retrievals=1)
        return reply.body

    def confirm(self, tenant: str) -> None:
        """Raise `QuotaError` unless the service is answering reads, so that empty meant empty."""
        if self._reports_quota:
            return
        for writes_first in (tenant not in self._marked, True):
            if writes_first:
                with suppress(QuotaError):
                    self.note(shared(tenant), (_MARKER,), _MARKER, {"v": 1})
            if self.get(shared(tenant), BOOKS, (_MARKER,), _MARKER, confirm=False):
                self._marked.add(tenant)
                return
        raise QuotaError(
            "The service did not return an item that is always there, so its plan is used up."
        )

    def _read(self, route: str, owner: Owner, field: str, confirm: bool, **fields: Any) -> Any:
        body = self.retrieved(self.post(route, owner, fields))
        with parsing(f"The reply of {route}"):
            is_empty = not body[field]
        if confirm and is_empty:
            self.confirm(owner.tenant)
        return body

    def _write(self, route: str, owner: Owner, **fields: Any) -> Reply:
        reply = self.post(route, owner, fields)
        if isinstance(reply.body, dict) and reply.body.get("status") == "skipped":
            raise QuotaError("The service's plan has no adds left, so the write was not stored.")
        return reply

    def append(
        self,
        owner: Owner,
        session_id: str,
        source: str,
        turns: Sequence[Mapping[str, Any]],
        *,
        extract: bool,
        metadata: Mapping[str, Any] | None,
        is_new: bool,
    ) -> list[Turn]:
        """`is_new` says that a turn cannot have been stored before this call."""
        reply = self._write(
            "/v1/history/append",
            owner,
            session_id=session_id,
            source=source,
            turns=turns,
            extract=extract,
            metadata=metadata,
        )
        with parsing("The reply to an append"):
            stored = [read_turn(row) for row, _ in zip(reply.body["items"], turns, strict=True)]
        self.meter.count(adds=any(t.created for t in stored) or (is_new and reply.repeated))
        return stored

    def turns(
        self,
        owner: Owner,
        session_id: str,
        source: str | None,
        limit: int | None = None,
        *,
        confirm: bool = True,
    ) -> Page[Turn]:
        """Return the last `limit` turns, or all, oldest first."""
        asked = limit if limit and limit <= MAX_PAGE else 0
        fields = {"session_id": session_id, "source": source, "limit": asked}
        body = self._read("/v1/history/list", owner, "items", confirm, **fields)
        with parsing("A list of turns"):
            rows = body["items"][-(limit or 0) :]
            return Page([read_turn(row) for row in rows], self._total(body, asked))

    def _total(self, body: Any, limit: int) -> int | None:
        count, total = len(body["items"]), body.get("total")
        if not limit or count < limit:
            return count
        # The vendor does not say whether `total` counts the page or everything.
        is_clear = isinstance(total, int) and (total > count or self.transport.is_turnkeep)
        return total if is_clear else None

    def delete_session(
        self, owner: Owner, session_id: str, source: str | None, facts: bool
    ) -> Deleted:
        return self._delete(
            "/v1/history/delete", owner, source, facts, [{"session_id": session_id}]
        )

    def delete_turns(
        self, owner: Owner, ids: Sequence[str], source: str | None, facts: bool
    ) -> Deleted:
        batches = [{"ids": batch} for batch in batched(ids, _MAX_DELETE)]
        return self._delete("/v1/history/delete", owner, source, facts, batches)

    def delete(
        self,
        owner: Owner,
        source: str,
        namespace: Namespace,
        keys: Sequence[str] | None = None,
        *,
        facts: bool = False,
    ) -> Deleted:
        groups = [None] if keys is None else batched(keys, _MAX_DELETE)
        batches = [{"namespace": namespace, "keys": group} for group in groups]
        return self._delete("/v1/state/delete", owner, source, facts, batches)

    def _delete(
        self, route: str, owner: Owner, source: str | None, facts: bool, batches: Sequence[Any]
    ) -> Deleted:
        deleted = Deleted()
        for batch in batches:
            fields = {"source": source, "delete_derived_facts": facts, **batch}
            body = self.post(route, owner, fields).body or {}
            with parsing("The reply to a delete"):
                deleted.ids.extend(map(str, body.get("deleted_ids") or ()))
                deleted.fact_ids.extend(map(fact_id, body.get("deleted_fact_ids") or ()))
        return deleted

    def put(
        self,
        owner: Owner,
        source: str,
        namespace: Namespace,
        key: str,
        value: Mapping[str, Any],
        *,
        is_new: bool = True,
        **options: Any,
    ) -> Item:
        """`is_new` says what to take the value for if a lost reply hides whether it was."""
        place = {"source": source, "namespace": namespace, "key": key}
        reply = self._write("/v1/state/put", owner, **place, value=value, **options)
        with parsing("The reply to a put"):
            created = bool(reply.body["created"]) or (is_new and reply.repeated)
            item = read_item(reply.body["item"], created)
        self.meter.count(adds=created)
        return item

    def note(
        self,
        owner: Owner,
        namespace: Namespace,
        key: str,
        value: Mapping[str, Any],
        *,
        is_new: bool = False,
    ) -> Item:
        """Put a piece of bookkeeping, which is free if it is there already."""
        # With no text, the service would store and return the value a second time as its text.
        return self.put(owner, BOOKS, namespace, key, value, is_new=is_new, index=False, text="-")

    def get(
        self, owner: Owner, source: str, namespace: Namespace, key: str, *, confirm: bool = True
    ) -> Item | None:
        place = {"source": source, "namespace": namespace, "key": key}
        row = self._read("/v1/state/get", owner, "item", confirm, **place)["item"]
        with parsing("An item"):
            return read_item(row) if row else None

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
        """Return up to `MAX_PAGE` items, newest first."""
        fields = {"source": source, "namespace_prefix": prefix, "limit": limit, "offset": offset}
        body = self._read("/v1/state/list", owner, "items", confirm, **fields)
        with parsing("A list of items"):
            total = None if offset else self._total(body, limit)
            return Page([read_item(row) for row in body["items"]], total)

    def pages(
        self,
        owner: Owner,
        source: str,
        prefix: Namespace,
        first: int = MAX_PAGE,
        *,
        confirm: bool = True,
    ) -> Iterator[Page[Item]]:
        """Yield the items under a prefix, newest first, in pages that grow from `first`.

        An item that nobody changes meanwhile is yielded exactly once.
        """
        seen: set[str] = set()
        limit, offset = max(1, min(first, MAX_PAGE)), 0
        while True:
            rows, total = self.page(owner, source, prefix, limit, offset, confirm=confirm)
            if offset and not (rows and rows[0].id in seen):
                # Deletions moved unread items in front of this offset.
                offset = max(0, offset - limit // 2)
                continue
            fresh = [row for row in rows if row.id not in seen]
            seen.update(row.id for row in fresh)
            yield Page(fresh, total)
            if len(rows) < limit or total == len(rows):
                return
            offset = max(0, offset + len(rows) - _PAGE_OVERLAP)
            limit = min(max(16 * limit, 4 * _PAGE_OVERLAP), MAX_PAGE)

    def items(
        self, owner: Owner, source: str, prefix: Namespace, *, confirm: bool = True
    ) -> list[Item]:
        """Return every item under a prefix, newest first."""
        pages = self.pages(owner, source, prefix, confirm=confirm)
        return [item for page in pages for item in page.rows]

    def search(
        self, owner: Owner, source: str, prefix: Namespace, query: str, limit: int
    ) -> list[Hit[Item]]:
        fields = {"source": source, "namespace_prefix": prefix, "query": query, "limit": limit}
        body = self._read("/v1/state/search", owner, "items", True, **fields)
        with parsing("A list of items"):
            return [Hit(read_item(row), float(row.get("score") or 0)) for row in body["items"]]

    def namespaces(
        self, owner: Owner, source: str, prefix: Namespace = (), *, confirm: bool = True
    ) -> list[Namespace]:
        found: list[Namespace] = []
        while True:
            fields = {"source": source, "prefix": prefix, "limit": MAX_PAGE, "offset": len(found)}
            body = self._read("/v1/state/namespaces", owner, "namespaces", confirm, **fields)
            with parsing("A list of namespaces"):
                found += map(tuple, body["namespaces"])
            if len(body["namespaces"]) < MAX_PAGE:
                return found


def in_parallel(read: Callable[[T], R], subjects: Iterable[T]) -> list[R]:
    """Make one read for each subject, a few at a time."""
    with ThreadPoolExecutor(_AT_ONCE, "turnkeep-read") as pool:
        return list(pool.map(read, subjects))


def batched(values: Sequence[T], size: int) -> list[Sequence[T]]:
    return [values[start : start + size] for start in range(0, len(values), size)]
