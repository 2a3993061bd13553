"""The handle that adapters are built on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from turnkeep._async import async_twin
from turnkeep._backend import Commit, ThreadKey
from turnkeep._check import checks_flags
from turnkeep._errors import ConflictError, DataError, StaleReadError
from turnkeep._retry import retry
from turnkeep._timeout import one_call
from turnkeep._types import Deleted
from turnkeep.threads.lists import mint
from turnkeep.threads.replica import ALL_KEYS, Replica
from turnkeep.threads.views import Draft, View

if TYPE_CHECKING:
    from turnkeep._keep import User
    from turnkeep._scope import Scope

T = TypeVar("T")


class Thread:
    """A history session together with small records that point at its turns.

    `read` and `write` are blocks that do I/O and lock the thread within this process, so async
    code runs the whole block in a worker thread. Each starts by asking the store where the thread
    stands, except within an exchange or with `cached=True`, which builds on the last answer.
    """

    def __init__(self, user: User, scope: Scope, source: str, session_id: str) -> None:
        self.user = user
        self.source = source
        self.session_id = session_id
        self._scope = scope

    @cached_property
    def _key(self) -> ThreadKey:
        return ThreadKey(self._scope.owner, self.source, self.session_id)

    def _replica(self) -> AbstractContextManager[Replica]:
        return self._scope.threads.using(self._key)

    @checks_flags
    @contextmanager
    def read(self, *, cached: bool = False) -> Iterator[View]:
        """Read the thread. One that does not exist reads as empty, with no revision.

        If another process deletes what the block is reading, it may raise `StaleReadError`.
        """
        with self._replica() as replica:
            replica.check(cached=cached)
            try:
                yield View(replica)
            except DataError as error:
                if replica.refresh():
                    raise StaleReadError(
                        f"Thread {self.session_id!r} changed while it was read. Read it again."
                    ) from error
                raise

    @checks_flags
    @contextmanager
    def write(
        self, *, exclusive: bool = False, cached: bool = False, through: bool = False
    ) -> Iterator[Draft]:
        """Gather turns and records, and commit them together unless the block raises.

        Raise `ConflictError` if the thread was deleted since it was read or, with `exclusive`, if
        it is no longer at the draft's revision. An exchange may hold the commit, and then its
        `end` raises instead; `through` stores it before the block is left in any case.
        """
        with self._replica() as replica:
            if through:
                replica.send()
            replica.check(cached=cached)
            commit = Commit(id=mint(), conditional=exclusive)
            try:
                yield Draft(replica, commit, self._scope.owner)
                if not commit.only_marks or (commit.retracted and replica.revision):
                    replica.commit(commit, through=through)
            except BaseException:
                # The memo and the lists may now refer to things that were never stored.
                if commit.turns or commit.records:
                    replica.invalidate()
                raise
        # What runs have recalled cannot rest on a turn that is new, or that was retracted.
        taken_back = {ref for ref, is_retracted in commit.retracted.items() if is_retracted}
        if taken_back and taken_back - {turn.ref for turn in commit.turns}:
            self._scope.recalls.clear()

    @one_call()
    def update(self, change: Callable[[Draft], T]) -> T:
        """Run `change` and store its commit, again from a fresh read if another writer came first.

        Return what it returns. Raise `ConflictError` after `timeout` seconds of losing.
        """
        applied = False

        def attempt() -> T:
            nonlocal applied
            applied = False
            with self.write(exclusive=True, through=True) as draft:
                result = change(draft)
                applied = True
            return result

        def lost_race(error: BaseException) -> bool:
            # A conflict that `change` itself raises is its verdict, and is not tried again.
            return applied and isinstance(error, ConflictError)

        seconds = self._scope.threads.timeout
        return retry(attempt, when=lost_race, seconds=seconds, first_pause=0.002, max_pause=0.5)

    @checks_flags
    def begin(self, *, batch: bool = True, cached: bool = False) -> None:
        """Open an exchange, after ending any that is open.

        Until `end`, reads ask the store at most every 30 seconds. If both this call and the `Keep`
        batch, commits are held: for at most 100 turns or 30 seconds, or until `close` or exit.
        """
        with self._replica() as replica:
            replica.begin(hold=batch and self._scope.threads.batch, cached=cached)

    def end(self) -> None:
        """Close the exchange and send what it holds. If that fails, it is kept for the next try."""
        with self._replica() as replica:
            replica.end()

    def invalidate(self) -> None:
        """Drop what this process has cached of the thread. Held commits stay."""
        with self._replica() as replica:
            replica.invalidate()

    @one_call()
    def copy_to(self, target: Thread) -> None:
        """Copy every turn and record into another thread. Nothing is extracted again."""
        with self._replica() as replica:
            replica.check(cached=False)
            # Records first: every turn that they refer to is then in the log.
            records: dict[str, bytes | None] = dict(replica.scan(ALL_KEYS))
            turns = [replace(turn, extract=False) for turn in replica.log()]
        if records or turns:
            with target._replica() as replica:
                replica.check(cached=False)
                replica.commit(Commit(id=mint(), turns=turns, records=records), through=True)
                replica.invalidate()

    @checks_flags
    def delete(self, *, revision: str | None = None, delete_derived_facts: bool = False) -> Deleted:
        """Delete the turns and records. Given a `revision`, raise `ConflictError` at any other.

        A thread that was started with no user always takes its facts with it.
        """
        delete_derived_facts = delete_derived_facts or self._scope.owner.is_guest
        with self._replica() as replica:
            if revision is not None:
                replica.send()
            deleted = replica.store.delete(revision, delete_derived_facts)
            replica.discard()
        self._scope.threads.invalidate(self._scope.owner, self.session_id)
        if delete_derived_facts:
            self._scope.recalls.clear()
        return deleted

    aupdate = async_twin(update)
    abegin = async_twin(begin)
    aend = async_twin(end)
    ainvalidate = async_twin(invalidate)
    acopy_to = async_twin(copy_to)
    adelete = async_twin(delete)

    def __repr__(self) -> str:
        return f"Thread({self.user!r}, {self.session_id!r}, source={self.source!r})"
