"""Clients that stop in the middle of an export or a load, or go slowly."""

import socket
import threading
import time
from contextlib import ExitStack, closing

import pytest
import uvicorn

import turnkeep
from turnkeep.server import create_app
from turnkeep_backends.sql.keys import Keys, engine_of
from turnkeep_tools.server.api import transfer

pytestmark = pytest.mark.backends("sqlite", "postgres")


@pytest.fixture
def service(place, monkeypatch):
    """Yield the port and a key of a server in this process, which is quick to give up."""
    monkeypatch.setattr(transfer, "MAX_STALL_SECONDS", 1)
    keep = place.connect(worker=False, embedder=None)
    # More than the sockets' buffers take, so that the server has to wait for the reader.
    keep.user("ann").history.append("s", [{"role": "tool", "content": "x" * 20_000_000}] * 2)
    server = uvicorn.Server(uvicorn.Config(create_app(keep), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        yield listener.getsockname()[1], Keys(engine_of(keep).tables.db).create()
        server.should_exit = True
        thread.join()


def post(service, route, length=0):
    port, key = service
    client = socket.create_connection(("127.0.0.1", port), timeout=20)
    head = f"Host: test\r\nX-API-Key: {key}\r\nContent-Length: {length}\r\nConnection: close"
    client.sendall(f"POST /turnkeep/v1/{route} HTTP/1.1\r\n{head}\r\n\r\n".encode())
    return client


def test_stalled_exports_are_dropped_and_their_readers_are_told(service):
    port, key = service
    with ExitStack() as stack:
        keep = turnkeep.connect(f"http://127.0.0.1:{port}", api_key=key, timeout=15)
        ann = stack.enter_context(keep).user("ann")
        stalled = [stack.enter_context(closing(ann.export())) for _ in range(2)]
        for export in stalled:
            next(export)
        assert sum(entry["type"] == "turn" for entry in ann.export()) == 2
        with pytest.raises(turnkeep.UnavailableError, match="broke off"):
            list(stalled[0])


def test_a_slow_reader_of_a_long_entry_is_not_dropped(service):
    end = b""
    with post(service, "export") as client, client.makefile("rb") as reply:
        while piece := reply.read(2**20):
            end = end[-1000:] + piece
            time.sleep(0.1)
    assert b'"type":"end"' in end


def test_a_stalled_upload_is_refused(service):
    with post(service, "load", length=1000) as client:
        assert client.recv(100).startswith(b"HTTP/1.1 408")
