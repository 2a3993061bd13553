"""Keys, tenants, limits and errors, over every route that the server publishes."""

import json
import re
import socket
import sqlite3
from contextlib import closing
from importlib.metadata import version

import httpx
import pytest

from tests.tools.server.client import JSON
from turnkeep_backends import wire

pytestmark = pytest.mark.backends("sqlite")

PRIVATE = "my-private-words"
EXAMPLES = {
    "ids": ["h_2"],
    "user_id": "ann",
    "session_id": "s",
    "turns": [{"role": "user", "content": "Hi"}],
    "namespace": ["n"],
    "key": "k",
    "value": {},
    "query": "q",
    "prompt": "q",
    "text": "I am vegan.",
    "fact_id": "m_1",
    "refs": ["qAAAAAAAA:1.0"],
    "source": "x",
    "keys": [],
    "remember": False,
    "retracted": {"h_2": True},
    "commit": {"id": "c"},
    "items": [{"namespace": ["n"], "key": "k", "value": {}}],
}


@pytest.fixture(scope="module")
def schema(server, http):
    return http.get(f"{server.url}/openapi.json").json()


def operations(schema):
    for path, methods in schema["paths"].items():
        for method, operation in methods.items():
            yield method.upper(), path, operation


def body_of(schema, operation):
    model = re.search(r'schemas/(\w+)"', json.dumps(operation.get("requestBody")))
    return schema["components"]["schemas"][model[1]] if model else {}


def test_only_the_health_route_works_without_a_good_key(served, http, schema):
    revoked = served.new_key()
    assert http.get(f"{served.url}/org/projects", headers={"X-API-Key": revoked}).is_success
    key_id = served.keys.revoke(revoked)

    for key in (None, "", "tk_guess", revoked, key_id, b"\xff"):
        headers = {} if key is None else {"X-API-Key": key}
        statuses = {
            (method, path): http.request(
                method, served.url + re.sub(r"{\w+}", "1", path), headers=headers, json={}
            ).status_code
            for method, path, _ in operations(schema)
        }
        assert statuses.pop(("GET", "/health")) == 200
        assert set(statuses.values()) == {401}


def test_a_tenants_key_reaches_no_other_tenant(new_api, schema):
    mine, theirs = new_api(), new_api()
    tried = 0
    for method, path, operation in operations(schema):
        required = body_of(schema, operation).get("required", [])
        if "tenant_id" in required or "{tenant_id}" in path:
            fields = {name: EXAMPLES.get(name) for name in required} | {"tenant_id": theirs.tenant}
            if path.endswith("/v1/history/delete"):
                fields["session_id"] = "s"
            url = path.format(tenant_id=theirs.tenant, user_id="ann")
            assert mine.request(method, url, json=fields).status_code == 403, path
            assert theirs.request(method, url, json=fields).status_code == 200, path
            tried += 1

    assert tried >= 28
    assert mine.usage == (0, 0)


def test_a_fact_cannot_be_reached_by_its_id_from_another_tenant_or_user(new_api):
    theirs, mine = new_api(), new_api()
    number = theirs.call("/memory/add", text="I am vegan.", end_user_id="ann")["id"]

    for api, user in [(mine, "ann"), (theirs, "bob")]:
        headers = {"X-End-User-ID": user}
        assert api.request("GET", f"/memory/{number}", headers=headers).status_code == 404
        patched = api.request("PATCH", f"/memory/{number}", headers=headers, json={"tags": ["x"]})
        assert patched.status_code == 404
        forget = {"memory_ids": [number]}
        assert api.request("DELETE", "/memory/forget", headers=headers, json=forget).json() == []
        assert api.call("/turnkeep/v1/memory/forget", user_id=user, fact_id=f"m_{number}") == {
            "ids": []
        }
    assert len(theirs.call("/turnkeep/v1/memory/list")["facts"]) == 1


def test_projects_name_the_keys_tenant(served, api):
    assert api.request("GET", "/org/projects").json()[0]["tenant_id"] == api.tenant

    api.key = served.new_key()
    assert api.request("GET", "/org/projects").json()[0]["tenant_id"] == "default"
    assert api.put("k", {})["status"] == "ok"


def test_every_response_has_its_own_id_and_the_version(served, http, api):
    responses = [
        http.get(f"{served.url}/health"),
        http.get(f"{served.url}/org/projects"),
        api.request("GET", "/nowhere"),
        api.request("GET", "/v1/state/put"),
        api.post("/v1/state/put"),
    ]

    assert [response.status_code for response in responses] == [200, 401, 404, 405, 422]
    assert len({response.headers["x-request-id"] for response in responses}) == 5
    assert {response.headers["x-turnkeep-version"] for response in responses} == {
        version("turnkeep")
    }


