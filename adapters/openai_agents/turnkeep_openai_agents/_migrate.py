"""Copies sessions between the SDK's stores and Turnkeep."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from agents import Session, SQLiteSession

from turnkeep import DataError, Keep, User, ValidationError
from turnkeep.kit import Migrated, Migration, checks_flags, migration_twin, remainder
from turnkeep_openai_agents._log import SOURCE
from turnkeep_openai_agents._session import TurnkeepSession
from turnkeep_openai_agents._turns import plain, role_of

Store: TypeAlias = User | str | PathLike[str] | Session | Callable[[str], Session]

# A limit that overrides a session's own, and that every store can take.
_ALL = 2**31 - 1


@checks_flags
def migrate(
    old: Store,
    new: Store | Keep,
    *,
    user_of: Callable[[str], object] | None = None,
    threads: Iterable[str] | None = None,
    progress: bool = True,
) -> Migrated:
    """Copy sessions into Turnkeep or out of it, and check each copy. `old` is not changed.

    A second run adds only what is new. One session that cannot be copied stops no other, and
    `DataError` names it at the end.

    Args:
        old: A `User`, the path of a `SQLiteSession` file, one session of any kind, or a function
            from an id to a session, which needs `threads`.
        new: Any of those, or a `Keep`, which needs `user_of`.
        user_of: Returns the user, or the user's id, who is to own the session with a given id.
        threads: The ids to copy, instead of all.
        progress: Whether to draw a progress bar on standard error.
    """
    if isinstance(old, str | PathLike) and not Path(old).is_file():
        raise ValidationError(f"There is no SQLiteSession file at {str(old)!r}")
    counts: list[int] = []

    def copy(session_id: str) -> int:
        target = migration.owner(session_id, new) if isinstance(new, User | Keep) else new
        with _open(old, session_id) as source, _open(target, session_id) as copied:
            counts.append(_copy(source, copied, migration))
        return counts[-1]

    with Migration(progress=progress, user_of=user_of, threads=threads) as migration:
        session_ids = migration.select(lambda: _session_ids(old))
        if len(session_ids) > 1 and (isinstance(old, Session) or isinstance(new, Session)):
            raise ValidationError("One session cannot stand for several: pass a function of the id")
        messages = migration.copy("Session", session_ids, copy)
    return Migrated(threads=len(counts), messages=messages)


amigrate = migration_twin(migrate)


def _copy(old: Session, new: Session, migration: Migration) -> int:
    items = plain(migration.wait(old.get_items(_ALL)))
    if isinstance(new, TurnkeepSession):
        if isinstance(old, TurnkeepSession) and old.session_id == new.session_id:
            migration.transfer(old._log.thread, new.user)
        # The SDK's stores keep input that a guardrail refused. Its only sign is having no reply.
        roles = [*map(role_of, items), "user"]
        refused = {i for i in range(len(items)) if roles[i] == roles[i + 1] == "user"}
        new._log.copy_in(items, dates=_dates(old, len(items)), retracted=refused)
    elif missing := remainder(items, plain(migration.wait(new.get_items(_ALL)))):
        migration.wait(new.add_items([*missing]))  # type: ignore[list-item]
        if remainder(items, plain(migration.wait(new.get_items(_ALL)))):
            raise DataError("it differs from its copy")
    return len(items)


@contextmanager
def _open(store: Store, session_id: str) -> Iterator[Session]:
    if isinstance(store, str | PathLike):
        with closing(SQLiteSession(session_id, Path(store))) as session:
            yield session
    elif isinstance(store, User):
        yield TurnkeepSession(store, session_id)
    elif isinstance(found := store(session_id) if callable(store) else store, Session):
        yield found
    else:
        raise ValidationError(f"{type(found).__name__} is not a user, a path or a session")


def _session_ids(store: Store) -> list[str]:
    if isinstance(store, str | PathLike):
        return _column(store, "SELECT session_id FROM agent_sessions ORDER BY rowid")
    if isinstance(store, User):
        return [info.id for info in store.history.sessions(source=SOURCE, limit=None)]
    if isinstance(store, Session):
        return [store.session_id]
    raise ValidationError(f"A {type(store).__name__} cannot list its sessions: pass threads=")


def _dates(session: Session, count: int) -> list[datetime | None] | None:
    """Return when each item was stored, if the session can tell."""
    if isinstance(session, TurnkeepSession):
        listing = session._log.listing()
        return [listing.turns[ref].occurred_at for ref in listing.refs]
    if type(session) is not SQLiteSession or str(session.db_path) == ":memory:":
        return None
    sql = f"SELECT created_at FROM {session.messages_table} WHERE session_id = ? ORDER BY id"
    if len(times := _column(session.db_path, sql, session.session_id)) != count:
        raise DataError("it has a damaged row, which SQLiteSession skips, or is being written to")
    return [datetime.fromisoformat(time).replace(tzinfo=UTC) for time in times]


def _column(path: str | PathLike[str], sql: str, *parameters: str) -> list[Any]:
    try:
        with closing(sqlite3.connect(path)) as connection:
            return [value for (value,) in connection.execute(sql, parameters)]
    except sqlite3.DatabaseError as error:
        raise DataError(f"{str(path)!r} cannot be read as a SQLiteSession file: {error}") from None
