"""Runs a thread's writes in the order they arrive, and those that wait together as one commit.

LangGraph saves from a pool of threads, so a step's writes and the next checkpoint arrive at once.
A lock alone would let a reply overtake its question on the way into history, and would cost each
write a sync of its own.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from weakref import WeakValueDictionary

from turnkeep import ConflictError, Thread, View
from turnkeep_langgraph._records import Records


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
    done: bool = False
    error: BaseException | None = None


class _Lane:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.jobs: deque[Job] = deque()


class WriteQueue:
    def __init__(self) -> None:
        self._lanes: WeakValueDictionary[tuple[int, str], _Lane] = WeakValueDictionary()

    def run(self, thread_id: str, job: Job) -> None:
        """Return once the job's commit is made, by this caller or by another."""
        # The child of a fork must not wait for a lock that one of its parent's threads held.
        lane = self._lanes.setdefault((os.getpid(), thread_id), _Lane())
        lane.jobs.append(job)
        with lane.lock:
            while not job.done:
                _run(_next_group(lane.jobs))
        if job.error is not None:
            raise job.error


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
        job.done, job.error = True, error
