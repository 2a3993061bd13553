"""The handles that a program starts from."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Self

from turnkeep import _check
from turnkeep._async import async_iterator_twin, async_twin
from turnkeep._backend import RESERVED_PREFIX, SHARED_USER, Backend, BriefRequest, Wait
from turnkeep._brief import Brief
from turnkeep._errors import ValidationError
from turnkeep._history import History
from turnkeep._memory import Memory
from turnkeep._models import Embedder
from turnkeep._recalls import Recalls
from turnkeep._scope import Scope
from turnkeep._state import State
from turnkeep._transfer import Entry, Loaded
from turnkeep._types import Removed, Usage
from turnkeep.threads.cache import ThreadCache
from turnkeep.threads.directory import Directory
from turnkeep.threads.thread import Thread

if TYPE_CHECKING:
    from turnkeep.context.session import Session


class User:
    """One user's history, state and memory. Get one from `Keep.user`; it costs nothing."""

    def __init__(self, keep: Keep, scope: Scope) -> None:
        self.keep = keep
        self._scope = scope
        self.history = History(scope, self.thread)
        self.state = State(scope)
        self.memory = Memory(scope)

    @property
    def id(self) -> str:
        return self._scope.user

    @property
    def tenant(self) -> str:
        return self._scope.owner.tenant

    def brief(
        self,
        query: str,
        *,
        tokens: int = 200,
        session_id: str | None = None,
        as_of: _check.When | None = None,
        wait: float = 2.0,
    ) -> Brief:
        """Return what a prompt should hold to answer `query`, within `tokens`.

        Facts come first, then dated quotes of the user's own sentences. Whatever was said in
        `session_id` is left out, since a prompt holds its own session.
        """
        request = BriefRequest(
            query=_check.query(query),
            tokens=_check.count(tokens, "tokens"),
            as_of=_check.when(as_of, "as_of"),
            shown_session=None if session_id is None else _check.name(session_id, "session_id"),
        )
        return self.memory._recall(request, Wait(_check.seconds(wait, "wait")))

    def session(self, session_id: str) -> Session:
        """Return a session's working memory."""
        from turnkeep.context.session import Session

        return Session(self, _check.name(session_id, "session_id"))

    def thread(self, session_id: str, *, source: str) -> Thread:
        """Return a session together with the records that an adapter keeps about it."""
        session_id, source = _check.name(session_id, "session_id"), _check.label(source, "source")
        return Thread(self, self._scope, source, session_id)

    def export(self) -> Generator[Entry, None, None]:
        """Yield everything that is held about this user, as JSON entries for `Keep.load`.

        From a database or `turnkeep serve` it is one moment's data. It holds a connection until
        it is read to its end or closed.
        """
        scope = self._scope
        scope.threads.send_held(scope.owner)
        return scope.backend.transfer.export(*scope.owner)

    def erase(self) -> Removed:
        """Remove everything of this user from every store, queued jobs included.

        What they said in other users' threads is blanked, and its facts are removed.
        """
        scope = self._scope
        with scope.threads.discarding(*scope.owner), scope.threads.erasing(scope.owner):
            removed = scope.backend.erase_user(scope.owner)
        scope.recalls.clear()
        return removed

    abrief = async_twin(brief)
    aexport = async_iterator_twin(export)
    aerase = async_twin(erase)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, User):
            return NotImplemented
        return self.keep is other.keep and self._scope.owner == other._scope.owner

    def __hash__(self) -> int:
        return hash(self.id)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"User({self.id!r})"


