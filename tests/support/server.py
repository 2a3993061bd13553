"""Starts the real `turnkeep serve` in a process of its own."""

import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

import turnkeep
from turnkeep_backends.sql.keys import Keys, engine_of

TURNKEEP = [sys.executable, "-c", "from turnkeep.cli import main; main()"]


class Server:
    def __init__(self, url, database_url, keep, log):
        self.url = url
        self.database_url = database_url
        self.keep = keep
        """The server's database, opened directly. It runs no jobs."""
        self.keys = Keys(engine_of(keep).tables.db)
        self._log = log

    def new_key(self, tenant=None, max_adds=None, max_retrievals=None):
        return self.keys.create(tenant=tenant, max_adds=max_adds, max_retrievals=max_retrievals)

    def usage(self, key):
        found = self.keys.find(key)
        return turnkeep.Usage(found.adds, found.retrievals)

    def log(self):
        """Return all that the server has printed."""
        return self._log.read_text()


@contextmanager
def serving(database_url, *arguments, env=None):
    """Yield the URL and the log of `turnkeep serve` on a free loopback port."""
    command = [*TURNKEEP, "serve", "--url", str(database_url), "--port", "0", *arguments]
    with tempfile.TemporaryDirectory() as directory:
        log = Path(directory, "server.log")
        with log.open("w") as output:
            process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, env=env)
        try:
            yield _wait_for_url(process, log), log
        finally:
            process.terminate()
            try:
                process.wait(40)
            finally:
                process.kill()


@contextmanager
def running_server(database_url, *arguments, schema=None):
    """Yield a `Server`. `arguments` go to `turnkeep serve`."""
    database_url = str(database_url)
    with (
        serving(database_url, *arguments, *(["--schema", schema] if schema else [])) as (url, log),
        turnkeep.connect(database_url, schema=schema, worker=False) as keep,
    ):
        yield Server(url, database_url, keep, log)


def _wait_for_url(process, log):
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        if found := re.search(r"running on (http://127\.0\.0\.1:\d+) ", log.read_text()):
            # With several workers the address is printed before any of them listens.
            try:
                httpx.get(f"{found[1]}/health", timeout=60, trust_env=False).raise_for_status()
            except httpx.ConnectError:
                pass
            else:
                return found[1]
        time.sleep(0.05)
    raise RuntimeError(f"The server did not start:\n{log.read_text()}")
