"""The SDK's sessions that wrap another."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from agents import OpenAIResponsesCompactionSession
from agents.extensions.memory import EncryptedSession
from openai import AsyncOpenAI

from tests.support.control import LEEDS, PORTO, VEGAN, facts
from tests.support.openai_agents import on_both_versions, recalling, run, scripted, transcript
from turnkeep import UnavailableError
from turnkeep_openai_agents._log import ItemLog

pytestmark = pytest.mark.backends("sqlite")


class Compactor(BaseHTTPRequestHandler):
    """Answers as `/responses/compact` does: the user's messages, and one item for the rest."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        said = [
            item for item in body.get("input") or self.server.seen if item.get("role") == "user"
        ]
        output = [{"type": "message", "role": "user", "content": parts(item)} for item in said]
        output.append({"type": "compaction", "id": "cmp_1", "encrypted_content": "gAAAA"})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"output": output}).encode())

    def log_message(self, *arguments):
        pass


def parts(item):
    content = item["content"]
    return [{"type": "input_text", "text": content}] if isinstance(content, str) else content


@pytest.fixture
def compactor():
    with HTTPServer(("127.0.0.1", 0), Compactor) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def compacting(session, compactor):
    client = AsyncOpenAI(base_url=f"http://127.0.0.1:{compactor.server_port}/v1", api_key="test")
    return OpenAIResponsesCompactionSession(
        "chat",
        session,
        client=client,
        compaction_mode="input",
        should_trigger_compaction=lambda about: len(about["compaction_candidate_items"]) >= 2,
    )


def kinds(items):
    return [item.get("role") or item["type"] for item in items]


@on_both_versions
@pytest.mark.backends("sqlite", "http")
async def test_compaction_loses_no_history_and_changes_no_fact(ann, session, compacting, sdk):
    texts = [LEEDS, VEGAN, PORTO, "Thanks."]
    for text in texts:
        await run(scripted(), text, compacting)

    assert kinds(await session.get_items()) == [*["user"] * 4, "compaction"]
    said = [turn for turn in transcript(ann) if turn[0] != "summary"]
    assert said == [turn for text in texts for turn in [("user", text), ("assistant", "Noted.")]]
    assert transcript(ann, current=True) == said
    assert facts(ann) == [PORTO, VEGAN]


@pytest.mark.openai3
async def test_compaction_by_response_id_brings_no_note_back(ann, session, compacting, compactor):
    ann.memory.add("I prefer window seats.")
    agent = scripted()
    await run(agent, "Which seats?", compacting, run_config=recalling(session))
    compactor.seen = [{"role": "user", "content": agent.model.prompts[0]}]
    await compacting.run_compaction({"force": True, "compaction_mode": "previous_response_id"})

    question, _ = await session.get_items()
    assert question["content"] == [{"type": "input_text", "text": "Which seats?"}]
    assert "window" in agent.model.prompts[0] and "window" not in str(transcript(ann))


@pytest.mark.openai3
async def test_what_follows_the_last_note_is_compacted(ann, session, compacting):
    ann.memory.add("I prefer window seats.")
    for text in ("Which seats?", "Hello.", "Thanks."):
        await run(scripted(), text, compacting, run_config=recalling(session))
    assert kinds(await session.get_items()) == ["user", "assistant", "user", "user", "compaction"]


@pytest.mark.openai3
async def test_a_snapshot_replaces_nothing_once_the_session_has_grown(session):
    await run(scripted(), LEEDS, session)
    snapshot = await session._get_compaction_snapshot(10)
    await run(scripted(), VEGAN, session)
    assert not await snapshot.replace_suffix(0, [{"type": "compaction", "encrypted_content": "g"}])
    assert len(await session.get_items()) == 4


@pytest.mark.openai3
async def test_a_compaction_that_cannot_be_stored_is_undone(ann, session, compacting, monkeypatch):
    def fail_once(*args):
        monkeypatch.undo()
        raise UnavailableError("The store is down.")

    await run(scripted(), LEEDS, session)
    before = await session.get_items(), transcript(ann), facts(ann)
    monkeypatch.setattr(ItemLog, "compact", fail_once)
    with pytest.raises(UnavailableError):
        await compacting.run_compaction({"force": True})
    assert (await session.get_items(), transcript(ann), facts(ann)) == before
    assert transcript(ann, current=True) == before[1]


@on_both_versions
async def test_an_encrypted_session_recalls_but_stores_and_learns_no_words(ann, session, sdk):
    ann.memory.add("I prefer window seats.")
    encrypted, agent = EncryptedSession("chat", session, "a test key"), scripted()
    for text in (f"{VEGAN} Which seats?", "Thanks."):
        result = await run(agent, text, encrypted, run_config=recalling(session))

    assert await encrypted.get_items() == result.to_input_list()
    first, second = agent.model.prompts
    assert "window" in first and second.startswith(first)
    assert transcript(ann) == [("encrypted", "")] * 4
    assert facts(ann) == ["I prefer window seats."]
    assert await encrypted.pop_item() == result.to_input_list()[-1]
