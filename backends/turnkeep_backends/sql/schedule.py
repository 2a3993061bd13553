"""Decides whose jobs run next, so that no user's backlog holds up another user."""

import math
import time
from collections.abc import Iterable
from itertools import chain

from turnkeep_backends.sql.leases import ReadyUser

# More jobs than a few exchanges leave behind.
_BACKLOG_JOBS = 16
_FRESH_SECONDS = 0.25


class Schedule:
    """The users whose jobs of one kind are ready or running here. The caller serialises calls."""

    def __init__(self, workers: int) -> None:
        self.running: dict[int, ReadyUser] = {}
        self._workers = workers
        self._live: dict[int, ReadyUser] = {}
        self._backlogged: dict[int, ReadyUser] = {}
        self._filled_at = -math.inf

    @property
    def is_stale(self) -> bool:
        """Whether to `fill` it first. That reads the whole queue, so one answer serves a while."""
        return not self.has_ready or time.monotonic() - self._filled_at > _FRESH_SECONDS

    @property
    def has_ready(self) -> bool:
        return bool(self._live or self._backlogged)

    def fill(self, ready: Iterable[ReadyUser]) -> None:
        """Replace the ready users. They come with the longest waiting first."""
        self._live, self._backlogged, self._filled_at = {}, {}, time.monotonic()
        for user in ready:
            (self._backlogged if user.jobs > _BACKLOG_JOBS else self._live)[user.id] = user

    def start(self, awaited: Iterable[int], *, suspects: bool) -> ReadyUser | None:
        """Move the next user to `running`: one whom a read awaits, or else one with few jobs.

        Backlogs get at least one worker of several, and leave a quarter of them to the others.
        """
        backlogs = sum(user.jobs > _BACKLOG_JOBS for user in self.running.values())
        backlogged = self._backlogged if backlogs < max(1, self._workers * 3 // 4) else {}
        for user in chain(
            filter(None, (self._live.get(n) or backlogged.get(n) for n in awaited)),
            backlogged.values() if not backlogs and self._workers > 1 else (),
            self._live.values(),
            backlogged.values(),
        ):
            if user.id not in self.running and (suspects or not user.is_suspect):
                self._live.pop(user.id, None)
                self._backlogged.pop(user.id, None)
                self.running[user.id] = user
                return user
        return None
