"""Our own routes give what the library gives on the same database."""

import json
from dataclasses import replace

import pytest

from turnkeep import Fact, Removed, Turn
from turnkeep_backends import wire

pytestmark = pytest.mark.backends("sqlite")

MARCH = "2025-03-01T00:00:00Z"


@pytest.fixture
def ann(served, api):
    for text, month in [("I work at Acme.", 1), ("I now work at Globex.", 6)]:
        turn = {"role": "user", "content": text, "occurred_at": f"2025-0{month}-10T09:00:00Z"}
        api.append(turn, metadata={"app": "crm"})
        api.settle()
    return served.keep.user("ann", tenant=api.tenant)


@pytest.fixture
def call(api):
    return lambda route, **fields: api.call(f"{wire.PREFIX}/{route}", **fields)


def test_facts(ann, call):
    [fact] = ann.memory.list()
    earlier = ann.memory.versions(fact.id)[0]
    assert "Acme" in earlier.text

    def facts(route, **fields):
        return [wire.read(Fact, each) for each in call(f"memory/{route}", **fields)["facts"]]

    def one(route, **fields):
        return wire.read(Fact, call(f"memory/{route}", **fields)["fact"])

    assert (facts("list"), facts("list", as_of=MARCH)) == ([fact], [earlier])
    assert facts("versions", fact_id=fact.id) == [earlier, fact]
    assert one("get", fact_id=earlier.id) == one("recall", query="work", as_of=MARCH) == earlier
    [hit] = call("memory/search", query="work")["hits"]
    assert wire.read_hit(Fact, hit).item == fact
    [relation] = call("memory/relations", fact_id=fact.id)["relations"]
    assert [wire.read_relation(relation)] == ann.memory.relations(fact.id)
    assert one("feedback", fact_id=fact.id, favourite=True).favourite
    assert set(call("memory/forget", fact_id=fact.id)["ids"]) == {earlier.id, fact.id}
    assert call("memory/get", fact_id=fact.id) == {"fact": None}


def test_recall_takes_our_options_in_a_header(ann, api, call):
    def recall(header):
        return api.post("/v1/memory/recall", {wire.OPTIONS_HEADER: header}, prompt="Where I work")

    options = {"tokens": 100, "as_of": MARCH, "wait": 0}
    context = recall(json.dumps(options)).json()["context"]

    assert "Acme" in context
    assert context == ann.memory.context("Where I work", **options)
    assert context == call("memory/context", query="Where I work", **options)["context"]
    assert recall('{"tokens": 0}').json()["context"] == ""
    for malformed in ("{", '{"tokens": -1}', '{"wait": NaN}', "[" * 5000):
        assert recall(malformed).status_code == 422


def test_query_and_list_take_the_header_too_and_then_give_whole_facts(ann, api):
    def header(**options):
        return {wire.OPTIONS_HEADER: json.dumps({"as_of": MARCH, **options})}

    def facts(response):
        return [wire.read(Fact, entry["fact"]) for entry in response.json()["memories"]]

    def query(prompt, **options):
        return facts(api.post("/v1/memory/query", header(**options), prompt=prompt))

    earlier, path = ann.memory.list(as_of=MARCH), f"/v1/memory/{api.tenant}/ann/list"

    assert facts(api.request("GET", path, headers=header())) == earlier != []
    assert query("work", limit=500) == query("work", best=True) == earlier
    assert query("work", limit=0) == query("the boiling point of tin", best=True) == []
    assert "fact" not in api.request("GET", path).json()["memories"][0]


def test_history_search_summary_and_erasure(ann, api, call):
    best = call("history/search", query="Globex", limit=1)["hits"]
    [last] = ann.history.list("s", limit=1)
    # On the wire, a turn of the session's own user names no speaker.
    assert [wire.read_hit(Turn, hit).item for hit in best] == [replace(last, speaker=None)]
    assert call("history/summary", session_id="s")["summary"] == ann.history.summary("s") != ""
    api.put("k", {}, user_id="bob")

    removed = wire.read(Removed, call("users/erase"))

    assert (removed.turns, removed.facts, removed.items) == (2, 2, 0)
    assert (api.turns(), api.keys(user_id="bob")) == ([], ["k"])
