"""What release 0.2 stored still opens, whole.

The files in `data/` were made by `write`, with that release, and are never made again. They hold
the story of `test_format_1.py` as all six adapters tell it, and what format 2 added. The database
also holds that story for another tenant, in the packed form.
"""

import gzip
import tempfile
from pathlib import Path

import pytest

import turnkeep
from examples import travel
from examples.travel_across import FRAMEWORKS
from tests.adapters.langgraph.graphs import chat, on, say
from tests.support.cli import run
from tests.support.proxy import running_proxy
from tests.support.server import running_server
from tests.test_format_1 import DATA, KEY, check_story, tell_story, unpack
from turnkeep_backends.wire import ROWS_HEADER
from turnkeep_langgraph import TurnkeepSaver

PACKED = "packed"


def tell_of_controls(keep):
    bob = keep.user("bob")
    graph, config = chat(TurnkeepSaver(keep)), on("forked", "bob")
    graph.invoke(say("Hello."), config)
    fork = graph.get_state(config).config
    graph.invoke(say("I'm allergic to peanuts."), config)
    graph.invoke(say("I'm allergic to shellfish."), fork)
    bob.history.update("forked", title="Allergies", metadata={"folder": "health"})
    bob.history.update("temporary", remember=False)
    bob.history.append("temporary", [{"role": "user", "content": "I live in Leeds."}])
    bob.history.append("team", [{"role": "user", "content": "I live in Porto.", "name": "cy"}])
    bob.history.append("quoted", [{"role": "user", "content": "Ich wohne in Wien."}])
    keep.wait()
    bob.memory.pause()


def check_threads(keep):
    ann = keep.user("ann")
    assert ann.history.session("paused").waiting_on[0]["value"] == "OK?"
    for name in FRAMEWORKS:
        turns = ann.history.list(name, current=True)
        assert turns[0].content == travel.ASK_FOR_FLIGHT, name
        calls = [(call.name, call.arguments) for turn in turns for call in turn.tool_calls]
        assert calls == [("search_flights", {"destination": "Lisbon"})], name
    check_story(keep, FRAMEWORKS)


def check_controls(keep):
    bob = keep.user("bob")
    [info] = bob.history.sessions(filter={"folder": "health"})
    assert (info.id, info.title) == ("forked", "Allergies")
    asked = [t.content for t in bob.history.list("forked", current=True) if t.role == "user"]
    assert asked == ["Hello.", "I'm allergic to shellfish."]
    assert not bob.history.session("temporary").remember
    bob.history.append("later", [{"role": "user", "content": "I am vegan."}])
    keep.wait()
    facts = {fact.text: fact.speaker for fact in bob.memory.list()}
    assert facts == {"I'm allergic to shellfish.": None, "I live in Porto.": "cy"}
    assert "Wien" in bob.brief("Wo wohne ich?").text


def test_the_database_opens(tmp_path):
    path = unpack("format-2-encrypted.db", tmp_path)
    with turnkeep.connect(path, encryption_key=KEY) as keep:
        check_threads(keep)
        check_controls(keep)
    with turnkeep.connect(path, encryption_key=KEY, tenant=PACKED) as keep:
        check_threads(keep)


@pytest.mark.backends("postgres", "http")
def test_the_export_imports(place, tmp_path):
    assert run(place, "import", unpack("format-2.jsonl", tmp_path)).code == 0
    check_threads(keep := place.connect())
    check_controls(keep)


def write():
    with tempfile.TemporaryDirectory() as folder:
        database, export = Path(folder, "format-2-encrypted.db"), Path(folder, "format-2.jsonl")
        with turnkeep.connect(database) as keep:
            tell_story(keep, FRAMEWORKS)
            tell_of_controls(keep)
        assert run(None, "export", "--url", database, "--output", export).code == 0
        with (
            running_server(database) as server,
            running_proxy(server.url, strict=False, disguise=False) as proxy,
        ):
            proxy.dropped_headers = {ROWS_HEADER}
            with turnkeep.connect(proxy.url, api_key=server.new_key(tenant=PACKED)) as keep:
                tell_story(keep, FRAMEWORKS)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TURNKEEP_ENCRYPTION_KEY", KEY)
            assert run(None, "rekey", "--yes", "--url", database).code == 0
        for file in (database, export):
            with (DATA / f"{file.name}.gz").open("xb") as packed:
                packed.write(gzip.compress(file.read_bytes(), mtime=0))
