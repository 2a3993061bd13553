"""The protocols that a back end implements, and the values that it is given.

The core validates every argument before it calls one of these methods.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from turnkeep import _json
from turnkeep._brief import Brief, Line
from turnkeep._transfer import Entry, Loaded
from turnkeep._types import (
    Category,
    Deleted,
    Fact,
    Hit,
    Item,
    Relation,
    Removed,
    SessionInfo,
    ThreadTurn,
    Turn,
    Usage,
    Vectors,
)

RESERVED_PREFIX = "turnkeep:"
SHARED_USER = RESERVED_PREFIX + "shared"
"""The reserved user under whom tenant-wide state is stored."""
GUEST_PREFIX = RESERVED_PREFIX + "guest:"
"""Followed by a session id, this is the user of a thread that was started without one."""
WORKING_SOURCE = RESERVED_PREFIX + "working"
"""The source of a session's working memory. It is deleted with the session's turns."""
AGENT_SOURCE = "agent"
"""The source of a fact that a model saved with a tool."""

Namespace: TypeAlias = tuple[str, ...]
Metric: TypeAlias = Literal["cosine", "l2"]


class Owner(NamedTuple):
    """The tenant and user that are part of every stored key."""

    tenant: str
    user: str

    @property
    def is_guest(self) -> bool:
        """A guest's facts are deleted with its thread, so that a reused id starts with none."""
        return self.user.startswith(GUEST_PREFIX)

    def other(self, speaker: str | None) -> str | None:
        """Return a speaker as it is stored, which is None for this user. Ids compare exactly."""
        return None if speaker == self.user else speaker

    def speaker_named(self, name: str | None) -> str | None:
        """Return the speaker that a message's display name stands for, or None for this user.

        The name is the user's if it, or its first word, is their id in any letter case.
        """
        folded = (name or "").casefold()
        return None if self.user.casefold() in (folded, folded.partition(" ")[0]) else name


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class NewTurn:
    """A turn to append. The fields are those of `History.append`."""

    role: str
    content: str
    payload: Any = None
    seq: int | None = None
    occurred_at: datetime | None = None
    idempotency_key: str | None = None
    extract: bool = False
    """Whether `content` goes to extraction. Only ever set for the role `user`."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class NewItem:
    """An item to put. The fields are the arguments of `State.put`."""

    namespace: Namespace
    key: str
    value: dict[str, Any]
    source: str
    text: str | None = None
    index: bool = True
    vectors: Vectors | None = None
    """The caller's own vectors. The back end does not embed an item that has some."""
    extract: bool = False
    replace_derived_facts: bool = False
    metadata: dict[str, Any] | None = None
    ttl: float | None = None
    belongs_to: str | None = None
    """For a tenant's item, the user who gets its facts and whose erasure removes it."""

    def has_content_of(self, item: Item) -> bool:
        """Whether `item` already has this value, text and vectors."""
        if self.vectors is None or item.vectors is None:
            same_vectors = self.vectors is item.vectors
        else:
            same_vectors = np.array_equal(self.vectors, item.vectors)
        return same_vectors and self.text == item.text and _json.same(self.value, item.value)


@dataclass(frozen=True, slots=True, kw_only=True)
class ItemQuery:
    """Selects the unexpired items under a prefix. `where` applies before the limit."""

    source: str
    prefix: Namespace = ()
    where: Callable[[dict[str, Any]], bool] | None = None
    limit: int | None = None
    offset: int = 0
    max_age: float = 0
    """Accept a cached result up to this many seconds old, if it includes our own writes."""
    keys: frozenset[str] | None = None
    """For `list` and `nearest`: only the items with these keys are read."""


@dataclass(frozen=True, slots=True)
class Wait:
    """How long a read waits for the user's background jobs, leaving out one session's."""

    seconds: float
    except_session: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class BriefRequest:
    query: str
    tokens: int
    as_of: datetime | None = None
    quotes: bool = True
    shown: frozenset[str] = frozenset()
    """The fingerprints of the user's messages that the prompt holds already."""
    shown_session: str | None = None
    """A session whose turns the prompt holds already."""


class HistoryStore(Protocol):
    def append(
        self,
        owner: Owner,
        session_id: str,
        source: str,
        turns: Sequence[NewTurn],
        metadata: dict[str, Any] | None,
    ) -> builtins.list[Turn]:
        """Return one turn for each given: the stored one where it is a repeat."""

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
        """Return the last `limit` turns, oldest first, as `History.list` does."""

    def get(self, owner: Owner, turn_ids: Sequence[str]) -> builtins.list[Turn]:
        """Return those of the turns that exist and are the owner's, in any order."""

    def search(
        self, owner: Owner, query: str, session_id: str | None, limit: int, wait: Wait
    ) -> builtins.list[Hit[Turn]]: ...

    def summary(self, owner: Owner, session_id: str) -> str: ...

    def sessions(
        self,
        owner: Owner,
        source: str | None,
        limit: int | None,
        offset: int,
        *,
        only: str | None = None,
    ) -> builtins.list[SessionInfo]:
        """Return the sessions that hold turns or a thread, last written first, or `only` one.

        `WORKING_SOURCE` makes a session only if it holds its details, and is not among its sources.
        """

    def pin(self, owner: Owner, session_id: str, pinned: bool) -> None: ...

    def update(self, owner: Owner, session_id: str, *, remember: bool) -> None:
        """Change a session's settings. It need not exist yet."""

    def delete_session(
        self, owner: Owner, session_id: str, source: str | None, delete_derived_facts: bool
    ) -> Deleted:
        """Delete turns, records and claims; working memory and the pin go with the last source."""

    def delete_turns(
        self, owner: Owner, ids: Sequence[str], source: str | None, delete_derived_facts: bool
    ) -> Deleted: ...


