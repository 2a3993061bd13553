"""The interface that the packed form is built on: plain turns and items, with no transactions."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from turnkeep._backend import Namespace, Owner
from turnkeep._types import Deleted, Hit, Item, SessionInfo, Turn
from turnkeep_backends.packed.layout import CLIENT_SOURCE

logger = logging.getLogger("turnkeep")

T = TypeVar("T")
R = TypeVar("R")

MAX_APPEND = 100
MAX_PAGE = 5000
MAX_HITS = 100

_PARALLEL_READS = 8
_PAGE_OVERLAP = 32


class Page(NamedTuple, Generic[T]):
    rows: list[T]
    total: int | None
    """How many there are in all, if the store made that clear."""


class Survey(NamedTuple):
    """All of a user's sessions, whoever wrote them, and the newest pack of each thread."""

    sessions: list[SessionInfo]
    packs: list[Item]


class PlainStore(ABC):
    """Returns turns and items as they are stored, with their envelopes.

    Over its quota, a service answers reads with nothing, so an empty read is followed by `confirm`.
    To pay for that only once, pass `confirm=False` to several reads and call it after the last.
    """

    _warned: frozenset[str] = frozenset()

    def warn_once(self, limitation: str) -> None:
        """Log what this store cannot do, where raising would end an agent's run."""
        if limitation not in self._warned:
            self._warned |= {limitation}
            logger.warning("%s A database or `turnkeep serve` can.", limitation)

    @abstractmethod
    def confirm(self, tenant: str) -> None:
        """Raise `QuotaError` unless the store is answering reads."""

    @abstractmethod
    def is_turnkeep(self) -> bool:
        """Whether the store is a Turnkeep database, which can erase users without the registry."""

    @abstractmethod
    def tracks_words(self) -> bool:
        """Whether the store can take back a turn's facts, and keeps speakers' facts apart."""

    @abstractmethod
    def survey(self, owner: Owner) -> Survey | None:
        """Return None if the store cannot list sessions."""

    @abstractmethod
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
        """Add up to `MAX_APPEND` turns. `is_new` says that one cannot have been stored before."""

    @abstractmethod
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

    @abstractmethod
    def delete_session(
        self, owner: Owner, session_id: str, source: str | None, facts: bool
    ) -> Deleted:
        """Delete a session's turns and, with `facts`, the facts that rest on them."""

    @abstractmethod
    def delete_turns(
        self, owner: Owner, ids: Sequence[str], source: str | None, facts: bool
    ) -> Deleted: ...

    @abstractmethod
    def set_retracted(self, owner: Owner, marks: Mapping[str, bool]) -> None:
        """Take back or restore turns by id. Call it only if `tracks_words`."""

    @abstractmethod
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
        """Store an item. `is_new` is its `created` if a lost reply hides the truth.

        The options are `text`, `index`, `extract`, `replace_derived_facts` and `metadata`.
        """

    @abstractmethod
    def get(
        self, owner: Owner, source: str, namespace: Namespace, key: str, *, confirm: bool = True
    ) -> Item | None: ...

    @abstractmethod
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

    @abstractmethod
    def search(self, owner: Owner, source: str, prefix: Namespace, query: str) -> list[Hit[Item]]:
        """Return the best `MAX_HITS` items."""

    @abstractmethod
    def namespaces(
        self, owner: Owner, source: str, prefix: Namespace = (), *, confirm: bool = True
    ) -> list[Namespace]: ...

    @abstractmethod
    def delete(
        self,
        owner: Owner,
        source: str,
        namespace: Namespace,
        keys: Sequence[str] | None = None,
        *,
        facts: bool = False,
    ) -> Deleted:
        """Delete keys from a namespace, or all of it."""

    def put_internal(
        self,
        owner: Owner,
        namespace: Namespace,
        key: str,
        value: dict[str, Any],
        *,
        is_new: bool = False,
    ) -> Item:
        """Put an item of `CLIENT_SOURCE`, which is free if it is there already."""
        # With no text, the service would store and return the value a second time as its text.
        options = {"index": False, "text": "-"}
        return self.put(owner, CLIENT_SOURCE, namespace, key, value, is_new=is_new, **options)

    def items(
        self, owner: Owner, source: str, prefix: Namespace, *, confirm: bool = True
    ) -> list[Item]:
        """Return every item under a prefix, newest first."""
        pages = paginate(partial(self.page, owner, source, prefix, confirm=confirm), MAX_PAGE)
        return [item for page in pages for item in page.rows]


def paginate(read: Callable[[int, int], Page[Item]], first: int) -> Iterator[Page[Item]]:
    """Yield all the items of `read(limit, offset)`, in pages that grow from `first`.

    An item that nobody changes meanwhile is yielded exactly once.
    """
    seen: set[str] = set()
    limit, offset = max(1, min(first, MAX_PAGE)), 0
    while True:
        rows, total = read(limit, offset)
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


def in_parallel(read: Callable[[T], R], subjects: Iterable[T]) -> list[R]:
    """Make one read for each subject, a few at a time, within the caller's span and timeout."""
    context = copy_context()
    with ThreadPoolExecutor(_PARALLEL_READS, "turnkeep-read") as pool:
        return list(pool.map(lambda subject: context.copy().run(read, subject), subjects))
