"""The PostgreSQL dialect. Behind a pooler it keeps no session state, so transaction mode works."""

import functools
import itertools
import math
import os
import re
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, TypeVar, cast
from weakref import WeakValueDictionary

from turnkeep import _check
from turnkeep._errors import (
    AuthError,
    DataError,
    TurnkeepError,
    UnavailableError,
    UnsupportedError,
    ValidationError,
)
from turnkeep._extras import requires_extra
from turnkeep._timeout import acquire, waiting
from turnkeep_backends.sql import schema as tables
from turnkeep_backends.sql.database import Database, Row, Tx

with requires_extra("postgres"):
    import psycopg
    from psycopg.abc import PQGen
    from psycopg.conninfo import conninfo_to_dict
    from psycopg_pool import ConnectionPool, PoolTimeout

T = TypeVar("T")

DEFAULT_SCHEMA = "turnkeep"
_MAX_CONNECTIONS = 10
# One has the user's lock, and the next is ready to take it.
_WRITERS_PER_USER = 2
_CANCEL_SECONDS = 0.5
# Each step gets this long even after the timeout, so a large write to a quick server can finish.
_GRACE_SECONDS = 0.1
_MAX_SCHEMA_BYTES = 63
_MIGRATION_LOCK = int.from_bytes(b"turnkeep")
# Loading a dump writes the row anew, a copied database has other files, and recovering from a
# physical backup, or failing over, means another start of the server.
_GENERATION = (
    "(SELECT concat_ws('.', xmin, pg_relation_filepath(tableoid),"
    " date_part('epoch', pg_postmaster_start_time())) FROM turnkeep_format)"
)

# A forked child must neither use nor close its parent's connections.
_inherited: list[object] = []


class _NoAnswerError(psycopg.OperationalError):
    pass


class Connection(psycopg.Connection[Row]):
    """Gives up on a server that does not answer, which no setting on the server can do."""

    timeout = math.inf
    is_direct = False
    """Whether it has one server process to itself, and so can keep prepared statements."""

    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        try:
            with waiting(self.timeout) as seconds:
                return super().wait(self._within(seconds, gen), *args, **kwargs)
        except _NoAnswerError:
            # A statement that waits for a lock would outlive its connection.
            with suppress(psycopg.Error):
                self.cancel_safe(timeout=_CANCEL_SECONDS)
            self.pgconn.finish()
            raise

    def _within(self, seconds: float, gen: PQGen[T]) -> PQGen[T]:
        """Wrap one of the driver's exchanges, which it resumes at least ten times a second."""
        deadline = time.monotonic() + max(seconds, _GRACE_SECONDS)
        try:
            wanted = gen.send((yield next(gen)))
            while time.monotonic() < deadline:
                wanted = gen.send((yield wanted))
        except StopIteration as done:
            return cast(T, done.value)
        raise _NoAnswerError(f"it gave no answer in {self.timeout:g} seconds")


class _PostgresTx(Tx):
    """Takes its connection at the first statement, by when it knows whose queue to stand in."""

    generation = _GENERATION

    def __init__(self, db: "Postgres", begin: Callable[[Hashable], Connection]) -> None:
        super().__init__()
        self._db = db
        self._rewrite = db.rewrite
        self._begin = begin
        self._user: Hashable = None
        self._cursor: psycopg.RawCursor[Row] | None = None

    @property
    def cursor(self) -> psycopg.RawCursor[Row]:
        if self._cursor is None:
            self._cursor = psycopg.RawCursor(self._begin(self._user))
        return self._cursor

    def queue_for(self, user: Hashable) -> None:
        self._user = user

    def wait_for(self, user: Hashable, select: str, *params: Any) -> None:
        if self._cursor is None:
            # A row's lock is a write, but not one that has to reach the disk.
            sql = "SELECT set_config('synchronous_commit', 'off', true) FROM ({}{}) locked"
            self._db._write_chain(user, sql.format(select, self._db.for_update), params)

    def query(self, sql: str, *params: Any) -> list[Row]:
        cursor = self.cursor.execute(self._rewrite(sql), params, binary=True)
        return [] if cursor.rownumber is None else cursor.fetchall()

    def query_prepared(self, sql: str, *params: Any) -> list[Row]:
        """Like `query`, for a statement that takes longer to plan than to run."""
        connection = cast(Connection, self.cursor.connection)
        if not connection.is_direct:
            return self.query(sql, *params)
        connection.prepare_threshold = 0
        try:
            # In a pipeline, preparing costs no round trip of its own.
            with connection.pipeline():
                self.cursor.execute(self._rewrite(sql), params, binary=True)
        finally:
            connection.prepare_threshold = None
        return self.cursor.fetchall()

    def many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        if len(rows := list(rows)) > 1:
            self.cursor.executemany(self._rewrite(sql), rows)
        elif rows:
            self.query(sql, *rows[0])

    def insert(self, sql: str, *params: Any) -> int | None:
        row_id: int | None = self.value(f"{sql} RETURNING id", *params)
        return row_id


