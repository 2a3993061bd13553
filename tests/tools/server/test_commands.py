"""`turnkeep keys` and `turnkeep serve`."""

import json
import socket
import subprocess
import time
from functools import partial

import httpx
import pytest
from starlette.testclient import TestClient

import turnkeep
from tests.support import cli
from tests.support.server import TURNKEEP, running_server
from tests.tools.server.client import Api
from turnkeep.server import create_app
from turnkeep_backends.sql.keys import Keys, engine_of
from turnkeep_tools import asgi

run = partial(cli.run, None)


@pytest.mark.backends("sqlite", "postgres")
def test_keys_are_created_listed_and_revoked(place):
    where = ["--url", place.url, *(f"--{name}={value}" for name, value in place.options.items())]
    keys = Keys(engine_of(place.connect()).tables.db)

    code, out, err = run("keys", "create", *where, "--tenant", "[red]\x1b", "--max-adds", "5")
    first, second = out.strip(), run("keys", "create", *where)[1].strip()
    assert (code, out, err) == (0, f"{first}\n", "")
    keys.charge(keys.find(first), "adds")

    table = run("keys", "list", *where)[1]
    assert all(part in table for part in (r"[red]\x1b", "1 of 5", "(all)", keys.find(first).id))
    assert first not in table

    assert run("keys", "revoke", keys.find(first).id, *where)[0] == 0
    assert (keys.find(first), keys.find(second).tenant) == (None, None)
    assert run("keys", "revoke", second, *where)[0] == 0
    listed = json.loads(run("keys", "list", "--json", *where)[1])
    assert [(key["max_adds"], bool(key["revoked_at"])) for key in listed] == [
        (5, True),
        (None, True),
    ]


def test_no_part_of_a_key_is_in_the_database(tmp_path):
    key = run("keys", "create", "--url", tmp_path / "t.db")[1].strip()

    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"key_" in stored
    assert not any(key[start : start + 10].encode() in stored for start in range(len(key) - 9))


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["keys", "revoke", "tk_private"], 2, "no such key"),
        (["keys", "create", "--max-adds=-1"], 2, "max_adds"),
        (["keys", "create", "--tenant="], 2, "tenant must not be empty"),
        (["keys", "list", "--url", "notes.txt"], 1, "not a Turnkeep database"),
        (["serve", "--url", "notes.txt"], 1, "not a Turnkeep database"),
        (["serve", "--url", ":memory:"], 2, "needs a file"),
    ],
)
def test_a_failure_is_a_message_and_an_exit_code(tmp_path, monkeypatch, arguments, code, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("Some notes")
    turnkeep.connect().close()

    ended, out, err = run(*arguments)

    assert (ended, out) == (code, "")
    assert message in err
    assert "tk_private" not in err


def test_a_service_url_is_refused_where_a_database_is_needed(server):
    code, _, err = run("serve", "--url", server.url)

    assert code == 1
    assert "needs a database" in err


def test_a_port_in_use_is_a_message(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [*TURNKEEP, "serve", "--port", str(taken.getsockname()[1])]
        ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert ended.returncode != 0
    assert "address already in use" in ended.stderr.lower()
    assert "Traceback" not in ended.stderr


def test_an_idle_server_runs_the_jobs_that_others_leave(tmp_path, monkeypatch):
    options = {"url": str(tmp_path / "t.db"), "embedder": None, "worker": True}
    monkeypatch.setenv(asgi._OPTIONS, json.dumps([options, {}]))
    monkeypatch.setattr("turnkeep_backends.sql.worker._LINGER_SECONDS", 0)
    with TestClient(asgi.open_app()), turnkeep.connect(**options | {"worker": False}) as keep:
        for text in ("I am vegan.", "I have a dog."):
            keep.user("ann").history.append("s", [{"role": "user", "content": text}])
            assert keep.wait(20)
            time.sleep(0.6)


def test_jobs_can_be_left_to_another_process(tmp_path, http):
    with running_server(tmp_path / "t.db", "--no-jobs") as server:
        api = Api(server, http)
        api.append("I am vegan.")
        assert api.call("/turnkeep/v1/jobs/wait", timeout=0.3) == {"idle": False}
        assert Api(server, http).call("/turnkeep/v1/jobs/wait", timeout=0) == {"idle": True}
        assert api.call("/turnkeep/v1/memory/list", wait=0) == {"facts": []}

        with turnkeep.connect(server.database_url, extractor=lambda text: [text]) as worker:
            worker.wait()
        api.settle()
        assert len(api.call("/turnkeep/v1/memory/list")["facts"]) == 1
    with pytest.raises(httpx.TransportError):
        http.get(f"{server.url}/health")


def test_the_app_runs_under_a_prefix_and_outlives_its_database(caplog, monkeypatch):
    keep = turnkeep.connect(":memory:", embedder=None)
    key = Keys(engine_of(keep).tables.db).create()
    body = {"tenant_id": "t", "user_id": "ann"}

    with TestClient(create_app(keep), root_path="/memory", headers={"X-API-Key": key}) as client:
        assert client.get("/memory/inspector").url.path == "/memory/inspector/"
        assert client.post("/memory/v1/state/list", json=body).status_code == 200

        monkeypatch.setattr(
            engine_of(keep).plain.state, "list", lambda owner, query: int(owner.user)
        )
        failed = client.post("/memory/v1/state/list", json=body)
        assert failed.status_code == 500
        assert f"{failed.headers['x-request-id']} raised ValueError" in caplog.text
        assert "'ann'" not in failed.text + caplog.text

        keep.close()
        unhealthy = client.get("/memory/health")
        assert unhealthy.status_code == 503
        assert ("closed" in caplog.text, "closed" in unhealthy.text) == (True, False)
        assert client.post("/memory/v1/state/list", json=body).status_code == 503


@pytest.mark.parametrize(("required", "status"), [(False, 200), (True, 400)])
def test_the_end_user_can_be_required(required, status):
    with turnkeep.connect(":memory:", embedder=None) as keep:
        headers = {"X-API-Key": Keys(engine_of(keep).tables.db).create()}
        client = TestClient(create_app(keep, require_end_user=required), headers=headers)
        body = {"content": "I am vegan."}
        assert client.post("/memory/add", json=body).status_code == status
        assert client.post("/memory/add", json=body, headers={"X-End-User-ID": "ann"}).is_success
        assert len(keep.user("default").memory.list()) == (not required)
        assert [fact.text for fact in keep.user("ann").memory.list()] == ["I am vegan."]
