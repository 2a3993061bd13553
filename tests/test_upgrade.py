"""A database of format 1 is upgraded when it is first opened, wholly or not at all.

The first release made the files, and they are never made again. Each holds the story of
`test_format_1.py`; all but `format-1.db` also hold a turn of Bob's whose jobs have not run. The
`.sql` files are from `pg_dump --inserts`.
"""

import gzip
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

import turnkeep
from tests.support.backups import Backup
from tests.test_format_1 import DATA, KEY, check_story
from turnkeep_backends.sql import schema

pytestmark = pytest.mark.backends("sqlite", "postgres")

FILES = {
    ("sqlite", None): "format-1.db",
    ("sqlite", KEY): "format-1-story-encrypted.db",
    ("postgres", None): "format-1.sql",
    ("postgres", KEY): "format-1-encrypted.sql",
}

DIE_AT_STATEMENT = """
import os, signal, sys, turnkeep
from turnkeep_backends.sql import schema

class Fatal(str):
    def format_map(self, _):
        os.kill(os.getpid(), signal.SIGKILL)

schema.migrations()[2].insert(int(sys.argv[1]), Fatal())
turnkeep.connect()
"""


def install(place, key):
    """Put the first release's database at `place`."""
    data = gzip.decompress((DATA / f"{FILES[place.kind, key]}.gz").read_bytes())
    if key:
        place.options["encryption_key"] = key
    if place.kind == "sqlite":
        Path(place.url).write_bytes(data)
    else:
        with psycopg.connect(place.url) as connection:
            connection.execute(data.decode().replace("fixture_schema", place.options["schema"]))


def bobs_facts(keep):
    keep.wait()
    return [fact.text for fact in keep.user("bob").memory.list()]


@pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])
def test_an_upgrade_that_is_killed_changes_nothing_and_the_next_one_finishes(place, release, key):
    install(place, key)
    statements = len(schema.migrations()[2])
    for done in (statements // 2, statements):
        command = [sys.executable, "-c", DIE_AT_STATEMENT, str(done)]
        assert subprocess.call(command, env=place.env) == -signal.SIGKILL
        code = "result = ann.history.list('api')[1].content"
        old = {"url": place.url, "worker": False, **place.options}
        assert release.run(code, old) == "I moved to Berlin."

    check_story(place.connect())


def test_processes_that_start_together_upgrade_once_and_run_the_jobs_that_were_left(place):
    install(place, KEY)
    with ThreadPoolExecutor() as pool:
        keeps = list(pool.map(lambda _: place.connect(), range(4)))
    assert [bobs_facts(keep) for keep in keeps] == [["I live in Porto."]] * 4


def test_an_operator_can_go_back_to_the_first_release_and_upgrade_again(place, release, tmp_path):
    install(place, None)
    backup = Backup(place, tmp_path)
    with place.connect() as keep:
        keep.user("ann").erase()
    backup.go_back()
    code = """
keep.user("bob").history.append("new", [{"role": "user", "content": "Hello."}])
result = ann.history.list("api")[1].content
"""
    old = {"url": place.url, "worker": False, **place.options}
    assert release.run(code, old) == "I moved to Berlin."
    check_story(keep := place.connect())
    assert [turn.content for turn in keep.user("bob").history.list("new")] == ["Hello."]


def test_the_wrong_key_upgrades_nothing(place, release):
    install(place, KEY)
    with pytest.raises(turnkeep.TurnkeepError, match="key"):
        place.connect(encryption_key=KEY[::-1])
    old = {"url": place.url, "worker": False, **place.options}
    assert release.run("result = len(ann.memory.list(wait=0))", old) == 2