class Postgres(Database):
    column_types: ClassVar[Mapping[str, str]] = {
        "id": "BIGINT GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY",
        "ref_id": "BIGINT PRIMARY KEY",
        "name": 'TEXT COLLATE "C"',
        "value": "BYTEA",
        "bytes": "BYTEA",
        "only_postgres": "",
    }
    generation = _GENERATION
    shares_tables = chains_writes = True
    for_update = " FOR NO KEY UPDATE"
    row_address = ("ctid::text", "ctid = ?::tid")

    def __init__(self, url: str, *, schema: str | None, timeout: float) -> None:
        super().__init__()
        if schema is None:
            schema = os.environ.get("TURNKEEP_SCHEMA") or DEFAULT_SCHEMA
        self._schema = _check.name(schema, "schema", _MAX_SCHEMA_BYTES)
        self._quoted = '"' + schema.replace('"', '""') + '"'
        self._timeout = timeout
        url, pooler_hints = re.subn(r"(?<=[?&])pgbouncer=\w*(&|$)", "", url)
        given = _parse(url)
        self._configure = functools.partial(_configure, timeout=timeout, pooled=pooler_hints > 0)
        self._where = f"{given.get('host', 'localhost')}/{given.get('dbname', '')}"
        self._options: dict[str, Any] = {
            "connect_timeout": max(2, round(timeout)),
            "application_name": "turnkeep",
            **given,
            "client_encoding": "utf8",
            "autocommit": True,
            "prepare_threshold": None,
        }
        self.rewrite = functools.lru_cache(1024)(functools.partial(_rewrite, self._quoted))
        self._lock = threading.Lock()
        self._queues = WeakValueDictionary[Hashable, threading.Semaphore]()
        self._pool: ConnectionPool[Connection] | None = None
        self._closed = False
        try:
            # A pool would hide why it cannot connect, and wait.
            psycopg.connect(**self._options).close()
        except psycopg.Error as error:
            raise self._translate(error) from None
        self.watch_process()

    def _open_pool(self) -> "ConnectionPool[Connection]":
        with self._lock:
            if self._closed:
                raise UnavailableError("This Keep is closed")
            if self._pool is None:
                self._pool = ConnectionPool(
                    connection_class=Connection,
                    kwargs=self._options,
                    configure=self._configure,
                    min_size=1,
                    max_size=_MAX_CONNECTIONS,
                    timeout=self._timeout,
                    # Giving up resets the pool's back-off, so a restarted server is found soon.
                    reconnect_timeout=4,
                    num_workers=1,
                    open=True,
                )
            return self._pool

    @contextmanager
    def _queued(self, user: Hashable) -> Iterator[None]:
        """Hold one of the few places that a user's writers have in the pool."""
        with self._lock:
            queue = self._queues.setdefault(user, threading.Semaphore(_WRITERS_PER_USER))
        acquire(queue, self._timeout, f"A user in {self!r}")
        try:
            yield
        finally:
            queue.release()

    @contextmanager
    def _started(self, first: Callable[[_PostgresTx], T]) -> Iterator[tuple[Connection, T]]:
        """Lend a connection on which `first`, a step that is safe to repeat, has succeeded."""
        pool = self._open_pool()
        try:
            # After a restart, every connection in the pool is dead.
            for tries_left in range(_MAX_CONNECTIONS + 1, -1, -1):
                with waiting(self._timeout) as seconds:
                    connection = pool.getconn(max(seconds, _GRACE_SECONDS))
                try:
                    try:
                        result = first(self._on(connection))
                    except psycopg.Error as error:
                        if connection.broken and tries_left and type(error) is not _NoAnswerError:
                            continue
                        raise
                    yield connection, result
                    return
                finally:
                    pool.putconn(connection)
        except psycopg.Error as error:
            # The driver's error may quote a row.
            raise self._translate(error) from None

    def _on(self, connection: Connection) -> _PostgresTx:
        return _PostgresTx(self, lambda _: connection)

    def _read(self, sql: str, params: Sequence[Any]) -> list[Row]:
        with self._started(lambda tx: tx.query(sql, *params)) as (_, rows):
            return rows

    def _write_chain(self, user: Hashable, sql: str, params: Sequence[Any]) -> list[Row]:
        def run(tx: _PostgresTx) -> list[Row]:
            try:
                return tx.query_prepared(sql, *params)
            except psycopg.errors.SerializationFailure:
                # The server's default isolation level applied, and is stricter than ours.
                tx.cursor.execute(b"BEGIN ISOLATION LEVEL READ COMMITTED")
                rows = tx.query(sql, *params)
                tx.cursor.connection.commit()
                return rows

        with self._queued(user), self._started(run) as (_, rows):
            return rows

    @contextmanager
    def _transaction(self, *, write: bool, durable: bool) -> Iterator[Tx]:
        def begin(user: Hashable) -> Connection:
            if user is not None:
                held.enter_context(self._queued(user))
            return held.enter_context(self._begun(write=write, durable=durable))

        with ExitStack() as held:
            yield _PostgresTx(self, begin)

    @contextmanager
    def _begun(self, *, write: bool, durable: bool) -> Iterator[Connection]:
        begin = (
            "BEGIN ISOLATION LEVEL READ COMMITTED"
            if write
            else "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY"
        ) + ("" if durable else "; SET LOCAL synchronous_commit = off")
        with self._started(lambda tx: tx.cursor.execute(begin.encode())) as (connection, _):
            try:
                yield connection
            except BaseException:
                with suppress(psycopg.Error):
                    connection.rollback()
                raise
            connection.commit()

    def _translate(self, error: psycopg.Error) -> TurnkeepError:
        cause = error.diag.message_primary or " ".join(str(error).split())
        state = error.sqlstate or ""
        if isinstance(error, PoolTimeout):
            return UnavailableError(f"{self!r} gave no connection in {self._timeout:g} seconds")
        if (
            state.startswith("28")
            or state == "42501"
            or re.search("authentication|password", cause)
        ):
            return AuthError(f"{self!r} refused access: {cause}")
        if state.startswith(("XX", "22", "23", "42")):
            return DataError(f"{self!r} is not as Turnkeep left it: {cause}")
        return UnavailableError(f"{self!r} cannot be used: {cause}")

    def table_names(self) -> set[str]:
        rows = self.query(
            "SELECT tablename::text FROM pg_tables WHERE schemaname = ?", self._schema
        )
        return {name for (name,) in rows}

    def prepare_migration(self, tx: Tx) -> None:
        tx.query("SELECT pg_advisory_xact_lock(?)", _MIGRATION_LOCK)
        # IF NOT EXISTS would need the right to create schemas even where this one exists.
        if not tx.one("SELECT 1 FROM pg_namespace WHERE nspname = ?", self._schema):
            assert isinstance(tx, _PostgresTx)
            tx.cursor.execute(f"CREATE SCHEMA {self._quoted}".encode())

    def accept(self) -> None:
        """The server's settings are its owner's."""

    def request_scrub(self, tx: Tx) -> tuple[str, ...]:
        return ()

    def scrub(self) -> tuple[str, ...]:
        """The server's files, WAL and backups are its owner's; its vacuum reuses the space."""
        return ()

    def backup(self, path: Path) -> None:
        raise UnsupportedError(
            f"Back up PostgreSQL with `pg_dump --format custom --schema {self._quoted}`"
        )

    def size(self) -> int:
        return int(
            self.value(
                "SELECT coalesce(sum(pg_total_relation_size(c.oid)), 0) FROM pg_class c"
                " JOIN pg_namespace n ON n.oid = c.relnamespace"
                " WHERE n.nspname = ? AND c.relkind = 'r' AND c.relname::text = ANY(?::text[])",
                self._schema,
                sorted(tables.table_names()),
            )
        )

    def close(self) -> None:
        self._closed = True
        self.at_exit()

    def at_exit(self) -> None:
        with self._lock:
            pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def after_fork_in_child(self) -> None:
        super().after_fork_in_child()
        _inherited.append(self._pool)
        self._lock, self._pool, self._queues = threading.Lock(), None, WeakValueDictionary()

    def __repr__(self) -> str:
        return f"PostgreSQL database {self._where} (schema {self._schema})"