class StateStore(Protocol):
    def put(self, owner: Owner, items: Sequence[NewItem]) -> builtins.list[Item]: ...

    def get(self, owner: Owner, source: str, namespace: Namespace, key: str) -> Item | None: ...

    def list(self, owner: Owner, query: ItemQuery) -> builtins.list[Item]:
        """Return items, last written first."""

    def search(
        self, owner: Owner, text: str, query: ItemQuery, wait: Wait
    ) -> builtins.list[Hit[Item]]:
        """Rank by cosine where an item is embedded, and by words where it is not."""

    def nearest(
        self, owner: Owner, vector: Vectors, metric: Metric, query: ItemQuery
    ) -> builtins.list[Hit[Item]]:
        """Rank items by the best of their own vectors, exactly; `vector` has one dimension.

        `"l2"` scores `1 / (1 + squared distance)`. Items without vectors are left out, and a
        stored vector of another length raises `ValidationError`.
        """

    def namespaces(self, owner: Owner, query: ItemQuery) -> builtins.list[Namespace]:
        """Return every namespace under the query's prefix that holds an item, in any order."""

    def touch(self, owner: Owner, source: str, namespace: Namespace, keys: Sequence[str]) -> None:
        """Start the TTL of unexpired items again."""

    def delete(
        self,
        owner: Owner,
        source: str,
        namespace: Namespace,
        keys: Sequence[str] | None,
        delete_derived_facts: bool,
    ) -> Deleted: ...


class MemoryStore(Protocol):
    """Facts. An id that the owner does not hold acts like one that does not exist."""

    def list(
        self, owner: Owner, limit: int | None, offset: int, as_of: datetime | None, wait: Wait
    ) -> builtins.list[Fact]:
        """Return the current facts, newest first."""

    def get(self, owner: Owner, fact_id: str) -> Fact | None: ...

    def search(
        self, owner: Owner, query: str, limit: int, as_of: datetime | None, wait: Wait
    ) -> builtins.list[Hit[Fact]]: ...

    def recall(
        self, owner: Owner, query: str, as_of: datetime | None, wait: Wait
    ) -> Fact | None: ...

    def context(
        self, owner: Owner, query: str, tokens: int, as_of: datetime | None, wait: Wait
    ) -> str: ...

    def brief(self, owner: Owner, request: BriefRequest, wait: Wait) -> Brief: ...

    def lines(self, owner: Owner, refs: Sequence[str]) -> builtins.list[Line]:
        """Write lines of earlier briefs again, leaving out those whose words are gone.

        A back end that keeps replaced facts adds a line for what holds now in place of each.
        """

    def add(
        self,
        owner: Owner,
        text: str,
        category: Category | None,
        occurred_at: datetime | None,
        metadata: dict[str, Any] | None,
    ) -> Fact | None:
        """Store `text` as one fact. Return the fact that holds it, or None if it is excluded."""

    def correct(self, owner: Owner, fact_id: str, text: str) -> Fact | None:
        """Store a fact's next version. Return None if there is no such fact or it is excluded."""

    def save(
        self,
        owner: Owner,
        text: str,
        session_id: str | None,
        replaces: str | None,
        speaker: str | None,
    ) -> Fact | None:
        """Like `add` or `correct` for an agent, whom a pause or a temporary chat also stops."""

    def set_paused(self, owner: Owner, paused: bool) -> None: ...

    def forget(self, owner: Owner, fact_id: str) -> builtins.list[str]:
        """Return the ids removed: the fact's and its versions'."""

    def feedback(
        self, owner: Owner, fact_id: str, helpful: bool | None, favourite: bool | None
    ) -> Fact | None: ...

    def versions(self, owner: Owner, fact_id: str) -> builtins.list[Fact]:
        """Return every version of the fact, oldest first."""

    def relations(self, owner: Owner, fact_id: str) -> builtins.list[Relation]: ...


class ThreadKey(NamedTuple):
    """Identifies a thread: one source's turns and records in one session."""

    owner: Owner
    source: str
    session_id: str


class Head(NamedTuple):
    """A thread's current version, by which caches and conditional commits detect changes."""

    incarnation: str
    """Changes when the thread is deleted and created again under the same key."""
    revision: str
    """The id of the last commit that did more than append turns."""
    epoch: str
    """Changes when a turn or a record is removed, which invalidates caches."""


