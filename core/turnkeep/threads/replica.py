"""This process's copy of one thread: caches of what was read, and the commits not yet sent."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from turnkeep import _telemetry
from turnkeep._backend import Commit, Head, KeyRange, ThreadStore
from turnkeep._errors import ConflictError, DataError, TurnkeepError, ValidationError
from turnkeep._types import ThreadTurn
from turnkeep.threads.lists import ListCache, mint
from turnkeep.threads.record_cache import RecordCache

MAX_HELD_TURNS = 100
MAX_HELD_SECONDS = 30.0
# An exchange whose end was never signalled stops pinning its thread in the cache after this.
_ABANDONED_SECONDS = 900.0
# For a cached turn's size: its Python objects, and an adapter's decoded copies in the memo.
_TURN_OVERHEAD, _TURN_COPIES = 500, 3

ALL_KEYS = KeyRange("", "\U0010ffff")
# Matches no stored thread, so a commit that builds on it conflicts.
_DISCARDED = Head("discarded", "discarded", "discarded")


class Replica:
    """Reads through caches, and holds or stores commits. Callers hold `lock` around every use.

    Turns and lists never change, so they stay cached until something is removed from the thread.
    Records do change, so they stay cached only while this process is the thread's one writer.
    """

    def __init__(self, store: ThreadStore, on_held: Callable[[], None]) -> None:
        self.store = store
        self._on_held = on_held
        self.lock = threading.RLock()
        self.memo: dict[Any, Any] = {}
        self.lists = ListCache()
        self._head: Head | None = None
        self._checked_at: float | None = None
        self._is_stale = False
        self._records = RecordCache()
        # The revision that the cached records are known to be right for.
        self._records_revision: str | None = None
        self._turns: dict[str, ThreadTurn] = {}
        self._turn_bytes = 0
        self._log: list[str] = []
        self._log_is_checked = False
        self._sent_since_log: list[str] = []
        self._began_at: float | None = None
        self._holding = False
        self._unsent: list[Commit] = []
        # Whether a later commit may be merged into the last unsent one.
        self._mergeable = False
        # Why a background send was refused, until the writer has been told.
        self._refusal: TurnkeepError | None = None
        self.send_by: float | None = None
        """When the held commits are due to be sent, if the exchange has not ended by then."""

    @property
    def size(self) -> int:
        return self._turn_bytes + self._records.size + self.lists.size + self.store.cached_bytes

    @property
    def in_use(self) -> bool:
        began = self._began_at
        return bool(self._unsent) or (
            began is not None and time.monotonic() - began < _ABANDONED_SECONDS
        )

    @property
    def revision(self) -> str | None:
        revision = self._head.revision if self._head else None
        for commit in self._unsent:
            if commit.revises or revision is None:
                revision = commit.id
        return revision

    def has_speaker(self, speaker: str) -> bool:
        """Whether a turn that is cached or held is this speaker's. It needs no lock."""
        return any(turn.speaker == speaker for turn in list(self._turns.values()))

    def check(self, *, cached: bool) -> None:
        """Ask the store where the thread stands, unless an earlier answer may be used."""
        if self._is_stale:
            self.invalidate()
        if self._checked_at is not None:
            recent = time.monotonic() - self._checked_at < MAX_HELD_SECONDS
            if cached or (recent and self._began_at is not None):
                return
        self.refresh()

    def refresh(self) -> bool:
        """Ask the store where the thread stands, and return whether it has moved."""
        old, head = self._head, self.store.head()
        self._move_to(head)
        if head is None or head.revision != self._records_revision:
            self._drop_records()
        self._log_is_checked = False
        self._checked_at = time.monotonic()
        return head != old

    def _move_to(self, head: Head | None) -> None:
        old, self._head = self._head, head
        if old and (not head or (head.incarnation, head.epoch) != (old.incarnation, old.epoch)):
            self._drop_caches()

    def _drop_records(self) -> None:
        self._records.clear()
        self._records_revision = None

    def _drop_caches(self) -> None:
        self._drop_records()
        self.memo, self.lists = {}, ListCache()
        self._turns, self._turn_bytes = {}, 0
        self._log, self._sent_since_log, self._log_is_checked = [], [], False
        for commit in self._unsent:
            self._cache_turns(commit.turns)

    def _cache_turns(self, turns: Iterable[ThreadTurn]) -> None:
        for turn in turns:
            if self._turns.setdefault(turn.ref, turn) is turn:
                size = len(turn.content) + len(turn.payload_json) + _TURN_OVERHEAD
                self._turn_bytes += size * _TURN_COPIES

    def invalidate(self) -> None:
        """Drop the caches, because part of what was read may have been deleted."""
        self._is_stale = False
        self._drop_caches()
        if self._checked_at is not None:
            self._checked_at -= MAX_HELD_SECONDS

    def invalidate_without_waiting(self) -> None:
        """`invalidate` for a caller without the lock. If it is taken, the next `check` does it."""
        self._is_stale = True
        if self.lock.acquire(blocking=False):
            try:
                self.invalidate()
            finally:
                self.lock.release()

    def discard(self) -> None:
        """Forget a deleted thread. A write that does not look at the store again will conflict."""
        if self._unsent and self._head is None:
            self._head = _DISCARDED
        self._unsent.clear()
        self._refusal = None
        self._close_exchange()
        self.send_by = None
        self.invalidate()

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        found = self._records.get(keys)
        if self._unsent:
            held = self._held_records()
            found |= {key: held[key] for key in keys if key in held}
        if self._head and (missing := [key for key in keys if key not in found]):
            stored = dict.fromkeys(missing) | dict(self.store.get(missing))
            self._records.put(stored)
            found |= stored
        return {key: value for key, value in found.items() if value is not None}

    def scan(self, keys: KeyRange) -> list[tuple[str, bytes]]:
        held = {k: v for k, v in self._held_records().items() if keys.start <= k < keys.stop}
        if not held:
            return self._scan_stored(keys)
        # Held deletions may hide some of what the store returns.
        limit = None if keys.limit is None else keys.limit + len(held)
        wider = KeyRange(keys.start, keys.stop, keys.reverse, limit)
        merged = dict(self._scan_stored(wider)) | held
        live = [(key, value) for key, value in merged.items() if value is not None]
        return sorted(live, reverse=keys.reverse)[: keys.limit]

    def _scan_stored(self, keys: KeyRange) -> list[tuple[str, bytes]]:
        if self._head is None:
            return []
        if (rows := self._records.scan(keys)) is None:
            self._records.put_scan(keys, rows := self.store.scan(keys))
        return rows

    def _held_records(self) -> Mapping[str, bytes | None]:
        if len(self._unsent) == 1:
            return self._unsent[0].records
        return {key: value for commit in self._unsent for key, value in commit.records.items()}

    def turns(self, refs: Sequence[str]) -> list[ThreadTurn]:
        if self._head and (missing := [ref for ref in refs if ref not in self._turns]):
            self._cache_turns(self.store.turns(missing))
        try:
            return [self._turns[ref] for ref in refs]
        except KeyError:
            raise DataError(
                "This thread refers to a turn that was deleted from history, so it cannot be "
                "read whole. Delete the session to start it again."
            ) from None

    def log(self) -> list[ThreadTurn]:
        if self._head and not self._log_is_checked:
            while (newer := self.store.log(self._log)) is None:
                self._drop_caches()
            self._cache_turns(newer)
            self._log += [turn.ref for turn in newer]
            self._sent_since_log = []
        self._log_is_checked = True
        own = self._sent_since_log + [t.ref for commit in self._unsent for t in commit.turns]
        return self.turns(list(dict.fromkeys(self._log + own)) if own else self._log)

    def begin(self, *, hold: bool, cached: bool) -> None:
        """Open an exchange, in which the store is asked less often and commits may be held."""
        self._refusal = None
        self.end()
        self.check(cached=cached)
        self._began_at, self._holding = time.monotonic(), hold

    def end(self) -> None:
        self._close_exchange()
        self.send()

    def _close_exchange(self) -> None:
        self._began_at, self._holding = None, False

    def commit(self, commit: Commit, *, through: bool) -> None:
        """Store a commit that builds on what was read, or hold it for the end of the exchange."""
        commit.expected = self.revision
        commit.incarnation = self._head.incarnation if self._head else None
        removes = commit.removed_turns or None in commit.records.values()
        if through or removes or not self._holding:
            self.send()
            self._store(commit)
            return
        unsent = (turn.ref for held in (*self._unsent, commit) for turn in held.turns)
        if commit.retracted and commit.incarnation and commit.retracted.keys() - set(unsent):
            # The run's own recall must obey marks on stored turns, and alone they are free. If
            # this fails, the held commit still carries them.
            marks = Commit(id=mint(), incarnation=commit.incarnation, retracted=commit.retracted)
            with suppress(TurnkeepError):
                self.store.commit(marks)
        if self._mergeable and self._unsent:
            _merge(self._unsent[-1], commit)
        else:
            self._unsent.append(commit)
            self._mergeable = True
        self._cache_turns(commit.turns)
        if self.send_by is None:
            self.send_by = time.monotonic() + MAX_HELD_SECONDS
            self._on_held()
        if len(self._unsent[-1].turns) >= MAX_HELD_TURNS:
            self.send()

    def send(self, *, background: bool = False) -> None:
        """Store what is held. What fails is kept for another try, unless none could succeed.

        A `background` send is one that the writer did not ask for. If it is refused, the writer's
        next send raises the same error.
        """
        if self._refusal and not background:
            refusal, self._refusal = self._refusal, None
            raise refusal
        # A send that failed may have been stored, so it must go again exactly as it was.
        self._mergeable = False
        while self._unsent:
            try:
                self._store(self._unsent[0])
            except (ConflictError, ValidationError) as error:
                self.discard()
                self._refusal = error if background else None
                raise
            del self._unsent[0]
        self.send_by = None

    def _store(self, commit: Commit) -> None:
        if commit.incarnation is None and self._head:
            commit.incarnation = self._head.incarnation
        commit.uncontended = False
        try:
            with _telemetry.span("commit", turns=len(commit.turns), records=len(commit.records)):
                head = self.store.commit(commit)
        except ConflictError:
            self.invalidate()
            raise
        if self._head is None and head.revision != commit.id:
            self._log_is_checked = False
        self._move_to(head)
        if commit.uncontended:
            self._records_revision = head.revision
            if commit.expected is None:
                self._records.put_scan(ALL_KEYS, [])
        else:
            self._drop_records()
        # A commit that was sent again may have been followed by another writer's since.
        if head.revision == commit.id:
            self._records.put(commit.records)
        self._cache_turns(commit.turns)
        if self._log_is_checked:
            self._sent_since_log += [turn.ref for turn in commit.turns]

    def send_if_due(self) -> None:
        if self.send_by is not None and self.send_by <= time.monotonic():
            # If this send fails, that is when it is tried again.
            self.send_by = time.monotonic() + MAX_HELD_SECONDS
            self.send(background=True)


def _merge(held: Commit, later: Commit) -> None:
    if later.revises:
        held.id = later.id
    held.incarnation = held.incarnation or later.incarnation
    held.conditional |= later.conditional
    held.turns += later.turns
    held.records |= later.records
    held.retracted |= later.retracted
