"""Runs the first release's code, as git has it, in processes of its own."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

COMMIT = "111b8ca"
ROOT = Path(__file__).parents[2]

_INTERPRETER = """
import contextlib, json, sys, turnkeep
assert turnkeep.__file__.startswith(sys.argv[1])
for line in sys.stdin:
    code, names = json.loads(line)
    try:
        with contextlib.redirect_stdout(sys.stderr), contextlib.ExitStack() as stack:
            keep = stack.enter_context(turnkeep.connect(**names.pop("connect"), embedder=None))
            names |= {"turnkeep": turnkeep, "keep": keep, "ann": keep.user("ann")}
            exec(code, names)
        reply = {"result": names.get("result")}
    except Exception as error:
        reply = {"error": f"{type(error).__name__}: {error}"}
    print(json.dumps(reply), flush=True)
"""


class ReleaseError(Exception):
    """What the release's code raised, as its type and message."""


class Release:
    def __init__(self, env, process):
        self.env = env
        """The environment in which Python imports the release."""
        self._process = process

    def run(self, code, connect, **names):
        """Run `code` with a new `keep` and its user `ann`, and return what it calls `result`."""
        print(json.dumps([code, {"connect": connect, **names}]), file=self._process.stdin)
        self._process.stdin.flush()
        reply = json.loads(self._process.stdout.readline())
        if "error" in reply:
            raise ReleaseError(reply["error"])
        return reply["result"]


@contextmanager
def running_release(folder):
    """Unpack the release into `folder`, which needs a clone with its whole history."""
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    paths = [folder, folder / "core", *(folder / "adapters").iterdir()]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", _INTERPRETER, str(folder)]
    with subprocess.Popen(command, cwd=folder, env=env, **pipes) as process:
        yield Release(env, process)
