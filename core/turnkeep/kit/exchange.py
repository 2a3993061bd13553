"""One run's use of a thread: what it has read, the order of its writes, and when they are sent."""

import functools
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, suppress
from typing import ParamSpec, TypeVar

from turnkeep._async import async_twin
from turnkeep._check import checks_flags
from turnkeep._errors import ConflictError, OwnershipError, StaleReadError
from turnkeep.kit.group_commit import Change, CommitQueue
from turnkeep.threads.directory import Directory
from turnkeep.threads.thread import Thread
from turnkeep.threads.views import Draft, View

P = ParamSpec("P")
T = TypeVar("T")

_STALE_READS = 10


def retry_stale_reads(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function that only reads, so that it starts again if it races with a deletion.

    It then returns the state before the deletion or the state after it, and no error.
    """

    @functools.wraps(function)
    def retrying(*args: P.args, **kwargs: P.kwargs) -> T:
        for _ in range(_STALE_READS):
            with suppress(StaleReadError):
                return function(*args, **kwargs)
        return function(*args, **kwargs)

    return retrying


class Exchange:
    """A thread as one run of a framework uses it. Making one does no I/O.

    The first read or write asks the store where the thread stands, and the later ones build on
    that answer. Any number of Python threads may share an exchange.

    Args:
        thread: The thread that the run works on.
        fresh: The run has already read the thread, so not even the first use needs to ask.
    """

    @checks_flags
    def __init__(self, thread: Thread, *, fresh: bool = False) -> None:
        self._thread: Thread | None = thread
        self._start(thread.user.keep.batch, fresh)

    def _start(self, batch: bool, fresh: bool) -> None:
        self._batch = batch
        self._fresh = fresh
        self._holding = False
        self._queue = CommitQueue()

    @property
    def thread(self) -> Thread:
        assert self._thread is not None
        return self._thread

    def _checked_thread(self) -> Thread:
        thread = self.thread
        if not self._fresh:
            with thread.read():
                self._fresh = True
        return thread

    def refresh(self) -> None:
        """Make the next use ask the store again, and so see what other processes have written."""
        self._fresh = self._holding = False

    def read(self) -> AbstractContextManager[View]:
        """Like `Thread.read`."""
        return self._checked_thread().read(cached=True)

    @checks_flags
    def write(
        self, *, exclusive: bool = False, through: bool = False
    ) -> AbstractContextManager[Draft]:
        """Like `Thread.write`."""
        return self._checked_thread().write(exclusive=exclusive, cached=True, through=through)

    @checks_flags
    def update(self, change: Callable[[Draft], T], *, through: bool = True) -> T:
        """Run `change` on what the run has read, and again if another writer came first.

        With `through=False`, a `Keep` that batches may hold the commit. It then cannot be checked
        against other writers, and the later record wins.
        """
        if through or not self._batch:
            return self._commit_exclusively(change, through=True)
        with self.write() as draft:
            return change(draft)

    def _commit_exclusively(self, change: Callable[[Draft], T], *, through: bool) -> T:
        applied = False
        try:
            with self.write(exclusive=True, through=through) as draft:
                result = change(draft)
                applied = True
        except ConflictError:
            if not applied:
                raise
            return self.thread.update(change)
        return result

    @checks_flags
    def submit(
        self,
        change: Callable[[Draft], object],
        *,
        key: Hashable = None,
        exclusive: bool = False,
        through: bool = False,
        linger: bool = False,
    ) -> None:
        """Commit `change` after those submitted before it. For frameworks that save from a pool.

        Changes that wait together share one commit. Each call returns when its change is
        committed, and raises what its change or the commit raised.

        Args:
            change: Runs in whichever caller's Python thread commits it, possibly more than once.
            key: Names the record that `change` reads and replaces. A draft does not show what it
                has gathered, so changes with equal keys never share a commit.
            exclusive: Commit it alone, and run it again if another writer came first.
            through: Store it even while writes are held.
            linger: Wait up to 10 ms for another change to share a commit with.
        """
        # Where commits are held, sharing one saves nothing.
        linger = linger and not self._batch
        self._queue.submit(Change(change, key, exclusive, through), self._commit, linger=linger)

    def _commit(self, group: list[Change]) -> None:
        first, error, applied = group[0], None, False
        try:
            if first.exclusive:
                self._commit_exclusively(first.apply, through=first.through)
            else:
                with self.write(through=any(change.through for change in group)) as draft:
                    for change in group:
                        change.apply(draft)
                    applied = True
        except BaseException as failure:
            if len(group) > 1 and not applied and isinstance(failure, Exception):
                # One change's bad value must not cost the others their writes.
                for change in group:
                    self._commit([change])
                return
            error = failure
        for change in group:
            change.finish(error)

    def hold(self) -> None:
        """If the `Keep` batches, hold the thread's writes from now until `end`.

        Reads show what is held. It is sent anyway after 100 turns or 30 seconds, and at exit.
        """
        if self._batch and not self._holding:
            self.thread.begin(cached=self._fresh)
            self._fresh = self._holding = True

    def end(self) -> None:
        """Send the thread's held writes, whichever exchange held them, and stop holding.

        If that fails, this raises and the writes are kept for the next try.
        """
        self._holding = False
        if self._thread is not None:
            self._thread.end()

    aupdate = async_twin(update)
    asubmit = async_twin(submit)
    ahold = async_twin(hold)
    aend = async_twin(end)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._thread!r})"


class DirectoryExchange(Exchange):
    """An exchange on a thread that is known by its id alone, as in `Directory`.

    Any use but `exists` gives a free id to `user_id`. All raise `OwnershipError` if the thread is
    another user's, and `hint` is added to its message.
    """

    @checks_flags
    def __init__(
        self,
        directory: Directory,
        session_id: str,
        *,
        user_id: str | None = None,
        fresh: bool = False,
        hint: str = "",
    ) -> None:
        self.session_id = session_id
        self._hint = hint
        self._directory = directory
        self._user_id = user_id
        self._thread = None
        self._start(directory.batch, fresh)

    def exists(self) -> bool:
        """Return whether the id is taken, without taking it."""
        return self._look_up(self._directory.find) is not None

    aexists = async_twin(exists)

    @property
    def thread(self) -> Thread:
        return self._look_up(self._directory.claim)

    def _look_up(self, method: Callable[..., T]) -> Thread | T:
        if self._fresh and (thread := self._thread) is not None:
            return thread
        try:
            found = method(self.session_id, user_id=self._user_id, cached=self._fresh)
        except OwnershipError as error:
            raise OwnershipError(f"{error} {self._hint}".strip()) from None
        self._thread, self._fresh = found if isinstance(found, Thread) else None, True
        return found