@pytest.mark.parametrize(
    ("framing", "body"),
    [
        (f"Content-Length: {wire.MAX_BODY_BYTES + 1}", lambda: b""),
        ("Transfer-Encoding: chunked", lambda: (b"100000\r\n" + b" " * 2**20 + b"\r\n") * 33),
    ],
    ids=["declared", "chunked"],
)
def test_a_large_body_is_refused_before_it_ends(served, api, framing, body):
    address = httpx.URL(served.url)
    head = f"POST /v1/state/put HTTP/1.1\r\nHost: test\r\nX-API-Key: {api.key}\r\n{framing}\r\n\r\n"
    with socket.create_connection((address.host, address.port), timeout=30) as connection:
        connection.sendall(head.encode() + body())
        assert connection.recv(4096).startswith(b"HTTP/1.1 413 ")


def test_a_value_at_the_depth_limit_is_kept_and_a_deeper_one_is_refused(api):
    def put(depth):
        value = f'{{"{PRIVATE}":' * depth + "1" + "}" * depth
        body = f'{{"tenant_id":"{api.tenant}","user_id":"ann","namespace":["n"],"key":"k"'
        content = f'{body},"index":false,"value":{value}}}'
        return api.request("POST", "/v1/state/put", content=content, headers=JSON)

    assert put(100).status_code == 200
    for depth in (101, 900, 100_000):
        refused = put(depth)
        assert refused.is_client_error
        assert "100 levels" in refused.json()["detail"]
        assert PRIVATE not in refused.text


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"value": PRIVATE}, "value"),
        ({"value": {PRIVATE: float("nan")}}, "finite"),
        ({"key": PRIVATE * 100}, "limit is 1,024"),
        ({"key": f"{PRIVATE}\0"}, "NUL"),
        ({"user_id": f"{PRIVATE}\ud800"}, "surrogate"),
        ({"namespace": [PRIVATE] * 21}, "20"),
        ({"namespace": []}, "namespace"),
        ({"index": PRIVATE}, "index"),
    ],
)
def test_an_error_names_the_fault_without_repeating_the_input(served, api, fields, named):
    response = api.post("/v1/state/put", **{"namespace": ["n"], "key": "k", "value": {}} | fields)

    assert response.status_code == 422
    assert named in response.json()["detail"]
    assert PRIVATE not in response.text + served.log()


@pytest.mark.parametrize(
    "body",
    [f'{{"{PRIVATE}": '.encode(), b"\xff\xfe\xfd", b"", b"[]", b'{"seq":' + b"9" * 5000 + b"}"],
    ids=["cut short", "not text", "empty", "a list", "a huge number"],
)
@pytest.mark.parametrize("headers", [JSON, {"content-type": "text/plain"}], ids=["json", "text"])
def test_a_body_that_is_not_a_json_object_is_refused(api, body, headers):
    response = api.request("POST", "/v1/history/append", content=body, headers=headers)

    assert response.status_code in (400, 422)
    assert PRIVATE not in response.json()["detail"]


@pytest.mark.backends("sqlite", "postgres")
def test_awkward_values_in_any_field_are_no_server_error(api, schema):
    """These are what schemathesis does not generate."""
    awkward = {
        "string": [
            "a\0",
            "\ud800",
            "0001-01-01T00:00:00+23:59",
            "9999-12-31T23:59:59Z",
            "0001-01-01",
        ],
        "integer": [2**63 - 1, 2**63],
        "number": [float("nan"), float("inf"), 10**400],
        "array": [["\0"], ["\ud800"], [10**400], [f"h_{'9' * 18}"]],
        "object": [{"session_id": "\ud800", "\0": 10**400}],
    }
    api.append("I am vegan.")
    api.put("k", {})
    [fact] = api.call("/turnkeep/v1/memory/list", user_id="ann")["facts"]
    usual = EXAMPLES | {"tenant_id": api.tenant, "fact_id": fact["id"]}
    statuses = set()
    for method, path, operation in operations(schema):
        body = body_of(schema, operation)
        url = path.replace("{memory_id}", fact["id"][2:])
        required = {name: usual[name] for name in body.get("required", [])}
        for name, field in body.get("properties", {}).items():
            kind = field.get("anyOf", [field])[0].get("type")
            for value in awkward.get(kind, []) if name not in ("tenant_id", "user_id") else []:
                content = json.dumps(required | {name: value})
                response = api.request(method, url, content=content, headers=JSON)
                assert response.status_code < 500, (path, name, ascii(value), response.text)
                statuses.add(response.status_code)

    assert {200, 422} <= statuses


def test_a_damaged_value_is_an_error_and_not_an_empty_answer(served, api):
    api.put(api.tenant, {"note": PRIVATE})
    with closing(sqlite3.connect(served.database_url, timeout=30)) as db, db:
        db.execute("UPDATE items SET value = substr(value, 1, 20) WHERE key = ?", [api.tenant])

    response = api.post("/v1/state/list")

    assert response.status_code == 500
    assert "damaged" in response.json()["detail"]
    api.call("/turnkeep/v1/users/erase")
