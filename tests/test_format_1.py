"""What the first release stored still opens, whole.

The files in `data/` were made by `write`, with that release, and are never made again. The
database holds the same story twice: written directly, and written over HTTP for another tenant.
"""

import gzip
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import pytest
from crewai.memory.types import MemoryRecord
from langgraph.types import Command, interrupt
from pydantic import BaseModel

import turnkeep
from examples import travel, travel_crewai, travel_langgraph, travel_llamaindex, travel_pydantic_ai
from tests.adapters.langgraph.graphs import chat, on
from tests.support.cli import run
from tests.support.server import running_server
from turnkeep_crewai import TurnkeepStorage
from turnkeep_langgraph import TurnkeepSaver, TurnkeepStore
from turnkeep_llamaindex import TurnkeepChatStore

DATA = Path(__file__).with_name("data")
KEY = "this-key-is-public-and-only-for-the-fixture"
SERVED = "served"
WHEN = datetime(2026, 3, 14, tzinfo=UTC)
AWKWARD = "nul \0, lone \ud800"
FIRST_FRAMEWORKS = {
    "LangGraph": travel_langgraph.chat,
    "LlamaIndex": travel_llamaindex.chat,
    "CrewAI": travel_crewai.chat,
    "Pydantic AI": travel_pydantic_ai.chat,
}


class Plan(BaseModel):
    city: str = ""


def paused_graph(keep):
    return chat(TurnkeepSaver(keep), lambda state: {"value": [state["value"], interrupt("OK?")]})


def tell_story(keep, frameworks=FIRST_FRAMEWORKS):
    ann = keep.user("ann")
    for month, text in enumerate(["I live in Lisbon.", "I moved to Berlin.", "I am vegan."], 1):
        turn = {"role": "user", "content": text, "occurred_at": WHEN.replace(month=month)}
        ann.history.append("api", [turn])
    ann.history.append("api", [{"role": "tool", "content": AWKWARD, "payload": [2**70]}])
    ann.state.put(["notes"], "long", {"text": AWKWARD * 20_000}, text="A long note")
    for name, say in frameworks.items():
        say(ann, name, travel.ASK_FOR_FLIGHT, None)
    paused_graph(keep).invoke({"value": {WHEN}}, on("paused"))
    TurnkeepStore(keep).put(("trips", "ann"), "next", {"city": "Oslo"})
    TurnkeepStorage(ann).save([MemoryRecord(id="r", content="TK729", embedding=[0.5, 0.25])])
    ann.session("api").scratchpad(Plan).update(city="Rome")
    ann.session("api").tools.put("weather", {"city": "Rome"}, "Sunny")
    keep.wait()
    ann.memory.forget(ann.memory.recall("vegan").id)


def check_story(keep, frameworks=FIRST_FRAMEWORKS):
    ann = keep.user("ann")
    last = ann.history.list("api")[-1]
    assert (last.content, last.payload) == (AWKWARD, [2**70])
    assert ann.history.search("Berlin", session_id="api")[0].item.content == "I moved to Berlin."
    assert ann.state.get(["notes"], "long").value == {"text": AWKWARD * 20_000}
    facts = {fact.text: fact for fact in ann.memory.list()}
    assert facts.keys() == {"I moved to Berlin.", "I prefer window seats."}
    assert ann.memory.versions(facts["I moved to Berlin."].id)[0].text == "I live in Lisbon."
    chats = TurnkeepChatStore(ann)
    chats.set_messages("LlamaIndex", chats.get_messages("LlamaIndex"))
    for name, say in frameworks.items():
        assert say(ann, name, travel.ASK_AGAIN, None).startswith("It was TK"), name
        contents = [turn.content for turn in ann.history.list(name)]
        assert len(contents) == len(set(contents)), f"{name} stored an old message again"
    resumed = paused_graph(keep).invoke(Command(resume="yes"), on("paused"))
    assert resumed["value"] == [{WHEN}, "yes"]
    assert TurnkeepStore(keep).get(("trips", "ann"), "next").value == {"city": "Oslo"}
    [(record, score)] = TurnkeepStorage(ann).search([0.5, 0.25])
    assert (record.content, score) == ("TK729", 1)
    assert ann.session("api").scratchpad(Plan).get() == Plan(city="Rome")
    assert ann.session("api").tools.get("weather", {"city": "Rome"}) == "Sunny"


def unpack(name, folder):
    (folder / name).write_bytes(gzip.decompress((DATA / f"{name}.gz").read_bytes()))
    return folder / name


def test_the_database_opens(tmp_path):
    with turnkeep.connect(unpack("format-1.db", tmp_path)) as keep:
        check_story(keep)


def test_the_encrypted_database_opens(tmp_path):
    with turnkeep.connect(unpack("format-1-encrypted.db", tmp_path), encryption_key=KEY) as keep:
        assert [fact.text for fact in keep.user("ann").memory.list()] == ["I am vegan."]


def test_what_was_stored_over_http_opens(tmp_path):
    with (
        running_server(unpack("format-1.db", tmp_path)) as server,
        turnkeep.connect(server.url, api_key=server.new_key(tenant=SERVED)) as keep,
    ):
        check_story(keep)


@pytest.mark.backends("sqlite", "postgres")
def test_the_export_imports(place, tmp_path):
    assert run(place, "import", unpack("format-1.jsonl", tmp_path)).code == 0
    check_story(place.connect())


def write():
    with tempfile.TemporaryDirectory() as folder:
        names = "format-1.db", "format-1-encrypted.db", "format-1.jsonl"
        database, encrypted, export = (Path(folder, name) for name in names)
        with turnkeep.connect(database) as keep:
            tell_story(keep)
        assert run(None, "export", "--url", database, "--output", export).code == 0
        with (
            running_server(database) as server,
            turnkeep.connect(server.url, api_key=server.new_key(tenant=SERVED)) as keep,
        ):
            tell_story(keep)
        with turnkeep.connect(encrypted, encryption_key=KEY) as keep:
            keep.user("ann").memory.add("I am vegan.")
        for file in (database, encrypted, export):
            with (DATA / f"{file.name}.gz").open("xb") as packed:
                packed.write(gzip.compress(file.read_bytes(), mtime=0))
