"""Uses one extra end to end, with nothing else installed. `.ci/packaging` runs it."""

import base64
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

import turnkeep
from tests.support.server import running_server

EXAMPLES = Path(__file__).parents[2] / "examples"


def output(*arguments):
    return subprocess.check_output([sys.executable, *arguments], text=True)


def try_commands():
    assert "--url" in output("-m", "turnkeep", "demo", "--help")
    output("-m", "turnkeep", "demo")
    assert "Berlin" in output("-m", "turnkeep", "memories", "--user", "ann")
    assert "Berlin" in output("-m", "turnkeep", "export")
    with turnkeep.connect() as keep:
        # Without the model, search would fall back to words and hide a broken runtime.
        assert len(keep.embedder.embed(["Where do I live?"])) == 1


def try_server():
    with running_server("turnkeep.db") as server:
        key = server.new_key()
        with turnkeep.connect(server.url, api_key=key) as keep:
            ann = keep.user("ann")
            ann.history.append("chat", [{"role": "user", "content": "I live in Berlin."}])
            keep.wait()
            assert "Berlin" in ann.memory.recall("Where do I live?").text
        with httpx.Client(base_url=server.url, follow_redirects=True, trust_env=False) as browser:
            assert ">ann<" in browser.post("/inspector/sign-in", data={"key": key}).text
            assert browser.get("/openapi.json", headers={"x-api-key": key}).json()["paths"]


def try_extra(extra):
    if extra == "server":
        try_server()
    elif extra == "postgres":
        from tests.support.postgres import running_postgres

        with running_postgres() as postgres:
            os.environ["TURNKEEP_URL"] = postgres.url
            try_commands()
    elif extra == "encryption":
        os.environ["TURNKEEP_ENCRYPTION_KEY"] = base64.urlsafe_b64encode(os.urandom(32)).decode()
        try_commands()
    else:
        assert "Your usual window seat" in output(EXAMPLES / f"travel_{extra.replace('-', '_')}.py")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["TURNKEEP_URL"] = "turnkeep.db"
        try_extra(sys.argv[1])
