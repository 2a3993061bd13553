"""The storage format: numbered SQL files, applied in order and under a lock.

A file `migrations/NNNN_topic.sql` belongs to format NNNN, and is never edited once released. It
names column types by placeholders, which each dialect fills in: `{id}` is a key that is never
reused, `{ref_id}` a key copied from another table, `{name}` text that sorts by code point,
`{value}` bytes that went through the codec, and `{bytes}` bytes that did not. SQLite skips a line
that starts with `{only_postgres}`.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Callable
from importlib.resources import files

from turnkeep._errors import DataError
from turnkeep_backends.sql.database import Database

_MARKER = "turnkeep_format"


@functools.cache
def migrations() -> dict[int, list[str]]:
    """Return the statements that lead to each format."""
    found: dict[int, list[str]] = defaultdict(list)
    for file in sorted((files(__package__) / "migrations").iterdir(), key=lambda file: file.name):
        if file.name.endswith(".sql"):
            script = re.sub(r"--.*", "", file.read_text(encoding="utf-8"))
            found[int(file.name[:4])] += filter(None, map(str.strip, script.split(";")))
    return dict(found)


@functools.cache
def _declarations() -> list[tuple[str, str]]:
    return [
        (match[1], statement)
        for statements in migrations().values()
        for statement in statements
        if (match := re.match(r"(?:CREATE|ALTER) TABLE (\w+)", statement))
    ]


def table_names() -> set[str]:
    return {table for table, _ in _declarations()}


def value_columns() -> list[tuple[str, str]]:
    """Return every table and column that holds the codec's output."""
    return [
        (table, column)
        for table, statement in _declarations()
        for column in re.findall(r"(\w+)\s+\{value\}", statement)
    ]


def stored_format(db: Database) -> int:
    """Return the database's format, 0 if it is empty. Raise `DataError` if we must not use it."""
    present = db.table_names()
    if _MARKER not in present:
        if foreign := present & table_names() if db.shares_tables else present:
            raise DataError(
                f"{db!r} is not Turnkeep's: it has another program's table {min(foreign)!r}"
            )
        return 0
    version = db.value(f"SELECT version FROM {_MARKER}")
    if not isinstance(version, int) or version < 1:
        raise DataError(f"{db!r} is damaged: it does not say which format it has")
    if version > max(migrations()):
        raise DataError(
            f"{db!r} has format {version}, and this Turnkeep reads up to {max(migrations())}. "
            "Upgrade Turnkeep."
        )
    return version


def migrate(db: Database, approve: Callable[[Database], None] = lambda _: None) -> None:
    """Bring a database to the newest format, wholly or not at all.

    An older release cannot open it afterwards, so `approve` may first refuse by raising.
    """
    newest = max(migrations())
    current = stored_format(db)
    db.accept()
    if current == newest:
        return
    if current:
        approve(db)
    with db.write() as tx:
        db.prepare_migration(tx)
        # Another process may have got here first.
        for version in range(stored_format(db) + 1, newest + 1):
            for statement in migrations()[version]:
                tx.query(statement.format_map(db.column_types))
        tx.query(f"UPDATE {_MARKER} SET version = ?", newest)
