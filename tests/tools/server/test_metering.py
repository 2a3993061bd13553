"""What calls cost, and what happens at a key's limit."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from fastapi.testclient import TestClient

import turnkeep
from turnkeep import Usage
from turnkeep.server import create_app
from turnkeep_backends.sql.keys import Keys, engine_of

pytestmark = pytest.mark.backends("sqlite", "postgres")

TURN = {"role": "assistant", "content": "Hello", "idempotency_key": "first"}
READS = [
    ("/v1/history/list", {"session_id": "s"}, {"items": [], "total": 0}),
    ("/v1/state/get", {"namespace": ["n"], "key": "k"}, {"item": None}),
    ("/v1/state/list", {}, {"items": [], "total": 0}),
    ("/v1/state/search", {"query": "window"}, {"items": [], "total": 0}),
    ("/v1/state/namespaces", {}, {"namespaces": []}),
    ("/v1/memory/query", {"prompt": "window seats"}, {"memories": []}),
    ("/v1/memory/recall", {"prompt": "window seats"}, {"context": "", "memories": []}),
]


def test_a_write_is_one_add_and_a_retry_or_a_delete_is_free(api):
    for _ in range(2):
        api.append(TURN, {**TURN, "idempotency_key": "second"})
        api.put("k", {"v": 1})
    assert api.usage == (2, 0)

    api.append(TURN, {**TURN, "idempotency_key": "third"})
    api.put("k", {"v": 2})
    api.call("/v1/history/delete", session_id="s")
    api.call("/v1/state/delete", namespace=["n"])
    api.request("GET", "/org/projects")
    api.settle()
    assert api.usage == (4, 0)


@pytest.mark.parametrize(("path", "fields", "empty"), READS, ids=[read[0] for read in READS])
def test_a_read_is_one_retrieval_and_is_empty_at_the_limit(new_api, path, fields, empty):
    api = new_api(max_retrievals=1)
    api.append(TURN)
    api.put("k", {"seat": "window"})
    api.call("/turnkeep/v1/memory/add", text="I prefer window seats.")

    allowed, refused = api.post(path, **fields), api.post(path, **fields)

    assert (allowed.status_code, allowed.headers["x-turnkeep-quota"]) == (200, "ok")
    assert (refused.status_code, refused.headers["x-turnkeep-quota"]) == (200, "exhausted")
    assert allowed.json() != refused.json() == empty
    assert api.usage == (3, 1)


def test_at_the_limit_writes_are_skipped_whole_but_retries_succeed(new_api):
    api = new_api(max_adds=2)
    [stored] = api.append(TURN)["items"]
    api.put("k", {"v": 1})

    assert api.append(TURN, "I am vegan.") == {"items": [], "request_ids": [], "status": "skipped"}
    skipped = api.put("k", {"v": 2})
    assert (skipped["status"], skipped["item"], skipped["created"]) == ("skipped", {}, False)
    assert api.call("/v1/memory/add_turn", text="I am vegan.")["processing_status"] == "skipped"
    assert api.call("/memory/add", text="I am vegan.") == {"status": "ok"}

    assert api.append(TURN)["items"] == [{**stored, "created": False}]
    assert api.put("k", {"v": 1})["status"] == "ok"
    assert len(api.turns()) == 1
    assert api.call("/turnkeep/v1/memory/list") == {"facts": []}
    assert api.usage == (2, 2)


def test_our_own_routes_say_when_the_key_is_at_its_limit(new_api):
    api = new_api(max_adds=0, max_retrievals=0)

    assert api.post("/turnkeep/v1/memory/list").status_code == 402
    assert api.post("/turnkeep/v1/memory/add", text="I am vegan.").status_code == 402
    assert api.post("/turnkeep/v1/users/erase").status_code == 200


def test_racing_requests_never_pass_a_limit(new_api):
    api = new_api(max_adds=7, max_retrievals=9)

    def write_and_read(n):
        user = f"user-{n % 6}"
        stored = api.put(f"k{n}", {}, user_id=user)["status"] == "ok"
        read = api.post("/v1/state/list", user_id=user).headers["x-turnkeep-quota"] == "ok"
        return stored, read

    with ThreadPoolExecutor(12) as pool:
        stored, read = zip(*pool.map(write_and_read, range(36)), strict=True)

    assert (sum(stored), sum(read)) == api.usage == (7, 9)
    assert api.call("/turnkeep/v1/users/erase", user_id="nobody")["items"] == 0
    erased = api.request("POST", "/turnkeep/v1/tenants/erase", json={"tenant_id": api.tenant})
    assert erased.json()["items"] == 7


def test_usage_is_kept_by_day(served, api):
    before = datetime.now(UTC).date()
    api.put("k", {})
    api.keys()
    api.keys()

    days = served.keys.daily_usage(3, tenant=api.tenant)

    assert len(days) == 3
    assert all(used == Usage() for day, used in days.items() if day < before)
    assert sum(used.adds for used in days.values()) == 1
    assert sum(used.retrievals for used in days.values()) == 2


@pytest.mark.parametrize("path", ["/v1/memory/add_turn", "/memory/add", "/turnkeep/v1/memory/add"])
def test_a_write_of_memory_that_fails_is_not_charged(path, tmp_path, monkeypatch):
    def unreachable(*_):
        raise turnkeep.UnavailableError("The database went away.")

    with turnkeep.connect(tmp_path / "a.db", embedder=None, worker=False) as keep:
        keys = Keys(engine_of(keep).tables.db)
        key = keys.create()
        monkeypatch.setattr("turnkeep_backends.sql.users.lock", unreachable)
        body = {"tenant_id": "t", "user_id": "ann", "text": "I am vegan."}
        reply = TestClient(create_app(keep)).post(path, json=body, headers={"x-api-key": key})
        assert (reply.status_code, keys.find(key).adds) == (503, 0)
