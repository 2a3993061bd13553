"""The threads that a `Keep` has in memory."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from operator import itemgetter
from weakref import WeakValueDictionary

from turnkeep._backend import WORKING_SOURCE, Backend, Owner, ThreadKey
from turnkeep._errors import ConflictError, TurnkeepError, ValidationError
from turnkeep._process import ProcessAware
from turnkeep._timeout import acquire, one_call
from turnkeep.threads.replica import Replica

logger = logging.getLogger("turnkeep")

MAX_THREADS = 2048
MAX_BYTES = 256 * 2**20
_POLL_SECONDS = 1.0


class ThreadCache(ProcessAware):
    """Keeps the most recently used threads, and any that is in an exchange.

    While commits are held, a background thread looks for exchanges that have not ended in time,
    and has each user's sent by a thread of its own. It also keeps the cache alive for `at_exit`,
    should the program drop its `Keep`.
    """

    def __init__(self, backend: Backend, *, batch: bool, timeout: float) -> None:
        self._backend = backend
        self.batch = batch
        self.timeout = timeout
        self._reset()
        self.watch_process()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        # An evicted thread that someone is still using must not get a second replica and lock.
        self._alive: WeakValueDictionary[ThreadKey, Replica] = WeakValueDictionary()
        self._recent: OrderedDict[ThreadKey, tuple[Replica, int]] = OrderedDict()
        self._bytes = 0
        self._owners: dict[tuple[str, str, str], str] = {}
        self._sender: threading.Thread | None = None
        self._wake_sender = threading.Event()
        self._sending: set[Owner] = set()

    @contextmanager
    def using(self, key: ThreadKey) -> Iterator[Replica]:
        """Lend a thread's replica, locked. The block counts as one call."""
        with self._lock:
            if (replica := self._alive.get(key)) is None:
                replica = self._alive[key] = Replica(self._backend.thread(key), self._start_sender)
        with one_call(), self._locked(replica):
            try:
                yield replica
            finally:
                self._touch(key, replica, replica.size)

    @contextmanager
    def _locked(self, replica: Replica) -> Iterator[None]:
        acquire(replica.lock, self.timeout, "The thread")
        try:
            yield
        finally:
            replica.lock.release()

    def _touch(self, key: ThreadKey, replica: Replica, size: int) -> None:
        """Mark a thread as the most recently used, and evict others to make room."""
        with self._lock:
            self._bytes += size - self._recent.pop(key, (None, 0))[1]
            self._recent[key] = replica, size
            self._owners[key.owner.tenant, key.source, key.session_id] = key.owner.user
            for _ in range(len(self._recent) - 1):
                if len(self._recent) <= MAX_THREADS and self._bytes <= MAX_BYTES:
                    break
                oldest, (candidate, its_size) = self._recent.popitem(last=False)
                if candidate.in_use:
                    self._recent[oldest] = candidate, its_size
                else:
                    self._bytes -= its_size
                    self._owners.pop((oldest.owner.tenant, oldest.source, oldest.session_id), None)

    def last_user(self, tenant: str, source: str, session_id: str) -> str | None:
        """Return the user under whom a thread id was last opened, if it is still cached."""
        return self._owners.get((tenant, source, session_id))

    def _replicas(self) -> list[tuple[ThreadKey, Replica]]:
        with self._lock:
            return list(self._alive.items())

    @contextmanager
    def discarding(
        self,
        tenant: str,
        user: str | None = None,
        session_id: str | None = None,
        source: str | None = None,
    ) -> Iterator[None]:
        """Wrap a deletion, so that nothing held or cached outlives it."""

        def discard() -> None:
            for key, replica in self._replicas():
                if (
                    key.owner.tenant == tenant
                    and user in (None, key.owner.user)
                    and session_id in (None, key.session_id)
                    and (source is None or key.source in (source, WORKING_SOURCE))
                ):
                    with self._locked(replica):
                        replica.discard()

        discard()
        yield
        # A reader may have cached it again meanwhile.
        discard()

    @contextmanager
    def erasing(self, speaker: Owner) -> Iterator[None]:
        """Wrap an erasure, so that it reaches a speaker's held and cached turns in any thread."""
        heard = [
            replica
            for key, replica in self._replicas()
            if key.owner.tenant == speaker.tenant and replica.has_speaker(speaker.user)
        ]
        for replica in heard:
            with self._locked(replica), suppress(ConflictError, ValidationError):
                replica.send(background=True)
        yield
        for replica in heard:
            replica.invalidate_without_waiting()

    def invalidate(self, owner: Owner | None = None, session_id: str | None = None) -> None:
        """Drop the caches of all threads, a user's or a session's. Held commits stay."""
        for key, replica in self._replicas():
            if owner in (None, key.owner) and session_id in (None, key.session_id):
                replica.invalidate_without_waiting()

    def send_held(self, owner: Owner, session_id: str | None = None) -> None:
        """Send a user's or a session's open exchanges, ahead of a write that must follow them."""
        for key, replica in self._replicas():
            if key.owner == owner and session_id in (None, key.session_id):
                # A refusal is for the exchange's own writer, who is told by its next send.
                with self._locked(replica), suppress(ConflictError, ValidationError):
                    replica.send(background=True)

    def send_all(self, *, closing: bool = False) -> None:
        """Try to send every open exchange, then raise the first failure.

        `closing` also waits for the blocks that are under way in threads that hold nothing yet.
        """
        failure = None
        for _, replica in self._replicas():
            if replica.send_by is None and not closing:
                continue
            try:
                with self._locked(replica):
                    replica.send(background=True)
            except TurnkeepError as error:
                failure = failure or error
        self._wake_sender.set()
        if failure:
            raise failure

    def _start_sender(self) -> None:
        with self._lock:
            if self._sender is None:
                sender = threading.Thread(target=self._send_due, name="turnkeep-send", daemon=True)
                sender.start()
                self._sender = sender

    def _send_due(self) -> None:
        while True:
            with self._lock:
                held = [(at, key, r) for key, r in self._alive.items() if (at := r.send_by)]
                if not held:
                    self._sender = None
                    return
                now, pause = time.monotonic(), _POLL_SECONDS
                for at, key, replica in sorted(held, key=itemgetter(0)):
                    if at > now:
                        pause = min(pause, at - now)
                    elif key.owner not in self._sending:
                        self._start_send(key.owner, replica)
            self._wake_sender.wait(pause)
            self._wake_sender.clear()

    def _start_send(self, owner: Owner, replica: Replica) -> None:
        """The caller holds the lock."""

        def send() -> None:
            try:
                with replica.lock:
                    replica.send_if_due()
            except Exception as error:
                logger.warning("An open exchange could not be sent: %s", error)
            finally:
                with self._lock:
                    self._sending.remove(owner)
                self._wake_sender.set()

        # If no thread can start, the exchange stays due.
        with suppress(RuntimeError):
            threading.Thread(target=send, name="turnkeep-send", daemon=True).start()
            self._sending.add(owner)

    def at_exit(self) -> None:
        self.send_all(closing=True)

    def after_fork_in_child(self) -> None:
        # The open exchanges are the parent's to send.
        self._reset()
