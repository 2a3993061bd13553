import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

import turnkeep
from turnkeep import DataError
from turnkeep_backends.sql import schema

HELLO = [{"role": "assistant", "content": "Hello"}]


def ours(path):
    with turnkeep.connect(path, embedder=None) as keep:
        keep.user("ann").history.append("s", HELLO * 200)


def run_sql(path, sql):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(sql)


def truncated(path):
    ours(path)
    path.write_bytes(path.read_bytes()[:20_000])


def overwritten(path):
    ours(path)
    data = path.read_bytes()
    path.write_bytes(data[:-8192] + b"\xff" * 8192)


def newer(path):
    ours(path)
    run_sql(path, "UPDATE turnkeep_format SET version = 99")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.write_text("notes\n" * 500), "not a Turnkeep database"),
        (lambda path: path.write_text("\n"), "not a Turnkeep database"),
        (lambda path: run_sql(path, "CREATE TABLE checkpoints (a)"), "another program's"),
        (truncated, "damaged"),
        (overwritten, "damaged"),
        (newer, "format 99"),
    ],
)
def test_a_file_that_we_must_not_use_is_refused_and_left_untouched(tmp_path, make, cause):
    path = tmp_path / "file.db"
    make(path)
    before = path.read_bytes()
    with pytest.raises(DataError, match=cause):
        turnkeep.connect(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_the_wal_that_another_program_left_is_untouched_too(tmp_path):
    with closing(sqlite3.connect(tmp_path / "live.db")) as live:
        live.executescript("PRAGMA journal_mode = WAL; CREATE TABLE checkpoints (a)")
        left = [
            shutil.copy(tmp_path / f"live{end}", tmp_path / f"left{end}")
            for end in (".db", ".db-wal")
        ]
    before = [file.read_bytes() for file in left]
    with pytest.raises(DataError, match="another program's"):
        turnkeep.connect(left[0])
    assert [file.read_bytes() for file in left] == before


@pytest.mark.backends("sqlite")
def test_sqlite_is_durable(place, keep):
    db = keep._backend.tables.db
    with db.write(durable=False):
        pass
    assert (db.value("PRAGMA journal_mode"), db.value("PRAGMA synchronous")) == ("wal", 2)
    assert Path(f"{place.url}-wal").exists()


@pytest.mark.backends("sqlite", "postgres")
def test_a_migration_applies_wholly_or_not_at_all(place, monkeypatch):
    place.connect().user("ann").history.append("s", HELLO)
    released, step = schema.migrations(), "ALTER TABLE turns ADD COLUMN note {name}"
    upcoming = max(released) + 1

    monkeypatch.setattr(schema, "migrations", lambda: released | {upcoming: [step, "NOT SQL"]})
    with pytest.raises(DataError):
        place.connect()
    monkeypatch.setattr(schema, "migrations", lambda: released | {upcoming: [step]})
    keep = place.connect()

    assert keep._backend.tables.db.query("SELECT note FROM turns") == [(None,)]
    assert [turn.content for turn in keep.user("ann").history.list("s")] == ["Hello"]
    monkeypatch.undo()
    with pytest.raises(DataError, match="Upgrade Turnkeep"):
        place.connect()


@pytest.mark.backends("postgres")
def test_a_schema_is_shared_with_other_tables_unless_their_names_clash(place):
    name = place.options["schema"]
    with psycopg.connect(place.url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {name}; CREATE TABLE {name}.users (a int)")
        with pytest.raises(DataError, match="'users'"):
            place.connect()
        connection.execute(f"ALTER TABLE {name}.users RENAME TO customers")
    assert place.connect().user("ann").history.append("s", HELLO)