@dataclass(slots=True, kw_only=True, repr=False)
class Commit:
    """Turns and records that take effect together. Sending one again changes nothing."""

    id: str
    incarnation: str | None = None
    """The `Head.incarnation` that it was built on. None creates the thread if it is missing."""
    conditional: bool = False
    expected: str | None = None
    """The revision that it builds on, which a conditional one demands; None for no thread."""
    turns: list[ThreadTurn] = field(default_factory=list)
    """A turn whose ref the thread already holds is not stored again."""
    records: dict[str, bytes | None] = field(default_factory=dict)
    """None deletes the record."""
    removed_turns: list[str] = field(default_factory=list)
    retracted: dict[str, bool] = field(default_factory=dict)
    """By ref: True takes a turn back, and False restores it. It applies after `turns`."""
    uncontended: bool = False
    """A store sets this if it found the thread at `expected`, so that cached records still hold."""

    @property
    def only_marks(self) -> bool:
        """Whether it changes nothing that a reader of the thread can see."""
        return not (self.turns or self.records or self.removed_turns)

    @property
    def revises(self) -> bool:
        """Whether the commit's id becomes the revision. A thread's first commit's always does."""
        return self.conditional or bool(self.records or self.removed_turns)


@dataclass(frozen=True, slots=True)
class KeyRange:
    """Record keys from `start` up to but not including `stop`, in code point order."""

    start: str
    stop: str
    reverse: bool = False
    limit: int | None = None


class ThreadStore(Protocol):
    """One thread in the store. The core keeps it while it caches the thread, and serialises calls.

    Reads are at least as new as the last `head` or `commit`, and need be no newer.
    """

    @property
    def cached_bytes(self) -> int:
        """Roughly how much memory this object holds."""

    def head(self) -> Head | None:
        """Read the current head from the store; None if there is no such thread."""

    def get(self, keys: Sequence[str]) -> Mapping[str, bytes]: ...

    def scan(self, keys: KeyRange) -> list[tuple[str, bytes]]: ...

    def turns(self, refs: Sequence[str]) -> Sequence[ThreadTurn]:
        """Return the turns with these refs that exist. Others that were fetched may be included."""

    def log(self, known: Sequence[str]) -> Sequence[ThreadTurn] | None:
        """Ask the store for the turns that follow `known`, in the order they were stored.

        `known` is what earlier calls returned. Return None if some of those are gone.
        """

    def commit(self, commit: Commit) -> Head:
        """Raise `ConflictError`, leaving nothing, if the incarnation or revision is not met."""

    def delete(self, expected: str | None, delete_derived_facts: bool) -> Deleted:
        """Do as `HistoryStore.delete_session`; `ConflictError` unless at a given revision."""


class ClaimStore(Protocol):
    """Which user a thread id belongs to, within a tenant and a source."""

    def claim(self, key: ThreadKey) -> str:
        """Give the id to the key's user unless it is taken. Return the user who has it."""

    def get(self, tenant: str, source: str, session_id: str) -> str | None: ...

    def list(self, tenant: str, source: str) -> dict[str, str]:
        """Return a map from each claimed session id to its user."""


class TransferStore(Protocol):
    """Whole users in and out. Unlike the other stores, it checks what it is given."""

    def export(self, tenant: str | None, user: str | None) -> Generator[Entry, None, None]:
        """Yield a user's entries, a tenant's, or with neither all that the connection reaches."""

    def load(self, entries: Iterable[object], tenant: str | None) -> Iterator[Loaded]:
        """Check all the entries, then store them, yielding the totals so far at least once.

        With a `tenant`, they go there whichever tenant they name.
        """

    def cost(self, entries: Iterable[object], tenant: str | None) -> Usage:
        """Return what `load` would cost on a metered service that holds none of the entries."""


class Backend(Protocol):
    """One connection to a database or a service. It is called from any thread."""

    @property
    def history(self) -> HistoryStore: ...

    @property
    def state(self) -> StateStore: ...

    @property
    def memory(self) -> MemoryStore: ...

    @property
    def claims(self) -> ClaimStore: ...

    @property
    def transfer(self) -> TransferStore: ...

    @property
    def usage(self) -> Usage: ...

    def thread(self, key: ThreadKey) -> ThreadStore:
        """Return a handle on a thread, which need not exist, without any I/O."""

    def default_tenant(self) -> str:
        """Return the tenant to use when the caller names none."""

    def erase_user(self, owner: Owner) -> Removed: ...

    def erase_tenant(self, tenant: str) -> Removed: ...

    def sweep(self, tenant: str | None, idle: float | None) -> Removed:
        """Remove expired items, and unpinned sessions not written for `idle` seconds."""

    def scrub(self) -> tuple[str, ...]:
        """Remove the bytes that erasures left behind. Return what may remain, and why."""

    def backup(self, path: Path) -> None:
        """Copy one moment of the store to a new file, or raise `UnsupportedError`."""

    def wait(self, timeout: float | None) -> bool:
        """Wait until no background job is due or running. Return False on a timeout."""

    def close(self) -> None: ...
