import secrets
import signal
import subprocess
import sys

import pytest

import turnkeep
from tests.support.cli import run
from tests.support.transfer import fill, picture
from turnkeep_backends.sql.transfer.loading import Loader

KEYS = [secrets.token_urlsafe(32) for _ in range(2)]
QUICK = "--no-jobs", "--json"


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    path = tmp_path_factory.mktemp("origin") / "origin.db"
    with turnkeep.connect(path, embedder=None, encryption_key=KEYS[0]) as keep:
        fill(keep.user("bob"))
        expected = picture(fill(keep.user("ann")))
    return [path, "--from-encryption-key", KEYS[0]], expected


def settings(side, place):
    return [f"--{side}-{name.replace('_', '-')}={value}" for name, value in place.options.items()]


@pytest.mark.backends("sqlite", "postgres", "http", "packed")
def test_everything_goes_there_and_one_user_comes_back(place, origin, tmp_path):
    there = "copy", *origin[0], place.url, *settings("to", place), "--yes", *QUICK
    first, again = run(None, *there).json, run(None, *there).json
    assert first["verified"] == again["verified"] > 20
    assert again["stored"] == 0 < first["stored"]

    back = tmp_path / "back.db"
    options = "--user", "ann", "--to-tenant", "default", "--to-encryption-key", KEYS[1], "--yes"
    assert run(None, "copy", place.url, back, *settings("from", place), *options, *QUICK).json
    with turnkeep.connect(back, embedder=None, encryption_key=KEYS[1]) as keep:
        assert picture(keep.user("ann")) == origin[1]
        assert keep.user("bob").history.sessions() == []


@pytest.mark.backends("http")
def test_a_metered_copy_names_its_cost_and_asks_first(place, server, origin):
    key, command = place.options["api_key"], ["copy", *origin[0], place.url, *settings("to", place)]
    declined = run(None, *command, stdin="n\n")
    assert (declined.code, server.usage(key).adds) == (1, 0)
    assert run(None, *command, stdin="y\n").code == 0
    assert f"at most {server.usage(key).adds} adds" in declined.err
    assert "both" in run(place, "copy", place.url, place.url).err


def test_a_copy_that_loses_a_turn_fails(origin, tmp_path, monkeypatch):
    store = Loader._store_turn
    lossy = lambda self, tx, turn: turn["content"] == "Hi" or store(self, tx, turn)  # noqa: E731
    monkeypatch.setattr(Loader, "_store_turn", lossy)
    result = run(None, "copy", *origin[0], tmp_path / "new.db", *QUICK)
    assert (result.code, "lacks 2 turns" in result.err) == (1, True)


KILLED_IN_THE_SECOND_BATCH = """
import os, signal
from turnkeep_backends.sql.transfer.loading import Loader
from turnkeep_tools.cli import main

store = Loader._store_turn
def store_or_die(self, tx, turn):
    if self.stored["turn"] == 700:
        os.kill(os.getpid(), signal.SIGKILL)
    return store(self, tx, turn)
Loader._store_turn = store_or_die
main()
"""


def test_a_killed_copy_resumes(tmp_path):
    old, new = tmp_path / "old.db", tmp_path / "new.db"
    said = [str(number % 3) for number in range(1200)]
    with turnkeep.connect(old, embedder=None) as keep:
        keep.user("ann").history.append("s", [{"role": "tool", "content": text} for text in said])
    command = [sys.executable, "-c", KILLED_IN_THE_SECOND_BATCH, "copy", old, new, *QUICK]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL

    resumed = run(None, "copy", old, new, *QUICK).json
    assert (resumed["stored"], resumed["verified"]) == (1200 - 497, 1200)
    with turnkeep.connect(new, embedder=None, worker=False) as keep:
        assert [turn.content for turn in keep.user("ann").history.list("s")] == said