def _configure(connection: Connection, *, timeout: float, pooled: bool) -> None:
    connection.timeout = timeout
    # A pooler makes up the process id that it gives a client, in order to route cancellations.
    server = connection.execute("SELECT pg_backend_pid()").fetchone()
    connection.is_direct = not pooled and server == (connection.info.backend_pid,)


def _parse(url: str) -> Mapping[str, Any]:
    """Return a URL's connection parameters. No error quotes the URL, which may hold a password."""
    # The driver would take the rest of such a password for the host, and errors name the host.
    if re.search("://[^?]*[@/][^?]*@", url):
        raise ValidationError(
            "The PostgreSQL URL is malformed. In a password, write @ as %40 and / as %2F."
        )
    try:
        return conninfo_to_dict(url)
    except psycopg.Error:
        known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
        names = re.findall(r"[?&]([\w.-]+)=", url.rpartition("@")[2])
        if unknown := [name for name in names if name not in known]:
            raise ValidationError(
                f"PostgreSQL has no connection parameter {unknown[0]!r}. Take it out of the URL; "
                "schema= and timeout= are options of `connect`."
            ) from None
        raise ValidationError("The PostgreSQL URL is malformed") from None


def _rewrite(schema: str, sql: str) -> bytes:
    """Number the parameters, and name the schema, since a search path would be session state."""
    numbers = itertools.count(1)
    sql = re.sub(r"\?", lambda _: f"${next(numbers)}", sql)
    names = "|".join(tables.table_names())
    pattern = rf"\b(FROM|JOIN|INTO|UPDATE|TABLE|REFERENCES|ON)\s+({names})\b(?!\.)"
    return re.sub(pattern, lambda match: f"{match[1]} {schema}.{match[2]}", sql).encode()
