"""Each fault here would hold a call for many times its timeout, if only each wait were bounded."""

import socketserver
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from unittest.mock import patch

import pytest

import turnkeep
from tests.support.proxy import running_proxy
from tests.support.tcp import running_tcp_proxy
from turnkeep_backends.http.pacer import Pacer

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


@pytest.mark.backends("sqlite")
def test_a_busy_thread_holds_up_only_its_own_user_and_for_one_timeout(place):
    keep = place.connect(timeout=0.3, embedder=None)
    ann, bob = keep.user("ann"), keep.user("bob")
    ann.history.append("s", HELLO)
    thread = bob.thread("t", source="test")
    with ThreadPoolExecutor(1) as pool, thread.read() as view:
        view.memo["cached"] = True

        def elsewhere(call):
            return pool.submit(call).result(10)

        entries = elsewhere(lambda: list(keep.export()))
        assert elsewhere(ann.erase).turns == 1
        assert elsewhere(lambda: keep.load(entries)).stored
        with gives_up(within=3):
            elsewhere(lambda: bob.history.delete("t"))
        with gives_up(within=3):
            elsewhere(lambda: bob.history.update("t", remember=False))
    with thread.read(cached=True) as view:
        assert not view.memo


@pytest.mark.backends("sqlite", "postgres")
def test_exports_that_are_left_open_leave_connections_for_other_calls(place):
    ann = place.connect(timeout=1, embedder=None, worker=False).user("ann")
    with ExitStack() as exports:
        with pytest.raises(turnkeep.UnavailableError, match="exports are open"):
            for _ in range(20):
                next(exports.enter_context(closing(ann.export())))
        assert ann.history.append("s", HELLO)
    assert list(ann.export())


@pytest.mark.backends("http")
def test_a_tenants_stalled_exports_slow_neither_its_other_calls_nor_other_tenants(place, server):
    ann = place.connect().user("ann")
    # More than the sockets' buffers take, so that the server has to wait for the reader.
    ann.history.append("s", [{"role": "tool", "content": "x" * 100_000}] * 150)
    impatient = place.connect(timeout=1.5)
    with ExitStack() as stack, patch.object(Pacer, "refused") as refused:
        for _ in range(2):
            next(stack.enter_context(closing(ann.export())))
        with pytest.raises(turnkeep.UnavailableError, match="Too many exports"):
            next(impatient.user("ann").export())
        refused.assert_not_called()
        other = stack.enter_context(turnkeep.connect(server.url, api_key=server.new_key("other")))
        assert list(other.user("bob").export())
