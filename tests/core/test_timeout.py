"""Each fault here would hold a call for many times its timeout, if only each wait were bounded."""

import socketserver
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pytest

import turnkeep
from tests.support.proxy import running_proxy
from tests.support.tcp import running_tcp_proxy

HELLO = [{"role": "user", "content": "Hello"}]


@contextmanager
def gives_up(within):
    started = time.monotonic()
    with pytest.raises(turnkeep.UnavailableError):
        yield
    assert time.monotonic() - started < within


@pytest.mark.parametrize("start", [b"x-padding: ", b"content-length: 1000\r\n\r\n"])
async def test_a_server_that_drips_its_headers_or_its_body(start):
    class Drip(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(ConnectionError):
                self.request.sendall(b"HTTP/1.1 200 OK\r\n" + start)
                for _ in range(200):
                    self.request.sendall(b"1")
                    time.sleep(0.05)

    with socketserver.TCPServer(("127.0.0.1", 0), Drip) as server:
        threading.Thread(target=server.handle_request).start()
        url = f"http://127.0.0.1:{server.server_address[1]}"
        with turnkeep.connect(url, api_key="key", timeout=0.5) as keep, gives_up(within=3):
            await keep.user("ann").history.alist("s")


@pytest.mark.backends("http")
def test_the_requests_of_one_call_share_its_timeout_even_in_parallel(place):
    with running_proxy(place.url) as proxy:
        options = {**place.options, "embedder": None}
        with turnkeep.connect(proxy.url, **options) as keep:
            for number in range(30):
                keep.user("ann").history.append(f"s{number}", HELLO, extract=False)
        with turnkeep.connect(proxy.url, timeout=1, **options) as keep:
            proxy.fault("delay_reply", "/v1/history/list", seconds=0.6, times=100)
            with gives_up(within=3):
                keep.user("ann").history.sessions()


@pytest.mark.backends("postgres")
def test_the_statements_of_one_call_share_its_timeout(place):
    place.connect(embedder=None)
    with (
        running_tcp_proxy(place.url) as proxy,
        turnkeep.connect(proxy.url, timeout=1, worker=False, **place.options) as keep,
    ):
        proxy.delay = 0.3
        with gives_up(within=4):
            keep.user("ann").history.append("s", HELLO * 20)
        proxy.delay = 0
    assert place.connect().user("ann").history.list("s") == []


@pytest.mark.backends("sqlite")
def test_writers_in_line_for_a_locked_file_each_wait_one_timeout(place):
    ann = place.connect(timeout=0.5, worker=False).user("ann")

    def write(number):
        time.sleep(number / 20)
        with gives_up(within=2):
            ann.thread("t", source="test").update(lambda draft: draft.put("a", number))

    with closing(sqlite3.connect(place.url)) as other, ThreadPoolExecutor(10) as pool:
        other.execute("BEGIN IMMEDIATE")
        list(pool.map(write, range(10)))
    assert ann.keep._backend.tables.db.value("PRAGMA busy_timeout") == 500


@pytest.mark.backends("sqlite", "postgres")
def test_waiting_for_a_model_or_for_the_callers_code_does_not_count(place):
    def slowly(result):
        time.sleep(1.2)
        return result

    ann = place.connect(timeout=1, embedder=None, extractor=slowly).user("ann")
    ann.thread("t", source="test").update(lambda draft: draft.add("user", slowly("I am vegan.")))
    assert [fact.text for fact in ann.memory.list(wait=20)] == ["I am vegan."]
