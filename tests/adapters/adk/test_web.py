"""`adk web`, as a process on loopback that is given Turnkeep by URL."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

from examples import travel
from tests.adapters.adk.runs import FACT, facts, transcript

AGENT = """
import turnkeep
from google.adk.agents import LlmAgent
from google.adk.apps import App
from turnkeep_adk import TurnkeepPlugin

from examples import travel, travel_adk

agent = LlmAgent(name="assistant", model=travel_adk.scripted_model, tools=[travel.search_flights])
app = App(name="trips", root_agent=agent, plugins=[TurnkeepPlugin(turnkeep.connect(embedder=None))])
"""
SERVICES = "import turnkeep_adk\n\nturnkeep_adk.register_services(embedder=None)\n"


@pytest.fixture
def web(place, tmp_path):
    (tmp_path / "agents/trips").mkdir(parents=True)
    (tmp_path / "agents/trips/agent.py").write_text(AGENT)
    (tmp_path / "agents/services.py").write_text(SERVICES)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    paths = [str(Path(travel.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    # ADK reads its consent to telemetry from the home folder, and this one has none.
    env = place.env | {"HOME": str(tmp_path), "PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, "-m", "google.adk.cli", "web", "agents", "--no-reload"]
    command += ["--host=127.0.0.1", f"--port={port}", "--memory_service_uri=turnkeep://"]
    command += [f"--session_service_uri=turnkeep+sqlite:///{place.url}"]
    with (
        subprocess.Popen(command, cwd=tmp_path, env=env, stdin=subprocess.DEVNULL) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=100) as client,
    ):
        try:
            while server.poll() is None:
                with contextlib.suppress(httpx.ConnectError):
                    client.get("/list-apps")
                    break
                time.sleep(0.2)
            yield client
        finally:
            server.terminate()


@pytest.mark.backends("sqlite")
@pytest.mark.timeout(300)
def test_a_chat_is_stored_and_recalled(web, ann):
    sessions = "/apps/trips/users/ann/sessions"

    def say(text):
        session_id = web.post(sessions).raise_for_status().json()["id"]
        message = {"role": "user", "parts": [{"text": text}]}
        run = {"appName": "trips", "userId": "ann", "sessionId": session_id, "newMessage": message}
        return session_id, web.post("/run_sse", json=run).raise_for_status().text

    first, answer = say(travel.ASK_FOR_FLIGHT)
    assert "I found TK" in answer
    web.patch("/apps/trips/users/ann/memory", json={"sessionId": first}).raise_for_status()
    assert (facts(ann), len(transcript(ann, first))) == ([FACT], 4)

    second, answer = say(travel.ASK_FOR_SEAT)
    assert "Your usual window seat." in answer
    assert [session["id"] for session in web.get(sessions).json()] == [first, second]
    assert len(web.get(f"{sessions}/{first}").json()["events"]) == 4