class Keep:
    """A connection to the three stores. Get one from `connect`.

    One object serves any thread and any event loop, survives a fork, and is shared by its copies.
    """

    @_check.checks_flags
    def __init__(
        self,
        backend: Backend,
        embedder: Embedder | None,
        *,
        tenant: str | None,
        batch: bool,
        timeout: float = 30.0,
    ) -> None:
        self._backend = backend
        self._embedder = embedder
        self._threads = ThreadCache(backend, batch=batch, timeout=timeout)
        self._scope = Scope(backend, self._threads, Recalls(), tenant, SHARED_USER)
        self.state = State(self._scope)
        """Tenant-wide state, for records that belong to no one user."""

    @property
    def batch(self) -> bool:
        """Whether an exchange's writes are held and sent together."""
        return self._threads.batch

    @property
    def embedder(self) -> Embedder | None:
        """The embedder in use, for a framework that should share it."""
        return self._embedder

    @property
    def usage(self) -> Usage:
        """What this handle's calls have counted as on a metered service, or would have."""
        return self._backend.usage

    def user(self, user_id: str, *, tenant: str | None = None) -> User:
        """Return a user of `tenant`, or of the tenant that was given to `connect`."""
        if _check.name(user_id, "user_id").startswith(RESERVED_PREFIX):
            raise ValidationError(f"User ids that start with {RESERVED_PREFIX!r} are reserved")
        return self._any_user(user_id, tenant)

    def directory(self, source: str) -> Directory:
        """Return the threads of a framework whose thread ids are not tied to a user."""
        return Directory(self._any_user, self._scope, _check.label(source, "source"))

    def export(self, *, tenant: str | None = None) -> Generator[Entry, None, None]:
        """Like `User.export`, for all users of `tenant` or of the one given to `connect`.

        With neither, it covers every tenant within reach, and a database's API keys.
        """
        self._threads.send_all()
        return self._backend.transfer.export(self._named_tenant(tenant), None)

    def load(
        self,
        entries: Iterable[Entry],
        *,
        tenant: str | None = None,
        progress: Callable[[Loaded], object] | None = None,
    ) -> Loaded:
        """Store an export's entries, after checking them all. Run it again if it is cut short.

        Nothing is stored twice, the later of two versions of an item or a thread stays, and what
        was forgotten on either side stays forgotten. Users go into `tenant`, else the tenant of
        this connection or its API key, else the one that they came from.
        """
        steps = self._backend.transfer.load(_iterable(entries), self._named_tenant(tenant))
        self._threads.send_all()
        try:
            for loaded in steps:
                if progress:
                    progress(loaded)
        finally:
            self._threads.invalidate()
            self._scope.recalls.clear()
        return loaded

    def load_cost(self, entries: Iterable[Entry], *, tenant: str | None = None) -> Usage:
        """Check entries, and return at most what loading them would count as. This is free."""
        return self._backend.transfer.cost(_iterable(entries), self._named_tenant(tenant))

    def _named_tenant(self, tenant: str | None) -> str | None:
        return self._scope.names[0] if tenant is None else _check.label(tenant, "tenant")

    def erase(self, tenant: str) -> Removed:
        """Remove everything of a tenant."""
        with self._threads.discarding(_check.label(tenant, "tenant")):
            removed = self._backend.erase_tenant(tenant)
        self._scope.recalls.clear()
        return removed

    def sweep(self, *, idle: _check.Duration | None = None, tenant: str | None = None) -> Removed:
        """Remove expired items and, whole, unpinned sessions not written for `idle` seconds.

        Facts stay. With no `tenant`, a database is swept for all of its tenants.
        """
        self._threads.send_all()
        removed = self._backend.sweep(
            None if tenant is None else _check.label(tenant, "tenant"),
            None if idle is None else _check.seconds(idle, "idle"),
        )
        self._threads.invalidate()
        return removed

    def scrub(self) -> tuple[str, ...]:
        """Rewrite a SQLite file if erasures have left bytes in it, which holds up its writers.

        Return what may remain and why, as `Removed.not_removed` does.
        """
        return self._backend.scrub()

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy one moment of a SQLite database to a new file, while others read and write it.

        The copy includes this handle's open exchanges. Other back ends raise `UnsupportedError`.
        """
        name = _check.name(os.fspath(path) if isinstance(path, os.PathLike) else path, "path", 8192)
        self._threads.send_all()
        self._backend.backup(Path(name).expanduser())

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for background extraction and indexing. Return False if time ran out.

        A job that has failed four times is tried again later, and does not hold this up.
        """
        return self._backend.wait(None if timeout is None else _check.seconds(timeout, "timeout"))

    def close(self) -> None:
        """Send the open exchanges and disconnect. Jobs that have not run stay queued.

        If a send fails this raises and stays connected, so that it can be called again.
        """
        self._threads.send_all(closing=True)
        self._backend.close()

    aerase = async_twin(erase)
    aexport = async_iterator_twin(export)
    aload = async_twin(load)
    aload_cost = async_twin(load_cost)
    asweep = async_twin(sweep)
    ascrub = async_twin(scrub)
    abackup = async_twin(backup)
    await_ = async_twin(wait)
    aclose = async_twin(close)

    def _any_user(self, user_id: str, tenant: str | None = None) -> User:
        tenant = None if tenant is None else _check.label(tenant, "tenant")
        return User(self, self._scope.of(user_id, tenant))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"Keep({self._backend!r})"


def _iterable(entries: Iterable[Entry]) -> Iterable[Entry]:
    if isinstance(entries, str | bytes | dict) or not isinstance(entries, Iterable):
        raise ValidationError(f"entries must be an iterable of dicts, not {type(entries).__name__}")
    return entries
