"""Runs the job queue in background threads, which exist only while there is work.

Each kind of job has a limit on its threads, and each of those serves one user at a time. A thread
that takes a batch starts another if none is left to watch the queue.
"""

import logging
import secrets
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import copy_context

from turnkeep import _telemetry
from turnkeep._errors import TurnkeepError
from turnkeep._process import ProcessAware
from turnkeep_backends.sql import leases
from turnkeep_backends.sql.leases import Leases, ReadyUser
from turnkeep_backends.sql.queue import Apply, Handler, Job, JobQueue, Kind
from turnkeep_backends.sql.schedule import Schedule

logger = logging.getLogger("turnkeep")

# New jobs wait this long unless someone is waiting for them, so an exchange's run as one batch.
_GATHER_SECONDS = 0.25
_POLL_SECONDS = 0.5
_WAITING_POLL_SECONDS = 0.05
_LINGER_SECONDS = 5.0
_STOP_SECONDS = 2.0


class JobTimeoutError(TurnkeepError):
    pass


class Worker(ProcessAware):
    def __init__(
        self, jobs: JobQueue, *, enabled: bool, workers: Mapping[Kind, int], job_timeout: float
    ) -> None:
        self._jobs = jobs
        self._leases = Leases(jobs.db, jobs.codec)
        self._enabled = enabled
        self._workers = workers
        self._job_timeout = job_timeout
        self._watching = self._stopped = False
        self._handlers: Mapping[Kind, Handler] = {}
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.Condition(threading.Lock())
        self._threads: dict[Kind, set[threading.Thread]] = {k: set() for k in self._jobs.kinds}
        self._schedules = {kind: Schedule(self._workers[kind]) for kind in self._jobs.kinds}
        self._held: dict[str, Sequence[Job]] = {}
        self._waiters: dict[threading.Event, int | None] = {}
        self._wakes = 0

    def start(self, handlers: Mapping[Kind, Handler]) -> None:
        self._handlers = {kind: handlers[kind] for kind in self._jobs.kinds}
        self._jobs.on_queued = self.wake
        self.watch_process()
        if self._enabled:
            self.enable()

    def enable(self) -> None:
        """Run jobs in this process from now on, starting with whatever others have left."""
        self._enabled = True
        if any(map(self._leases.has_any, self._handlers)):
            self.wake()

    def watch(self) -> None:
        """Run jobs, and keep looking for those of other processes even when this one is idle."""
        self._enabled = self._watching = True
        self.wake()

    def wake(self) -> None:
        """Make sure that threads are watching the queue. They look at it shortly."""
        if not self._enabled:
            return
        with self._lock:
            self._wakes += 1
            for kind in self._handlers:
                self._keep_watch(kind)
            if self._waiters:
                self._lock.notify_all()

    def wait(
        self,
        timeout: float | None,
        kinds: Sequence[Kind],
        *,
        user_id: int | None = None,
        tenant: str | None = None,
        except_session: str | None = None,
    ) -> bool:
        """Put some jobs first and wait for them, whichever process runs them."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        progressed, pause = threading.Event(), _WAITING_POLL_SECONDS
        with self._lock:
            self._waiters[progressed] = user_id
        try:
            self.wake()
            while self._jobs.is_busy(
                kinds, user_id=user_id, tenant=tenant, except_session=except_session
            ):
                if (left := deadline - time.monotonic()) <= 0:
                    return False
                # Only this process's workers set the event.
                progressed.wait(min(left, pause))
                progressed.clear()
                pause = min(1.2 * pause, _GATHER_SECONDS)
            return True
        finally:
            with self._lock:
                del self._waiters[progressed]

    def _idle_threads(self, kind: Kind) -> int:
        return len(self._threads[kind]) - len(self._schedules[kind].running)

    def _keep_watch(self, kind: Kind, *, pause: float = _GATHER_SECONDS) -> None:
        """Start a thread if all are busy and there is room. The caller holds the lock."""
        is_full = len(self._threads[kind]) >= self._workers[kind]
        if self._stopped or self._idle_threads(kind) or is_full:
            return
        name = f"turnkeep-{kind}"
        thread = threading.Thread(target=self._run, args=[kind, pause], name=name, daemon=True)
        # No thread can start while the interpreter exits; the jobs stay queued.
        with suppress(RuntimeError):
            thread.start()
            self._threads[kind].add(thread)

    def _run(self, kind: Kind, pause: float) -> None:
        busy_at, wakes = time.monotonic(), -1
        while True:
            with self._lock:
                leave = self._stopped or self._idle_threads(kind) > 1
                if not leave and not (self._waiters and wakes != self._wakes):
                    self._lock.wait(min(pause, _WAITING_POLL_SECONDS) if self._waiters else pause)
                idle = wakes == self._wakes and time.monotonic() - busy_at > _LINGER_SECONDS
                if leave or self._stopped or (idle and not self._watching):
                    self._threads[kind].remove(threading.current_thread())
                    return
                wakes, served = self._wakes, 0
            try:
                while not self._stopped and (user := self._next_user(kind)):
                    self._serve(kind, user)
                    busy_at, served = time.monotonic(), served + 1
                # Aim to find one user a look: a burst of jobs would hold up the application.
                pause = min(max(_WAITING_POLL_SECONDS, pause / (served or 0.5)), _POLL_SECONDS)
                may_leave = time.monotonic() - busy_at > _LINGER_SECONDS / 2
                if may_leave and not self._stopped and self._leases.has_any(kind):
                    busy_at = time.monotonic()
            except TurnkeepError as error:
                if not self._stopped:
                    logger.warning("Background jobs are paused: %s", error)
                busy_at, pause = time.monotonic(), _LINGER_SECONDS / 2

    def _next_user(self, kind: Kind) -> ReadyUser | None:
        schedule = self._schedules[kind]
        ready = self._leases.ready_users(kind) if schedule.is_stale else None
        with self._lock:
            if ready is not None:
                schedule.fill(ready)
            # One suspect at a time, or a job that kills the process would take its neighbours'
            # remaining attempts with it.
            running = (user for each in self._schedules.values() for user in each.running.values())
            user = schedule.start(
                filter(None, self._waiters.values()),
                suspects=not any(other.is_suspect for other in running),
            )
            if user:
                self._keep_watch(kind, pause=0 if schedule.has_ready else _GATHER_SECONDS)
                if schedule.has_ready:
                    self._lock.notify_all()
            return user

    def _serve(self, kind: Kind, user: ReadyUser) -> None:
        lease = secrets.token_hex(8)
        try:
            if batch := self._leases.take(kind, user.id, lease):
                self._held[lease] = batch
                self._run_batch(kind, batch, lease)
        finally:
            with self._lock:
                self._held.pop(lease, None)
                del self._schedules[kind].running[user.id]
                for progressed, user_id in self._waiters.items():
                    if user_id in (None, user.id):
                        progressed.set()

    def _run_batch(self, kind: Kind, batch: Sequence[Job], lease: str) -> None:
        try:
            with _telemetry.span(f"job.{kind}", jobs=len(batch), attempt=batch[0].attempts + 1):
                self._leases.finish(batch, lease, self._handle(kind, batch, lease))
        # A model's CancelledError or SystemExit is the job's failure like any other.
        except BaseException as error:
            # Only our own messages are known to hold none of the user's words.
            cause = type(error).__name__ + (
                f": {error}" if isinstance(error, TurnkeepError) else ""
            )
            self._leases.fail(batch, lease, cause, slow=isinstance(error, JobTimeoutError))
            logger.warning("A background %s job failed with %s", kind, cause)

    def _handle(self, kind: Kind, batch: Sequence[Job], lease: str) -> Apply:
        """Run the handler in a thread that can be abandoned, and renew the lease meanwhile."""
        result: Future[Apply] = Future()

        def handle() -> None:
            try:
                result.set_result(self._handlers[kind](batch))
            except BaseException as error:
                result.set_exception(error)

        # In this context, a model's own spans nest under the job's.
        name = f"turnkeep-{kind}-job"
        threading.Thread(target=copy_context().run, args=[handle], name=name, daemon=True).start()
        deadline = time.monotonic() + self._job_timeout
        while not wait([result], min(leases.LEASE_SECONDS / 3, deadline - time.monotonic())).done:
            if time.monotonic() >= deadline:
                raise JobTimeoutError(f"it ran past job_timeout={self._job_timeout:g}")
            with suppress(TurnkeepError):
                self._leases.renew(batch, lease)
        return result.result()

    def stop(self) -> None:
        """Give running jobs a moment to finish, and hand back those that do not."""
        with self._lock:
            self._stopped = True
            threads = [thread for of_kind in self._threads.values() for thread in of_kind]
            self._lock.notify_all()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        with suppress(TurnkeepError):
            for lease, batch in self._held.copy().items():
                self._leases.release(batch, lease)

    def at_exit(self) -> None:
        self.stop()

    def after_fork_in_child(self) -> None:
        self._reset()
