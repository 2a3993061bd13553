"""Runs the job queue in background threads, one for each kind of job, while there is work."""

import logging
import secrets
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from turnkeep._errors import TurnkeepError
from turnkeep._process import ProcessAware
from turnkeep_backends.sql.queue import LEASE_SECONDS, Handler, Job, Kind, Queue

logger = logging.getLogger("turnkeep")

# New jobs wait this long unless someone is waiting for them, so an exchange's run as one batch.
_GATHER_SECONDS = 0.25
_POLL_SECONDS = 0.5
_WAITING_POLL_SECONDS = 0.05
_LINGER_SECONDS = 5.0
_STOP_SECONDS = 2.0


class Worker(ProcessAware):
    def __init__(self, queue: Queue, *, enabled: bool) -> None:
        self._queue = queue
        self._enabled = enabled
        self._watching = False
        self._handlers: Mapping[Kind, Handler] = {}
        self._reset()

    def _reset(self) -> None:
        self._name = secrets.token_hex(8)
        lock = threading.Lock()
        self._called = threading.Condition(lock)
        self._progressed = threading.Condition(lock)
        self._threads: dict[Kind, threading.Thread] = {}
        self._running: dict[Kind, Sequence[Job]] = {}
        self._waiters: list[int | None] = []
        self._calls = self._batches = 0
        self._stopped = False

    def start(self, handlers: Mapping[Kind, Handler]) -> None:
        self._handlers = {kind: handlers[kind] for kind in self._queue.kinds}
        self._queue.on_queued = self.wake
        self.watch_process()
        if self._enabled:
            self.enable()

    def enable(self) -> None:
        """Run jobs in this process from now on, starting with whatever others have left."""
        self._enabled = True
        if any(map(self._queue.has_any, self._handlers)):
            self.wake()

    def watch(self) -> None:
        """Run jobs, and keep looking for those of other processes even when this one is idle."""
        self._enabled = self._watching = True
        self.wake()

    def wake(self) -> None:
        """Make sure that the threads are running. They look at the queue shortly."""
        if not self._enabled:
            return
        with self._called:
            self._calls += 1
            for kind in self._handlers.keys() - self._threads.keys():
                thread = threading.Thread(
                    target=self._run, args=[kind], name=f"turnkeep-{kind}", daemon=True
                )
                # No thread can start while the interpreter exits; the jobs stay queued.
                with suppress(RuntimeError):
                    if not self._stopped:
                        thread.start()
                        self._threads[kind] = thread
            if self._waiters:
                self._called.notify_all()

    def wait(
        self,
        timeout: float | None,
        kinds: Sequence[Kind],
        *,
        user_id: int | None = None,
        tenant: str | None = None,
        except_session: str | None = None,
    ) -> bool:
        """Hurry some jobs along and wait for them, whichever process runs them."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        self._waiters.append(user_id)
        try:
            self.wake()
            while True:
                batches = self._batches
                if not self._queue.is_busy(
                    kinds, user_id=user_id, tenant=tenant, except_session=except_session
                ):
                    return True
                if (left := deadline - time.monotonic()) <= 0:
                    return False
                with self._progressed:
                    if batches == self._batches:
                        self._progressed.wait(min(left, _WAITING_POLL_SECONDS))
        finally:
            self._waiters.remove(user_id)

    def _run(self, kind: Kind) -> None:
        pause, busy_at, calls = _GATHER_SECONDS, time.monotonic(), -1
        while True:
            with self._called:
                if not self._stopped and not (self._waiters and calls != self._calls):
                    self._called.wait(_WAITING_POLL_SECONDS if self._waiters else pause)
                idle = calls == self._calls and time.monotonic() - busy_at > _LINGER_SECONDS
                if self._stopped or (idle and not self._watching):
                    del self._threads[kind]
                    return
                calls, pause = self._calls, _POLL_SECONDS
            try:
                while not self._stopped and self._run_batch(kind):
                    busy_at = time.monotonic()
                if not self._stopped and self._queue.has_any(kind):
                    busy_at = time.monotonic()
            except TurnkeepError as error:
                if not self._stopped:
                    logger.warning("Background jobs are paused: %s", error)
                busy_at, pause = time.monotonic(), _LINGER_SECONDS / 2

    def _run_batch(self, kind: Kind) -> bool:
        awaited = [user_id for user_id in set(self._waiters) if user_id is not None]
        if not (batch := self._queue.take(kind, self._name, awaited)):
            return False
        self._running[kind] = batch
        try:
            with self._renewing(batch):
                apply = self._handlers[kind](batch)
            self._queue.finish(batch, self._name, apply)
        # A model's CancelledError or SystemExit must not end the only thread that runs its kind.
        except BaseException as error:
            # Only our own messages are known to hold none of the user's words.
            cause = type(error).__name__ + (
                f": {error}" if isinstance(error, TurnkeepError) else ""
            )
            self._queue.fail(batch, self._name, cause)
            logger.warning("A background %s job failed with %s", kind, cause)
        finally:
            del self._running[kind]
            with self._progressed:
                self._batches += 1
                self._progressed.notify_all()
        return True

    @contextmanager
    def _renewing(self, batch: Sequence[Job]) -> Iterator[None]:
        done = threading.Event()

        def renew() -> None:
            while not done.wait(LEASE_SECONDS / 3) and not self._stopped:
                with suppress(TurnkeepError):
                    self._queue.renew(batch, self._name)

        threading.Thread(target=renew, name="turnkeep-lease", daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def stop(self) -> None:
        """Give running jobs a moment to finish, and hand back those that do not."""
        with self._called:
            self._stopped = True
            threads = list(self._threads.values())
            self._called.notify_all()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        for batch in list(self._running.values()):
            with suppress(TurnkeepError):
                self._queue.release(batch, self._name)

    def at_exit(self) -> None:
        self.stop()

    def after_fork_in_child(self) -> None:
        stopped = self._stopped
        self._reset()
        self._stopped = stopped
