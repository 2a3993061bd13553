"""The SQLite dialect: one file in WAL mode, fully synchronous."""

import secrets
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

from turnkeep._errors import DataError, TurnkeepError, UnavailableError, ValidationError
from turnkeep._retry import TransientError, retry
from turnkeep._timeout import acquire, waiting
from turnkeep_backends.sql.database import Database, Row, Tx

MEMORY = ":memory:"

_MIN_VERSION = (3, 35)
_MAX_CONNECTIONS = 16
# Checking a file reads all of it, so damage in a larger one is reported when a read meets it.
_CHECKED_BYTES = 32 * 2**20
# SQLite counts milliseconds in 32 bits.
_MAX_TIMEOUT = 2**31 // 1000
_CHECKPOINT_SECONDS = _NEGLIGIBLE_SECONDS = 0.05
_READERS_SECONDS = 5.0
_BYTES_REMAIN = "Deleted bytes remain in the file until `keep.scrub()` or the next erasure"
# SQLite raises the schema version when it restores into a file, and on VACUUM, which we discount.
_GENERATION = (
    "(SELECT CASE schema_version WHEN vacuumed_version THEN vacuumed_generation"
    " ELSE schema_version END FROM turnkeep_format CROSS JOIN pragma_schema_version)"
)


class _SqliteTx(Tx):
    generation = _GENERATION

    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__()
        self._connection = connection

    def query(self, sql: str, *params: Any) -> list[Row]:
        return self._connection.execute(sql, params).fetchall()

    def many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self._connection.executemany(sql, rows)

    def insert(self, sql: str, *params: Any) -> int | None:
        # RETURNING would build a temporary table, which costs more than the insert.
        cursor = self._connection.execute(sql, params)
        return cursor.lastrowid if cursor.rowcount else None


