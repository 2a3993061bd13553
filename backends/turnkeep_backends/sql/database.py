"""The seam between the engine's queries and a SQL dialect.

Queries are written once, in the SQL that SQLite and PostgreSQL share:

- Parameters are `?`, and no string literal holds one. They are None, int, float, str or bytes:
  flags are 0 or 1, and times are microseconds (see `clock`).
- A table's name follows FROM, JOIN, INTO or UPDATE, so there are no comma joins.
- PostgreSQL cannot type `? IS NULL`, and returns SUM as a decimal unless it is cast to BIGINT.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

from turnkeep._errors import UnavailableError
from turnkeep._process import ProcessAware

Row: TypeAlias = tuple[Any, ...]

_CHUNK = 500
MAX_EXPORTS = 4
_PAGE = 100


class Reader(ABC):
    generation: ClassVar[str]
    """An expression whose text changes when a backup is restored, and never changes back.

    A restore hands out row ids and versions a second time, so they identify data only together
    with this. It may change at other times too, such as when a PostgreSQL server restarts.
    """

    @abstractmethod
    def query(self, sql: str, *params: Any) -> list[Row]:
        """Run one statement and return its rows, if any."""

    def one(self, sql: str, *params: Any) -> Row | None:
        rows = self.query(sql, *params)
        return rows[0] if rows else None

    def value(self, sql: str, *params: Any) -> Any:
        """Return the first column of the first row, or None."""
        rows = self.query(sql, *params)
        return rows[0][0] if rows else None

    def query_in(self, sql: str, *params: Any, values: Sequence[Any]) -> list[Row]:
        """Run a statement whose last parameter is `IN (...)`, once for each chunk of values."""
        rows: list[Row] = []
        for start in range(0, len(values), _CHUNK):
            chunk = values[start : start + _CHUNK]
            marks = ",".join("?" * len(chunk))
            rows += self.query(sql.replace("(...)", f"({marks})"), *params, *chunk)
        return rows

    def paged(self, key: str, rest: str, *params: Any, start: int | str = -1) -> Iterator[Row]:
        """Yield the rows of `SELECT key, rest` in order of `key`; `rest` ends in a WHERE clause."""
        sql = f"SELECT {key}, {rest} AND {key} > ? ORDER BY {key} LIMIT {_PAGE}"
        while rows := self.query(sql, *params, start):
            yield from rows
            start = rows[-1][0]


class Tx(Reader):
    """An open transaction."""

    def __init__(self) -> None:
        self.after_commit: list[Callable[[], None]] = []

    def queue_for(self, user: Hashable) -> None:
        """Say whose rows this is about to lock. It has no effect after the first statement.

        Where writers share a pool, only a few of one user's get a connection at a time, so those
        that wait for a lock leave the rest of the pool to other users.
        """

    def wait_for(self, user: Hashable, select: str, *params: Any) -> None:
        """Before the first statement, wait until a user's selected rows are free. Keep no lock."""

    @abstractmethod
    def many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        """Run one statement for each row of parameters."""

    @abstractmethod
    def insert(self, sql: str, *params: Any) -> int | None:
        """Run an INSERT of one row. Return its `id`, or None if a conflict left it out."""


class _Current(threading.local):
    tx: Tx | None = None


