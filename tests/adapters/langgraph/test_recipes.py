"""Runs docs/recipes.md as it is printed, on the real packages."""

import json
import os
import re
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph_sdk import get_sync_client
from langmem import create_memory_store_manager

from examples.travel_langgraph import ScriptedModel
from tests.adapters.langgraph.graphs import on
from tests.support.control import facts

pytestmark = pytest.mark.backends("sqlite")

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs" / "recipes.md").read_text(encoding="utf-8")
CONFIG, AGENT, DEEPAGENTS, LANGMEM = re.findall(r"^```\w+\n(.*?)^```", PAGE, re.S | re.M)


class Calling(ScriptedModel):
    """Makes the next of its calls, or else repeats the last message."""

    calls: list = []  # noqa: RUF012 (Pydantic copies a default)

    def _generate(self, messages, *args, **options):
        message = AIMessage(messages[-1].text)
        if self.calls:
            name, arguments = self.calls.pop()
            call = {"name": name, "args": arguments, "id": uuid.uuid4().hex}
            message = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=message)])


@pytest.fixture
def cook(place, monkeypatch):
    """Run a recipe whose model makes one call, and return its names."""
    monkeypatch.setenv("TURNKEEP_URL", place.url)
    exec(AGENT, names := {})

    def run(recipe, *call):
        names["model"] = Calling(calls=[call])
        exec(recipe, names)
        return names

    with names["keep"]:
        yield run


def test_deepagents_files_outlive_the_thread_and_go_with_their_user(cook):
    path = {"file_path": "/memories/seats.md"}
    names = cook(DEEPAGENTS, "write_file", path | {"content": "I am a pilot."})

    def read(user_id):
        names["model"].calls.append(("read_file", path))
        config, context = on(uuid.uuid4(), None), {"user_id": user_id}
        state = names["deep_agent"].invoke({"messages": "Read it."}, config, context=context)
        return state["messages"][-1].text

    ann = names["keep"].user("ann")
    assert "pilot" in read("ann") and "pilot" not in read("bob")
    assert facts(ann) == ["I prefer window seats."]
    ann.erase()
    assert "pilot" not in read("ann")


def test_langmems_memories_are_found_by_meaning_and_go_with_their_user(cook):
    names = cook(LANGMEM, "manage_memory", {"content": "Sits by the window"})
    model, store = names["model"], names["store"]
    manager = create_memory_store_manager(model, namespace=(*names["notes"], "bg"), store=store)
    model.calls.append(("Memory", {"content": "Loves pizza"}))
    manager.invoke({"messages": [{"role": "user", "content": "Pizza again!"}]}, on())

    def search(user_id):
        model.calls.append(("search_memory", {"query": "What does she eat?"}))
        state = names["noting_agent"].invoke({"messages": "Hm?"}, on(uuid.uuid4(), user_id))
        return [str(hit["value"]) for hit in json.loads(state["messages"][-1].text)]

    food, seat = search("ann")
    assert "pizza" in food and "window" in seat and search("bob") == []
    names["keep"].user("ann").erase()
    assert search("ann") == []


@pytest.fixture
def client(place, tmp_path):
    """A client of `langgraph dev`, in its own environment: it holds back gRPC and protobuf."""
    uv, env = [os.environ.get("UV", "uv"), "--quiet", "--directory", ROOT], tmp_path / "env"
    subprocess.run([*uv, "venv", "--python", sys.executable, env], check=True)
    wanted = [".[langgraph]", "--group", "agent-server"]
    subprocess.run([*uv, "pip", "install", "--python", env, *wanted], check=True)
    (app := tmp_path / "app").mkdir()
    (app / "langgraph.json").write_text(CONFIG)
    (app / "agent.py").write_text(AGENT)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # With no key of LangSmith's, it reports nothing.
    settings = {k: v for k, v in place.env.items() if not k.startswith("LANG")} | {
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
        "LANGGRAPH_NO_VERSION_CHECK": "1",
        "LANGSMITH_ENDPOINT": f"http://127.0.0.1:{port}",
        "LANGSMITH_TRACING": "false",
        "PYTHONPATH": str(ROOT),
    }
    options = ["--host", "127.0.0.1", "--port", str(port), "--no-browser", "--no-reload"]
    command = [env / "bin" / "langgraph", "dev", *options]
    with subprocess.Popen(command, cwd=app, env=settings) as server:
        try:
            while server.poll() is None:
                with suppress(httpx.TransportError):
                    httpx.get(url := f"http://127.0.0.1:{port}/ok").raise_for_status()
                    break
                time.sleep(0.5)
            assert server.returncode is None
            with get_sync_client(url=url.removesuffix("/ok"), api_key=None) as client:
                yield client
        finally:
            server.terminate()


def test_the_agent_server_recalls_and_keeps_a_copy_of_its_own(client, keep, ann):
    def say(text):
        thread_id, config = (
            client.threads.create()["thread_id"],
            {"configurable": {"user_id": "ann"}},
        )
        state = client.runs.wait(thread_id, "agent", input={"messages": text}, config=config)
        return thread_id, state["messages"][-1]["content"]

    first, _ = say("I prefer window seats.")
    assert facts(ann) == ["I prefer window seats."]
    second, answer = say("Which seat should you book?")
    assert answer == "Your usual window seat."
    client.store.put_item(["users", "ann"], "card", {"tier": "gold"})
    assert len(client.threads.get_state(first)["values"]["messages"]) == 2

    client.threads.delete(second)
    assert [session.id for session in ann.history.sessions(source="langgraph")] == [first]
    assert second not in str(client.threads.search())
    assert ann.erase().items == 1
    assert not client.threads.get_state(first)["values"]
    assert "window seats" in str(client.threads.get(first)["values"])
    assert "window seats" in str(client.runs.list(first))
