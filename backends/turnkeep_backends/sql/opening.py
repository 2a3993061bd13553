"""Opens the database that a URL names, and upgrades it to the newest format."""

import re
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

from turnkeep._errors import DataError, UnsupportedError, ValidationError
from turnkeep_backends.sql.database import Database
from turnkeep_backends.sql.schema import migrate, stored_format
from turnkeep_backends.sql.sqlite import MEMORY, Sqlite


def open_database(
    url: str,
    *,
    schema: str | None,
    timeout: float,
    unlock: Callable[[Database], None] = lambda _: None,
) -> Database:
    """Open a database. `unlock` checks the encryption key: with a wrong one, nothing changes."""
    db = _connect(url, schema, timeout)
    try:
        migrate(db, approve=unlock)
        unlock(db)
    except BaseException:
        db.close()
        raise
    return db


def back_up(url: str, path: Path, *, schema: str | None, timeout: float) -> None:
    """Copy a database as it is: in its own format, and without needing its encryption key."""
    with closing(_connect(url, schema, timeout)) as db:
        stored_format(db)  # This refuses another program's file.
        db.backup(path)


def restore(backup: Path, url: str, *, timeout: float) -> None:
    """Put a backup in the place of a SQLite database, which other processes may have open.

    API keys that were revoked since the backup are revoked again.
    """
    if (path := sqlite_path(url)) is None:
        raise UnsupportedError("This restores SQLite files. For PostgreSQL, use `pg_restore`.")
    if not backup.is_file():
        raise ValidationError(f"There is no backup at {backup}")
    if (file := Path(path).expanduser()).exists() and file.samefile(backup):
        raise ValidationError(f"{backup} is the database itself")
    with closing(Sqlite(str(backup), timeout=timeout)) as source:
        if not stored_format(source):
            raise DataError(f"{backup} is empty")
        with closing(Sqlite(path, timeout=timeout)) as target:
            # This refuses another program's file.
            migrate(target)
            revoked = target.query("SELECT revoked_at, id FROM api_keys WHERE revoked_at > 0")
            target.restore(source)
            with target.write() as tx:
                tx.many("UPDATE api_keys SET revoked_at = ? WHERE id = ?", revoked)
            migrate(target)


def sqlite_path(url: str) -> str | None:
    """Return the file that a URL names, or None if it is not SQLite's."""
    scheme, rest = _split(url)
    if scheme not in (None, "sqlite"):
        return None
    if scheme and rest and not rest.startswith("/"):
        raise ValidationError("A SQLite URL is sqlite:///relative.db or sqlite:////absolute.db")
    path = (unquote(rest[1:]) or MEMORY) if scheme else url
    # A file that does have such a name still opens.
    parameter = re.search(r"\?([^=&]+)" if scheme else r"\?([\w.-]+)=", rest)
    if parameter and not Path(path).expanduser().is_file():
        raise ValidationError(
            f"A SQLite URL takes no parameters, so take {parameter[1]!r} out of it. "
            "timeout= is an option of `connect`."
        )
    return path


def _split(url: str) -> tuple[str | None, str]:
    # A SQLAlchemy URL names a driver after a plus sign.
    match = re.match(r"\s*([a-z][a-z0-9]+)(?:\+\w+)?://(.*)", url, re.IGNORECASE | re.DOTALL)
    return (match[1].lower(), match[2].strip()) if match else (None, url)


def _connect(url: str, schema: str | None, timeout: float) -> Database:
    if (path := sqlite_path(url)) is not None:
        if schema is not None:
            raise UnsupportedError("schema= is for PostgreSQL")
        if re.search(r"\b(dbname|password)=", path):
            raise ValidationError("Give PostgreSQL's address as a postgresql:// URL")
        return Sqlite(path, timeout=timeout)
    scheme, rest = _split(url)
    if scheme not in ("postgresql", "postgres"):
        raise ValidationError(
            f"{scheme}:// is not a database that Turnkeep knows. Use a path, sqlite:/// or "
            "postgresql://."
        )
    from turnkeep_backends.sql.postgres import Postgres

    return Postgres(f"postgresql://{rest}", schema=schema, timeout=timeout)