class Sqlite(Database):
    column_types: ClassVar[Mapping[str, str]] = {
        "id": "INTEGER PRIMARY KEY AUTOINCREMENT",
        "ref_id": "INTEGER PRIMARY KEY",
        "name": "TEXT",
        "value": "BLOB",
        "bytes": "BLOB",
        "only_postgres": "--",
    }
    generation = _GENERATION
    shares_tables = False
    row_address = ("rowid", "rowid = ?")

    def __init__(self, path: str, *, timeout: float) -> None:
        super().__init__()
        if sqlite3.sqlite_version_info < _MIN_VERSION:
            raise UnavailableError(f"SQLite 3.35 or later is needed, not {sqlite3.sqlite_version}")
        self._file = None if path == MEMORY else Path(path).expanduser().absolute()
        self._timeout = min(timeout, _MAX_TIMEOUT)
        self._idle: list[sqlite3.Connection] = []
        self._lent = 0
        # A database in memory exists only within its one connection.
        self._capacity = self._allowed = _MAX_CONNECTIONS if self._file else 1
        self.has_one_connection = self._capacity == 1
        self._closed = self._accepted = False
        self._make_locks()
        if self._file:
            self._inspect(self._file)
        self.watch_process()

    def _make_locks(self) -> None:
        self._pool = threading.Condition(threading.Lock())
        # Writers in one process queue here, because SQLite's own wait sleeps and polls.
        self._writer = threading.Lock()

    def _inspect(self, file: Path) -> None:
        """Refuse a file that is damaged or no database, without changing it."""
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            size = file.stat().st_size if file.exists() else 0
        except OSError as error:
            raise UnavailableError(f"Cannot open {file}: {error.strerror}") from error
        if file.is_dir():
            raise ValidationError(f"{file} is a directory, not a database file")
        # SQLite takes a file of one byte for an empty database.
        if size == 1:
            raise DataError(f"{file} is not a Turnkeep database")
        if 0 < size <= _CHECKED_BYTES:
            try:
                with closing(self._connect()) as connection:
                    sound = connection.execute("PRAGMA quick_check(1)").fetchone() == ("ok",)
            except sqlite3.Error as error:
                raise self._translate(error) from error
            if not sound:
                raise DataError(f"{file} is damaged. Restore it from a backup.")

    def _connect(self) -> sqlite3.Connection:
        uri = self._file.as_uri() if self._file else MEMORY
        # The last writable connection to close folds a leftover WAL into the file.
        if not self._accepted and self._file and Path(f"{self._file}-wal").exists():
            uri += "?mode=ro"
        connection = sqlite3.connect(
            uri,
            uri=True,
            timeout=self._timeout,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=256,
        )
        try:
            for setting in ("synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
                connection.execute(f"PRAGMA {setting}")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        with self._pool:
            if self._lent >= self._allowed:
                with waiting(self._timeout) as seconds:
                    if not self._pool.wait_for(lambda: self._lent < self._allowed, seconds):
                        raise self._busy()
            if self._closed:
                raise UnavailableError("This Keep is closed")
            self._lent += 1
            # The last one used has the warmest page cache.
            connection = self._idle.pop() if self._idle else None
        try:
            connection = connection or self._connect()
            yield connection
        except sqlite3.Error as error:
            raise self._translate(error) from error
        finally:
            with self._pool:
                self._lent -= 1
                if connection:
                    self._idle.append(connection)
                if self._closed:
                    self._close_idle()
                self._pool.notify_all()

    def _read(self, sql: str, params: Sequence[Any]) -> list[Row]:
        with self._connection() as connection:
            return connection.execute(sql, params).fetchall()

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        """Lend a connection to one writer of this process at a time."""
        acquire(self._writer, self._timeout, self)
        try:
            with self._connection() as connection:
                yield connection
        finally:
            self._writer.release()

    @contextmanager
    def _transaction(self, *, write: bool, durable: bool) -> Iterator[Tx]:
        with self._writing() if write else self._connection() as connection:
            try:
                if not durable:
                    connection.execute("PRAGMA synchronous = NORMAL")
                if write:
                    self._lock_file(connection)
                else:
                    connection.execute("BEGIN")
                yield _SqliteTx(connection)
                connection.execute("COMMIT")
            finally:
                if connection.in_transaction:
                    connection.execute("ROLLBACK")
                if not durable:
                    connection.execute("PRAGMA synchronous = FULL")

    def _lock_file(self, connection: sqlite3.Connection) -> None:
        """Begin a write transaction, waiting for other processes as long as the call still may."""
        with waiting(self._timeout) as seconds:
            if seconds > self._timeout - _NEGLIGIBLE_SECONDS:
                connection.execute("BEGIN IMMEDIATE")
            else:
                with self._busy_timeout(connection, seconds):
                    connection.execute("BEGIN IMMEDIATE")

    @contextmanager
    def _busy_timeout(self, connection: sqlite3.Connection, seconds: float) -> Iterator[None]:
        connection.execute(f"PRAGMA busy_timeout = {seconds * 1000:.0f}")
        try:
            yield
        finally:
            connection.execute(f"PRAGMA busy_timeout = {self._timeout * 1000:.0f}")

    def _busy(self) -> UnavailableError:
        return UnavailableError(f"{self!r} stayed locked for {self._timeout:g} seconds")

    def _translate(self, error: sqlite3.Error) -> TurnkeepError:
        code = _code(error)
        if code == sqlite3.SQLITE_NOTADB:
            return DataError(f"{self._file} is not a Turnkeep database, or is damaged")
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT):
            return DataError(f"{self!r} is damaged ({error}). Restore it from a backup.")
        if code == sqlite3.SQLITE_BUSY:
            return self._busy()
        if code == sqlite3.SQLITE_TOOBIG:
            return ValidationError("A value is too large for SQLite")
        return UnavailableError(f"{self!r} cannot be used: {error}")

    def table_names(self) -> set[str]:
        rows = self.query("SELECT name FROM sqlite_master WHERE type = 'table'")
        return {name for (name,) in rows}

    def prepare_migration(self, tx: Tx) -> None:
        """A write transaction already holds the whole file."""

    def accept(self) -> None:
        with self._pool:
            self._accepted = True
            if self._file:
                self._close_idle()
        with self._connection() as connection:
            # This pragma does not wait for a lock as other statements do.
            retry(
                lambda: connection.execute("PRAGMA journal_mode = WAL").fetchall(),
                when=lambda error: _code(error) == sqlite3.SQLITE_BUSY,
                seconds=self._timeout,
                first_pause=0.01,
                max_pause=0.1,
            )

    def request_scrub(self, tx: Tx) -> tuple[str, ...]:
        tx.query("UPDATE turnkeep_format SET unscrubbed = unscrubbed + 1")
        return (f"{_BYTES_REMAIN}.",)

    def scrub(self) -> tuple[str, ...]:
        # `secure_delete` misses the stale copies that rebalancing leaves inside live pages.
        if not self.value("SELECT unscrubbed FROM turnkeep_format"):
            return ()
        try:
            # A rewrite is wasted while a long read keeps the old pages alive.
            self._empty_wal()
            with self._writing() as connection:
                _vacuum(connection)
            self._empty_wal()
        except UnavailableError as error:
            with suppress(UnavailableError), self.write() as tx:
                self.request_scrub(tx)
            return (f"{_BYTES_REMAIN}: {error}",)
        return ()

    def _empty_wal(self) -> None:
        """Fold the WAL into the file. That blocks writers, so wait for readers in short turns."""

        def attempt() -> None:
            with self._writing() as connection, self._busy_timeout(connection, _CHECKPOINT_SECONDS):
                if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                    raise TransientError("a long read, such as an export, still needs them")

        retry(attempt, seconds=min(self._timeout, _READERS_SECONDS), first_pause=0.05)

    def backup(self, path: Path) -> None:
        if path.exists():
            raise ValidationError(f"{path} exists. Back up to a new file.")
        try:
            with TemporaryDirectory(prefix=f".{path.name}-", dir=path.parent) as folder:
                (unfinished := Path(folder, "backup")).touch(0o600)
                with self._connection() as source, closing(sqlite3.connect(unfinished)) as copy:
                    self._copy(source, copy)
                    # One file, which can be read where nothing can be written.
                    copy.execute("PRAGMA journal_mode = DELETE").fetchall()
                unfinished.rename(path)
        except OSError as error:
            raise UnavailableError(f"Cannot write {path}: {error.strerror}") from error

    def restore(self, backup: "Sqlite") -> None:
        """Replace everything with the contents of `backup`, in one transaction."""
        with backup._connection() as source, self._writing() as target:
            self._copy(source, target)

    def _copy(self, source: sqlite3.Connection, target: sqlite3.Connection) -> None:
        def stop_if_locked(status: int, remaining: int, total: int) -> None:
            # SQLite has waited for the timeout by now, and Python would try again for ever.
            if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                raise self._busy()

        source.backup(target, progress=stop_if_locked)

    def size(self) -> int:
        return int(self.value("PRAGMA page_count") * self.value("PRAGMA page_size"))

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def close(self) -> None:
        with self._pool:
            self._closed = True
            self._close_idle()

    def before_fork(self) -> None:
        # A child that inherits a connection believes that it holds the parent's file locks.
        with self._pool:
            self._allowed = 0
            self._pool.wait_for(lambda: not self._lent, self._timeout)
            if self._file:
                self._close_idle()

    def after_fork_in_parent(self) -> None:
        with self._pool:
            self._allowed = self._capacity
            self._pool.notify_all()

    def after_fork_in_child(self) -> None:
        super().after_fork_in_child()
        self._make_locks()
        self._lent, self._allowed = 0, self._capacity

    def __repr__(self) -> str:
        return f"SQLite database {self._file or MEMORY}"


def _vacuum(connection: sqlite3.Connection) -> None:
    """Rewrite the file, and keep its generation so that every process's caches stay."""
    [(erasures, version, generation)] = connection.execute(
        f"SELECT unscrubbed, schema_version + 1, {_GENERATION}"
        " FROM turnkeep_format CROSS JOIN pragma_schema_version"
    ).fetchall()
    # Erasures that end together share one rewrite.
    if erasures:
        connection.execute("VACUUM")
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            # A backup carries `vacuumed_version` to other files, whose own count must not meet it.
            unique = 2**20 + secrets.randbits(30)
            if connection.execute("PRAGMA schema_version").fetchone() == (version,):
                connection.execute(f"PRAGMA schema_version = {unique}")
            connection.execute(
                "UPDATE turnkeep_format SET vacuumed_version = ?, vacuumed_generation = ?,"
                " unscrubbed = CASE unscrubbed WHEN ? THEN 0 ELSE unscrubbed END",
                (unique, generation, erasures),
            )


def _code(error: BaseException) -> int:
    """Return an error's primary result code, or 0 if it is not SQLite's."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