class Database(Reader, ProcessAware):
    """Serves any thread. Driver errors leave it as Turnkeep's.

    Whatever a thread does inside `write` or `snapshot` joins that transaction.
    """

    column_types: ClassVar[Mapping[str, str]]
    """What the placeholders in the migrations stand for."""
    shares_tables: ClassVar[bool]
    """Whether other programs' tables may stand beside ours."""
    row_address: ClassVar[tuple[str, str]]
    """How to select a row's physical address, and how to find the row by it."""
    for_update: ClassVar[str] = ""
    """What makes a SELECT in a write transaction lock its rows."""
    chains_writes: ClassVar[bool] = False
    """Whether one statement can make several writes, as steps of a WITH clause."""

    has_one_connection = False
    """Whether an open transaction keeps every other call waiting."""

    _timeout: float

    def __init__(self) -> None:
        self._current = _Current()
        self._exports = threading.Semaphore(MAX_EXPORTS)

    def after_fork_in_child(self) -> None:
        self._exports = threading.Semaphore(MAX_EXPORTS)

    def query(self, sql: str, *params: Any) -> list[Row]:
        """Run a statement that only reads, in this thread's transaction if one is open."""
        if (tx := self._current.tx) is not None:
            return tx.query(sql, *params)
        return self._read(sql, params)

    def write(self, *, durable: bool = True) -> AbstractContextManager[Tx]:
        """Open a transaction that is durable once the block ends.

        PostgreSQL runs writers side by side, so one that changes a user's rows starts by locking
        that user (see `users`). Call no model inside it. `durable=False` saves the wait for the
        disk, for bookkeeping that a power cut may undo.
        """
        return self._joined(write=True, durable=durable)

    def write_chain(
        self, user: Hashable, sql: str, params: Sequence[Any], then: Callable[[], None]
    ) -> list[Row]:
        """Run one statement that writes a user's rows and is safe to repeat.

        Call `then` once it is durable.
        """
        if (tx := self._current.tx) is not None:
            tx.queue_for(user)
            tx.after_commit.append(then)
            return tx.query(sql, *params)
        rows = self._write_chain(user, sql, params)
        then()
        return rows

    def snapshot(self) -> AbstractContextManager[Tx]:
        """Open a transaction whose reads all see one moment."""
        return self._joined(write=False, durable=True)

    @contextmanager
    def own_snapshot(self) -> Iterator[Tx]:
        """Like `snapshot`, but nothing joins it, so an export may hold it in any thread.

        Each keeps a connection for as long as its reader takes, so only a few are open at once.
        """
        if not (exports := self._exports).acquire(
            timeout=min(self._timeout, threading.TIMEOUT_MAX)
        ):
            raise UnavailableError(f"{MAX_EXPORTS} exports are open. Finish or close one first.")
        try:
            with self._transaction(write=False, durable=True) as tx:
                yield tx
        finally:
            exports.release()

    @contextmanager
    def _joined(self, *, write: bool, durable: bool) -> Iterator[Tx]:
        if self._current.tx is not None:
            yield self._current.tx
            return
        with self._transaction(write=write, durable=durable) as tx:
            self._current.tx = tx
            try:
                yield tx
            finally:
                self._current.tx = None
        for action in tx.after_commit:
            action()

    @abstractmethod
    def _read(self, sql: str, params: Sequence[Any]) -> list[Row]: ...

    def _write_chain(self, user: Hashable, sql: str, params: Sequence[Any]) -> list[Row]:
        with self.write() as tx:
            return tx.query(sql, *params)

    @abstractmethod
    def _transaction(self, *, write: bool, durable: bool) -> AbstractContextManager[Tx]: ...

    @abstractmethod
    def table_names(self) -> set[str]:
        """Return the tables in the file or schema, whoever made them."""

    @abstractmethod
    def prepare_migration(self, tx: Tx) -> None:
        """Keep other migrators out until `tx` ends, and make the place for the tables."""

    @abstractmethod
    def accept(self) -> None:
        """Apply lasting settings, now that the database is known to be ours or empty."""

    @abstractmethod
    def request_scrub(self, tx: Tx) -> tuple[str, ...]:
        """Record that `tx` erases data. Return what remains of it until `scrub`, in words."""

    @abstractmethod
    def scrub(self) -> tuple[str, ...]:
        """Remove what erased rows left in the files. Return what may remain, and why."""

    @abstractmethod
    def backup(self, path: Path) -> None:
        """Copy one moment of the database to a new file, wholly or not at all."""

    @abstractmethod
    def size(self) -> int:
        """Return the bytes that the data takes on disk."""

    @abstractmethod
    def close(self) -> None: ...
