"""What is particular to ADK in a request. `tests/adapters/test_prompts.py` has the rest."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import pytest
from google.adk.agents import ParallelAgent
from google.adk.sessions import InMemorySessionService
from google.genai.types import Part
from pydantic import BaseModel

import turnkeep
from tests.adapters.adk.runs import FACT, agent, call, reply, runner, say, texts
from turnkeep import Budget
from turnkeep_adk import TurnkeepMemoryService, TurnkeepPlugin, TurnkeepSessionService

pytestmark = [pytest.mark.backends("sqlite"), pytest.mark.filterwarnings("ignore")]

QUESTION = "Which seats do I prefer?"


class Plan(BaseModel):
    goal: str = ""


def only_grows(model):
    prompts = [request.contents for request in model.requests]
    return all(later[: len(earlier)] == earlier for earlier, later in pairwise(prompts))


async def test_notes_repeat_beside_another_service_and_a_callback_that_replaces_replies(keep, ann):
    root = agent(after_model_callback=lambda callback_context, llm_response: reply("Same."))
    running = runner(keep, root, sessions=InMemorySessionService())
    await say(running, "Hello.")
    ann.memory.add(FACT)
    for text in QUESTION, "Hello.", QUESTION:
        await say(running, text)
    assert [FACT in text for text in texts(root.model.requests[-1])] == [i == 2 for i in range(7)]
    assert only_grows(root.model)


@pytest.mark.parametrize("shape", ["transfer", "parallel"])
async def test_each_agent_gets_the_note_on_the_users_own_message(keep, ann, shape):
    ann.memory.add(FACT)
    first, second = agent(name="first"), agent(name="second")
    if shape == "transfer":
        first.model.steps = [call("transfer_to_agent", agent_name="second")]
        first.sub_agents, second.parent_agent = [second], first
    root = first if shape == "transfer" else ParallelAgent(name="both", sub_agents=[first, second])
    for text in QUESTION, "Thanks.":
        await say(runner(keep, root), text)
    for each in first, second:
        opening, *rest = texts(each.model.requests[-1])
        assert FACT in opening and opening.endswith(QUESTION) and FACT not in str(rest)
        assert only_grows(each.model)


async def test_a_budget_keeps_instructions_that_adk_sends_as_contents(keep):
    root = agent(static_instruction="Be brief.", instruction="Today is Monday.")
    running = runner(keep, root, plugins=[TurnkeepPlugin(keep, budget=Budget(900))])
    for i in range(3):
        await say(running, f"Message {i}. " + "Well. " * 200)
    assert "Message 0" not in root.model.prompt
    assert "Today is Monday." in root.model.prompt and "Message 2" in root.model.prompt


async def test_the_model_updates_a_scratchpad_and_one_with_only_a_schema_gets_no_tools(keep, ann):
    plugins = [TurnkeepPlugin(keep, scratchpad=Plan)]
    await say(runner(keep, agent(call("update_scratchpad", goal="Lisbon")), plugins=plugins), "Go.")
    assert ann.session("chat").scratchpad(Plan).get().goal == "Lisbon"

    await say(runner(keep, root := agent("{}", output_schema=Plan), plugins=plugins), "And?")
    assert "Lisbon" in texts(root.model.requests[-1])[-1]
    assert not root.model.requests[-1].config.tools


@pytest.fixture
def gemini():
    """ADK's Gemini client on a loopback server, which signs a tool call and then an answer."""
    from google.adk.models import Gemini

    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            part = {"functionCall": {"name": "look_up"}} if len(bodies) % 2 else {"text": "Done."}
            content = {"role": "model", "parts": [part | {"thoughtSignature": "c2lnbmVk"}]}
            self.send_response(200)
            self.end_headers()
            candidate = {"content": content, "finishReason": "STOP"}
            self.wfile.write(json.dumps({"candidates": [candidate]}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        url, client = f"http://127.0.0.1:{server.server_port}", {"api_key": "x", "vertexai": False}
        yield Gemini(model="gemini-3-flash", base_url=url, client_kwargs=client), bodies
        server.shutdown()


async def test_geminis_signatures_outlast_a_restart_a_cut_and_a_forget(place, ann, gemini):
    def look_up() -> str:
        """Look something up."""
        return "Found. " * 2000

    async def ask(text):
        keep, root = place.connect(embedder=None), agent(tools=[look_up])
        root.model = model
        await say(runner(keep, root, plugins=[TurnkeepPlugin(keep, budget=Budget(3000))]), text)

    (model, bodies), fact = gemini, ann.memory.add(FACT)
    await ask(QUESTION)
    ann.memory.forget(fact.id)
    await ask("Thanks.")

    assert FACT in str(bodies[1]) and FACT not in str(bodies[3])
    contents = bodies[3]["contents"]
    assert [each["role"] for each in contents] == ["user", "model"] * 3 + ["user"]
    assert [each["parts"][0]["thoughtSignature"] for each in contents[1::2]] == ["c2lnbmVk"] * 3
    assert len(str(contents)) < len(look_up())


async def test_a_message_that_is_only_a_file_gets_its_note_in_a_part_of_its_own(keep, ann):
    ann.session("chat").scratchpad(Plan).update(goal="Lisbon")
    file = Part.from_bytes(data=b"A ticket.", mime_type="text/plain")
    await say(runner(keep, root := agent(), plugins=[TurnkeepPlugin(keep, scratchpad=Plan)]), file)
    note, sent = root.model.requests[-1].contents[0].parts
    assert "Lisbon" in note.text and sent == file


@pytest.mark.parametrize("kind", [TurnkeepPlugin, TurnkeepSessionService, TurnkeepMemoryService])
def test_a_user_in_place_of_the_keep_is_refused(ann, kind):
    with pytest.raises(turnkeep.ValidationError, match="connect"):
        kind(ann)
