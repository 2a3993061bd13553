"""Commits changes in the order they arrive, and those that wait together as one commit.

A framework that saves from a pool of threads delivers several writes at once. A lock alone would
let a reply overtake its question on the way into history, and would sync the disk for each write.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from turnkeep._process import ProcessAware
from turnkeep._timeout import acquire, one_call
from turnkeep.threads.views import Draft

LINGER_SECONDS = 0.01
_BACKOFF_CHANGES = 100


@dataclass(slots=True)
class Change:
    """The arguments of one `Exchange.submit`, and its outcome."""

    apply: Callable[[Draft], object]
    key: Hashable
    exclusive: bool
    through: bool
    pending: threading.Lock = field(default_factory=threading.Lock)
    """Held until the change is done. An `Event` costs several times as much."""
    done: bool = False
    error: BaseException | None = None

    def finish(self, error: BaseException | None) -> None:
        self.error, self.done = error, True
        self.pending.release()


class CommitQueue(ProcessAware):
    """Has no thread of its own: a caller that gets the lock commits for those who are waiting."""

    def __init__(self) -> None:
        self.after_fork_in_child()
        self.watch_process()

    def after_fork_in_child(self) -> None:
        self._lock = threading.Lock()
        self._waiting: deque[Change] = deque()
        self._committed_at = 0.0
        self._backoff = 0

    def submit(
        self, change: Change, commit: Callable[[list[Change]], None], *, linger: bool
    ) -> None:
        """Return once the change is done. `commit` must finish each change that it is given."""
        change.pending.acquire()
        self._waiting.append(change)
        if linger:
            self._linger(change)
        if not change.done:
            self._commit_up_to(change, commit)
        if change.error is not None:
            raise change.error

    @one_call()
    def _commit_up_to(self, change: Change, commit: Callable[[list[Change]], None]) -> None:
        # A queued change cannot be given up. The wait is bounded by the lock holder's timeout.
        acquire(self._lock, math.inf, "The queue")
        try:
            while not change.done:
                commit(self._next_group())
            self._committed_at = time.monotonic()
        finally:
            self._lock.release()

    def _linger(self, change: Change) -> None:
        """Wait for a later caller to commit the change, unless the queue stays idle."""
        if self._backoff > 0:
            self._backoff -= 1
            return
        while not change.pending.acquire(timeout=LINGER_SECONDS):
            idle_for = 0 if self._lock.locked() else time.monotonic() - self._committed_at
            if idle_for > LINGER_SECONDS / 2:
                # The next change may be waiting for this one, or for its Python thread.
                self._backoff = _BACKOFF_CHANGES
                return

    def _next_group(self) -> list[Change]:
        waiting = self._waiting
        group = [waiting.popleft()]
        keys = {group[0].key}
        while waiting and not (group[0].exclusive or waiting[0].exclusive):
            if waiting[0].key is not None and waiting[0].key in keys:
                break
            group.append(waiting.popleft())
            keys.add(group[-1].key)
        return group
