import secrets
import subprocess
import sys

import pytest

from tests.support.cli import run

on_databases = pytest.mark.backends("sqlite", "postgres")


def say(user, text, session="s"):
    user.history.append(session, [{"role": "user", "content": text}])


@on_databases
def test_the_demo_has_a_replaced_fact_and_a_contradiction(place):
    assert run(place, "demo").code == 0
    facts = {f["classified_as"]: f for f in run(place, "memories", "--user", "ann", "--json").json}
    versions = run(place, "memories", facts["replaces"]["id"], "--user", "ann").out
    assert "replaced" in versions
    assert "I live in Lisbon." in versions
    links = run(place, "memories", facts["contradicts"]["id"], "--user", "ann", "--json").json
    assert [link["other"]["text"] for link in links["relations"]] == ["I love coffee."]
    assert len(run(place, "sessions", "--json").json) == 3
    assert "empty database" in run(place, "demo").err


def test_looking_inside(place, keep, ann):
    say(ann, "I prefer window seats.")
    ann.state.put(["trips", "rome"], "booking", {"seats": "12A"})
    keep.wait()
    user = "--user", "ann"
    assert [s["id"] for s in run(place, "sessions", *user, "--json").json] == ["s"]
    assert "I prefer window seats." in run(place, "history", "s", *user).out
    assert 'booking  {"seats":"12A"}' in run(place, "state", "trips", *user).out
    hits = run(place, "search", "seats", *user, "--json").json
    assert [hit["store"] for hit in hits] == ["memory", "history", "state"]
    assert run(place, "history", "nowhere", *user) == (0, "", "No turns.\n")


@pytest.mark.backends("sqlite")
def test_users_text_stays_text_in_the_terminal(place, ann):
    text = "\x1b[2J[bold]hi[/red] :smile: \ud800\r\u202e"
    say(ann, text)
    printed = run(place, "history", "s", "--user", "ann").out
    assert r"\x1b[2J[bold]hi[/red] :smile: \ud800\r\u202e" in printed
    assert run(place, "history", "s", "--user", "ann", "--json").json[0]["content"] == text


def test_destructive_commands_ask_first(place, keep, ann):
    say(ann, "I am vegan.")
    say(ann, "Hello", "other")
    ann.history.pin("other")
    keep.wait()
    [fact] = ann.memory.list()

    def held():
        return len(ann.memory.list()), len(ann.history.sessions())

    for command, afterwards in [
        (["forget", fact.id, "--user", "ann"], (0, 2)),
        (["sweep", "--idle", "0s"], (0, 1)),
        (["erase", "--user", "ann"], (0, 0)),
    ]:
        before = held()
        for answer in ("n\n", ""):
            assert run(place, *command, stdin=answer).code == 1
        assert held() == before
        assert run(place, *command, "--yes").code == 0
        assert held() == afterwards


def test_a_thread_with_no_user_is_erased_by_the_name_of_its_guest(place, keep, ann):
    directory = keep.directory("x")
    for user_id, text in [(None, "Hello"), ("ann", "I am vegan.")]:
        with directory.claim("t", user_id=user_id).write() as draft:
            draft.put("head", draft.add("user", text))
    keep.wait()
    guest = "--user", "turnkeep:guest:t", "--json"

    def held():
        return [len(run(place, *read, *guest).json) for read in (["history", "t"], ["memories"])]

    ann.erase()
    assert held() == [2, 1]
    assert run(place, "erase", "--yes", *guest).code == 0
    assert held() == [0, 0]


@on_databases
def test_status_shows_failed_jobs_and_a_worker_runs_them_again(place):
    with place.connect(extractor=lambda text: 1 / 0, embedder=None) as keep:
        say(keep.user("ann"), "I am vegan.")
        keep.wait()
    status = run(place, "status", "--json").json
    assert (status["format"], status["turns"], status["failed_jobs"]) == (2, 1, 1)
    assert status["bytes"] > 0
    assert "ZeroDivisionError" in run(place, "status").out
    assert run(place, "status", "--retry", "--json").json["pending_jobs"] == 1
    assert "--drain" in run(place, "memories", "--user", "ann").err
    assert run(place, "worker", "--drain").code == 0
    assert "I am vegan." in run(place, "memories", "--user", "ann").out


@on_databases
def test_a_worker_uses_the_apps_extractor_until_it_is_stopped(place, tmp_path):
    (tmp_path / "my_app.py").write_text(
        "import turnkeep\nkeep = turnkeep.connect(extractor=str.upper, embedder=None, worker=False)"
    )
    command = [sys.executable, "-m", "turnkeep", "worker", "--app", "my_app:keep"]
    with subprocess.Popen(command, cwd=tmp_path, env=place.env, stderr=subprocess.PIPE) as worker:
        try:
            assert b"Running" in worker.stderr.readline()
            keep = place.connect(worker=False, embedder=None)
            say(keep.user("ann"), "I am vegan.")
            keep.wait()
        finally:
            worker.terminate()
    assert worker.returncode == 0
    assert [fact.text for fact in keep.user("ann").memory.list()] == ["I AM VEGAN."]


@pytest.mark.backends("http")
def test_usage_shows_what_the_server_metered(server, keep, ann):
    say(ann, "Hello")
    [today] = run(
        None, "usage", "--url", server.database_url, "--tenant", ann.tenant, "--json"
    ).json
    assert (today["adds"], today["retrievals"]) == (keep.usage.adds, keep.usage.retrievals)


@pytest.mark.backends("packed")
def test_a_served_database_shows_the_clients_bookkeeping_only_when_asked(server, ann):
    ann.state.put(["prefs"], "seat", {"seat": "window"})
    with ann.thread("t", source="x").write() as draft:
        draft.put("head", draft.add("user", "Hello"))
    where = "--url", server.database_url, "--tenant", ann.tenant, "--user", "ann", "--json"
    assert [item["key"] for item in run(None, "state", *where).json] == ["seat"]
    assert run(None, "state", "--source", "turnkeep:client", *where).json


@pytest.mark.backends("sqlite")
def test_rekey_encrypts_a_database(place, monkeypatch):
    with place.connect(embedder=None) as keep:
        say(keep.user("ann"), "Hello")
    monkeypatch.setenv("TURNKEEP_ENCRYPTION_KEY", secrets.token_urlsafe(32))
    assert "not encrypted" in run(place, "status").err
    assert run(place, "rekey", "--yes").code == 0
    assert "Hello" in run(place, "history", "s", "--user", "ann").out


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("sessions --url typo.db", "no database at typo.db"),
        ("keys list --url typo.db", "no database at typo.db"),
        ("keys revoke key_1 --url typo.db", "no database at typo.db"),
        ("erase --yes", "--user"),
        ("sweep --idle 90", "unit"),
        ("forget m_9 --user ann", "no fact"),
        ("memories --user ann --as-of soon", "ISO 8601"),
        ("export --user nobody", "no user"),
        ("export --tenant nobody", "no tenant"),
        ("worker --app os:nothing", "--app"),
    ],
)
def test_bad_input_is_one_message(place, keep, command, cause):
    result = run(place, *command.split())
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert cause in result.err
