"""Runs a thread's writes in the order they arrive, and those that wait together as one commit.

LangGraph saves from a pool of threads, so a step's writes and the next checkpoint arrive at once.
A lock alone would let a reply overtake its question on the way into history, and would cost each
write a sync of its own.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from turnkeep import ConflictError, Thread, View
from turnkeep_langgraph._records import Records

_PATIENCE_SECONDS = 0.01
_HASTY_JOBS = 100


@dataclass(slots=True, kw_only=True)
class Job:
    user_id: str | None
    thread: Callable[[], Thread]
    records: Callable[[View], Records]
    change: Callable[[Records], None]
    touches: Hashable
    """The record that it may read and replace. A draft does not show what it has gathered."""
    exclusive: bool = False
    """Whether `change` must have seen every other writer's commit."""
    through: bool = False
    patient: bool = False
    """Whether a checkpoint is likely to follow at once, so that the two can share a commit."""
    pending: threading.Lock = field(default_factory=threading.Lock)
    """Held until the job is done. An `Event` costs several times as much."""
    done: bool = False
    error: BaseException | None = None


class _Lane:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.jobs: deque[Job] = deque()
        self.ran_at = 0.0


class WriteQueue:
    def __init__(self) -> None:
        self._lanes: WeakValueDictionary[tuple[int, str], _Lane] = WeakValueDictionary()
        self._hasty = 0

    def run(self, thread_id: str, job: Job) -> None:
        """Return once the job's commit is made, by this caller or by another."""
        # The child of a fork must not wait for a lock that one of its parent's threads held.
        lane = self._lanes.setdefault((os.getpid(), thread_id), _Lane())
        job.pending.acquire()
        lane.jobs.append(job)
        if job.patient:
            self._linger(lane, job)
        if not job.done:
            with lane.lock:
                while not job.done:
                    _run(_next_group(lane.jobs))
                lane.ran_at = time.monotonic()
        if job.error is not None:
            raise job.error

    def _linger(self, lane: _Lane, job: Job) -> None:
        """Leave the job to the next checkpoint's commit, unless the lane stays idle."""
        if self._hasty > 0:
            self._hasty -= 1
            return
        while not job.pending.acquire(timeout=_PATIENCE_SECONDS):
            if not lane.lock.locked() and time.monotonic() - lane.ran_at > _PATIENCE_SECONDS / 2:
                # With a `DeltaChannel` the checkpoint waits for the writes, so this is in vain.
                self._hasty = _HASTY_JOBS
                return


def _next_group(jobs: deque[Job]) -> list[Job]:
    first = jobs.popleft()
    group = {first.touches: first}
    while jobs and not (first.exclusive or jobs[0].exclusive):
        if jobs[0].user_id != first.user_id or jobs[0].touches in group:
            break
        job = jobs.popleft()
        group[job.touches] = job
    return list(group.values())


def _run(group: list[Job]) -> None:
    first, error, changed = group[0], None, False
    try:
        thread, through = first.thread(), any(job.through for job in group)
        try:
            with thread.write(exclusive=first.exclusive, cached=True, through=through) as draft:
                for job in group:
                    job.change(job.records(draft))
                changed = True
        except ConflictError:
            if not (first.exclusive and changed):
                raise
            # Any write moves the revision. Whether it was one that matters is for the job to say.
            thread.update(lambda draft: first.change(first.records(draft)))
    except BaseException as failure:
        if len(group) > 1 and not changed and isinstance(failure, Exception):
            # One job's bad value must not cost the others their writes.
            for job in group:
                _run([job])
            return
        error = failure
    for job in group:
        job.error, job.done = error, True
        job.pending.release()
