import gzip
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest

import turnkeep
from tests.support.cli import run
from turnkeep import UnavailableError, UnsupportedError, ValidationError
from turnkeep_backends.sql.keys import Keys, engine_of

pytestmark = pytest.mark.backends("sqlite")


def say(keep, *texts):
    keep.user("ann").history.append("s", [{"role": "assistant", "content": t} for t in texts])


def said(keep):
    return [turn.content for turn in keep.user("ann").history.list("s")]


def test_a_backup_is_one_moment_in_one_private_file(place, tmp_path):
    keep, stop = place.connect(embedder=None), threading.Event()
    say(keep, *["first"] * 100)

    def write_pairs():
        while not stop.is_set():
            say(keep, "question", "answer")

    (writer := threading.Thread(target=write_pairs)).start()
    (folder := tmp_path / "backups").mkdir()
    try:
        keep.backup(folder / "a.db")
    finally:
        stop.set()
        writer.join()
    assert [(file.name, file.stat().st_mode & 0o77) for file in folder.iterdir()] == [("a.db", 0)]
    with turnkeep.connect(folder / "a.db", embedder=None) as copy:
        turns = said(copy)
    assert turns == ["first"] * 100 + ["question", "answer"] * ((len(turns) - 100) // 2)


def test_the_commands_back_up_and_restore_under_a_running_app(place, tmp_path):
    keep, file = place.connect(embedder=None), tmp_path / "backup.db"
    say(keep, "kayaks")
    assert run(place, "backup", file).code == 0
    before = file.read_bytes()
    say(keep, "violins")
    assert keep.user("ann").history.search("violins")

    assert run(place, "restore", file, stdin="n\n").code == 1
    assert said(keep) == ["kayaks", "violins"]
    assert run(place, "restore", file, "--yes").code == 0
    say(keep, "tulips")
    assert said(keep) == ["kayaks", "tulips"]
    assert not keep.user("ann").history.search("violins")
    assert keep._backend.tables.db.value("PRAGMA journal_mode") == "wal"
    assert file.read_bytes() == before

    assert run(None, "restore", file, "--url", tmp_path / "new.db", "--yes").code == 0
    with turnkeep.connect(tmp_path / "new.db", embedder=None) as new:
        assert said(new) == ["kayaks"]


@pytest.mark.parametrize("name", ["format-1", "format-1-encrypted"])
def test_the_backup_before_an_upgrade_upgrades_nothing_and_needs_no_key(name, tmp_path):
    old, copy = tmp_path / "old.db", tmp_path / "copy.db"
    old.write_bytes(
        gzip.decompress((Path(__file__).parents[2] / f"data/{name}.db.gz").read_bytes())
    )
    assert run(None, "backup", copy, "--url", old).code == 0
    for file in (old, copy):
        with closing(sqlite3.connect(file)) as db:
            assert db.execute("SELECT version FROM turnkeep_format").fetchall() == [(1,)]


def test_a_restore_does_not_bring_back_a_revoked_key(place, tmp_path):
    keys = Keys(engine_of(keep := place.connect(embedder=None)).tables.db)
    leaked, good = keys.create(), keys.create()
    keep.backup(tmp_path / "backup")
    keys.revoke(leaked)
    assert run(place, "restore", tmp_path / "backup", "--yes").code == 0
    assert keys.find(good)
    assert keys.find(leaked) is None


def test_what_is_no_backup_restores_nothing(place, tmp_path):
    say(keep := place.connect(embedder=None), "kept")
    (tmp_path / "empty").touch()
    (tmp_path / "text").write_text("notes\n" * 500)
    with closing(sqlite3.connect(tmp_path / "foreign")) as other:
        other.execute("CREATE TABLE checkpoints (a)")
    for name, cause in {
        "missing": "no backup",
        "empty": "is empty",
        "text": "not a Turnkeep database",
        "foreign": "another program's",
        Path(place.url).name: "itself",
    }.items():
        result = run(place, "restore", tmp_path / name, "--yes")
        assert result.code
        assert cause in " ".join(result.err.split())
    assert said(keep) == ["kept"]

    keep.backup(tmp_path / "good")
    result = run(None, "restore", tmp_path / "good", "--url", tmp_path / "foreign", "--yes")
    assert "another program's" in " ".join(result.err.split())


def test_a_backup_overwrites_nothing_and_names_a_bad_path(place, keep, tmp_path):
    with pytest.raises(ValidationError, match="exists"):
        keep.backup(place.url)
    with pytest.raises(UnavailableError, match="No such file"):
        keep.backup(tmp_path / "missing" / "a.db")


@pytest.mark.backends("postgres", "http")
def test_other_back_ends_say_how_they_are_backed_up(keep, tmp_path):
    with pytest.raises(UnsupportedError, match=r"pg_dump|whoever runs it"):
        keep.backup(tmp_path / "a.db")
