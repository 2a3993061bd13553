import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from unittest.mock import patch

import pytest

from tests.support.cli import run
from turnkeep_backends.sql import sqlite

pytestmark = pytest.mark.backends("sqlite")


def say(keep, name):
    keep.user(name).history.append("s", [{"role": "user", "content": f"I am {name}-the-secret."}])


def is_on_disk(place, name):
    # Another process reads them: closing a file here would drop this process's SQLite locks.
    files = [place.url, f"{place.url}-wal"]
    return subprocess.run(["grep", "-qs", f"{name}-the-secret", *files]).returncode == 0


def file_version(keep):
    """Return a number that every rewrite changes."""
    return keep._backend.tables.db.value("PRAGMA schema_version")


def test_erasing_nobody_rewrites_nothing(place):
    say(keep := place.connect(embedder=None), "ann")
    before = file_version(keep)
    assert keep.user("nobody").erase().not_removed == keep.erase("nowhere").not_removed == ()
    assert keep.scrub() == ()
    assert file_version(keep) == before


def test_many_erasures_share_one_later_rewrite(place):
    keep = place.connect(embedder=None, scrub=False)
    for name in ("ann", "bob"):
        say(keep, name)
    before = file_version(keep)
    assert "scrub" in keep.user("ann").erase().not_removed[0]
    assert run(place, "erase", "--user", "bob", "--no-scrub", "--yes", "--json").json["not_removed"]
    assert keep.user("bob").history.list("s") == []
    assert is_on_disk(place, "ann")
    assert file_version(keep) == before

    assert run(place, "scrub").code == 0
    assert (rewritten := file_version(keep)) != before
    assert run(place, "scrub").code == 0
    assert file_version(keep) == rewritten
    assert not is_on_disk(place, "ann")
    assert not is_on_disk(place, "bob")


def test_a_speaker_with_no_session_of_their_own_is_told_that_bytes_remain(place):
    keep = place.connect(embedder=None, scrub=False)
    keep.user("ann").history.append("s", [{"role": "user", "name": "bob", "content": "Hello."}])
    assert "keep.scrub()" in keep.user("bob").erase().not_removed[-1]


def test_a_slow_read_puts_off_the_rewrite_and_holds_up_no_writer(place, monkeypatch):
    monkeypatch.setattr(sqlite, "_READERS_SECONDS", 2.0)
    say(keep := place.connect(embedder=None), "ann")
    impatient = place.connect(embedder=None, worker=False, timeout=1)
    with closing(sqlite3.connect(place.url)) as export, ThreadPoolExecutor(1) as pool:
        export.execute("BEGIN")
        export.execute("SELECT * FROM turns").fetchall()
        erasure = pool.submit(keep.user("ann").erase)
        while not wait([erasure], 0.05).done:
            say(impatient, "bob")
        assert "export" in erasure.result().not_removed[0]
    assert is_on_disk(place, "ann")
    assert keep.scrub() == ()
    assert not is_on_disk(place, "ann")


def test_an_erasure_leaves_other_users_cached_in_every_process(place):
    keeps = [place.connect(embedder=None) for _ in range(2)]
    for name in ("ann", "bob"):
        say(keeps[0], name)
    keeps[0].user("bob").memory.add("I am vegan.")
    assert keeps[0].wait(20)

    def values_read(keep):
        codec = keep._backend.tables.codec
        with patch.object(codec, "unpack", wraps=codec.unpack) as unpack:
            assert keep.user("bob").memory.list()
            assert not keep.user("bob").history.search("kayaks")
        return unpack.call_count

    assert all(map(values_read, keeps))
    assert keeps[0].user("ann").erase().not_removed == ()
    assert not any(map(values_read, keeps))


@pytest.mark.backends("sqlite", "postgres", "http")
def test_a_sweep_leaves_no_row_of_a_guest(place, keep, request):
    threads = keep.directory("test")
    for name in ("idle", "deleted", "pinned"):
        threads.claim(name).update(lambda draft: draft.add("user", "I am vegan."))
    threads.claim("named", user_id="ann").update(lambda draft: draft.add("user", "Hello"))
    threads.find("deleted").delete()
    threads.find("pinned").user.history.pin("pinned")
    keep.sweep(idle=0)

    direct = request.getfixturevalue("server").keep if place.kind == "http" else keep
    names = direct._backend.tables.db.query(
        "SELECT name FROM users WHERE tenant = ? AND name <> 'turnkeep:shared' ORDER BY name",
        keep.user("ann").tenant,
    )
    assert names == [("ann",), ("turnkeep:guest:pinned",)]
