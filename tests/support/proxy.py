"""A loopback proxy that makes our server look like the vendor's, counts traffic and adds faults.

with running_proxy(server.url, latency=0.05) as proxy:
    proxy.fault("drop_reply", "/v1/history/append")
    keep = turnkeep.connect(proxy.url, api_key=key)
"""

import http.client
import json
import random
import re
import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

MAX_VALUE_BYTES = 64 * 1024
PROBE = "/turnkeep/v1/jobs/wait"
FAULTS = ("drop_request", "drop_reply", "repeat", "delay_request", "delay_reply", "unavailable")

_WHO = "tenant_id user_id "
# What the vendor's SDK and adapters send, by method and path.
DOCUMENTED = {
    "GET /org/projects": "",
    "POST /v1/history/append": _WHO + "session_id source turns extract metadata",
    "POST /v1/history/list": _WHO + "session_id source limit",
    "POST /v1/history/delete": _WHO + "session_id ids source delete_derived_facts",
    "POST /v1/state/put": _WHO
    + "namespace key value source index text extract replace_derived_facts metadata",
    "POST /v1/state/get": _WHO + "namespace key source",
    "POST /v1/state/list": _WHO + "namespace_prefix source limit offset",
    "POST /v1/state/search": _WHO + "query namespace_prefix source limit",
    "POST /v1/state/delete": _WHO + "namespace keys source delete_derived_facts",
    "POST /v1/state/namespaces": _WHO + "source prefix max_depth limit offset",
    "POST /v1/memory/add_turn": _WHO + "source text sync_embed role speaker occurred_at metadata",
    "POST /v1/memory/recall": _WHO + "prompt k types",
    "POST /v1/memory/query": _WHO + "prompt k",
    "GET /v1/memory/[^/]+/[^/]+/list": "limit offset",
    "POST /memory/add": "text source client_ref tags importance session_id metadata end_user_id",
    "POST /memory/query": "query k",
    "(GET|PATCH) /memory/[0-9]+": "tags importance",
    "DELETE /memory/forget": "memory_ids reason filters dry_run",
}
_TURN_FIELDS = {"role", "content", "seq", "occurred_at", "payload", "idempotency_key"}
_HEADERS = {"x-api-key", "x-project-id", "x-end-user-id"}
_HOP_HEADERS = {"connection", "content-length", "date", "host", "server", "transfer-encoding"}
_UNSAFE = re.compile("[\0\ud800-\udfff]")


@dataclass
class Seen:
    """One request that reached the proxy."""

    method: str
    path: str
    body: object = field(repr=False)
    headers: dict = field(repr=False)
    bytes: int
    """Of its body and its reply's."""


@dataclass
class _Rule:
    action: str | Callable
    path: str
    times: int
    skip: int
    options: dict


class Proxy:
    def __init__(self, upstream, *, strict, disguise, latency):
        self.upstream = urlsplit(upstream).netloc
        self.url = None
        self.strict = strict
        """Whether to refuse what the vendor does not document."""
        self.disguise = disguise
        """Whether to remove the headers by which a client knows Turnkeep's server."""
        self.dropped_headers = set()
        """Those of a request or a reply, in lower case, that are not passed on."""
        self.latency = latency
        self.requests = []
        self.rejected = []
        self.faults = 0
        self._rules = []
        self._chaos = None
        self._lock = threading.Lock()

    @property
    def bytes(self):
        return sum(request.bytes for request in self.requests)

    def count(self, path):
        return sum(request.path == path for request in self.requests)

    def reset(self):
        """Start counting again."""
        self.requests = []

    def fault(self, action, path="", *, times=1, skip=0, **options):
        """Act on the next `times` requests whose path starts with `path`, after `skip` of them.

        `action` is one of `FAULTS` (the delays take `seconds`), `"answer"` (with `status`, and
        optionally `body` and `headers`), or a function to call before the request goes on.
        """
        with self._lock:
            self._rules.append(_Rule(action, path, times, skip, options))

    def chaos(self, rate, *, seed=0, actions=FAULTS):
        """Give this share of all requests a random fault. A rate of 0 ends it."""
        self._chaos = rate, random.Random(seed), actions

    def heal(self):
        with self._lock:
            self._rules, self._chaos = [], None

    def choose(self, path):
        with self._lock:
            for rule in self._rules:
                if rule.times and path.startswith(rule.path):
                    rule.skip -= 1
                    if rule.skip < 0:
                        rule.times -= 1
                        self.faults += 1
                        return rule.action, rule.options
            if self._chaos and self._chaos[1].random() < self._chaos[0]:
                self.faults += 1
                return self._chaos[1].choice(self._chaos[2]), {}
        return None, {}


def objection(method, path, fields):
    """Return why the vendor might refuse a request, or None."""
    route = f"{method} {path}"
    allowed = next((v for k, v in DOCUMENTED.items() if re.fullmatch(k, route)), None)
    if allowed is None:
        return f"{route} is not documented"
    turns = fields.get("turns", [])
    unknown = fields.keys() - set(allowed.split()) | {k for t in turns for k in t} - _TURN_FIELDS
    if unknown:
        return f"{route} has no field {sorted(unknown)}"
    values = [fields.get("value"), fields.get("text"), *turns]
    if any(len(json.dumps(value)) > MAX_VALUE_BYTES for value in values):
        return f"{route} has a value of over 64 KiB"
    if path == "/v1/state/search" and len(fields.get("query", "")) > 4000:
        return f"{route} has a query of over 4,000 characters"
    if _is_unsafe(fields):
        return f"{route} has a NUL or a lone surrogate"
    return None


def _is_unsafe(value):
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return any(map(_is_unsafe, value))
    return isinstance(value, str) and bool(_UNSAFE.search(value))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.open.add(self.connection)
        upstream = http.client.HTTPConnection(self.server.proxy.upstream, timeout=120)
        with closing(upstream) as self.upstream, suppress(OSError, http.client.HTTPException):
            super().handle()
        self.server.open.discard(self.connection)

    def relay(self):
        proxy, target = self.server.proxy, urlsplit(self.path)
        length = int(self.headers.get("content-length", 0))
        if len(data := self.rfile.read(length)) < length:
            raise ConnectionError
        body = json.loads(data) if data else {}
        sent = {name.lower(): value for name, value in self.headers.items()}
        proxy.requests.append(seen := Seen(self.command, target.path, body, sent, len(data)))
        if proxy.strict and (why := self.objection(target, body)):
            # A client that can see that the server is Turnkeep's asks once for its own routes.
            if proxy.disguise or target.path != PROBE:
                proxy.rejected.append(why)
            return self.answer(400, {"detail": why})

        time.sleep(proxy.latency)
        action, options = proxy.choose(target.path)
        if callable(action):
            action()
        elif action in ("answer", "unavailable"):
            return self.answer(**{"status": 503} | options)
        elif action == "drop_request":
            raise ConnectionError
        elif action == "delay_request":
            time.sleep(options.get("seconds", 0.05))
        elif action == "repeat":
            self.forward(data)
        status, headers, reply = self.forward(data)
        seen.bytes += len(reply)
        if action == "drop_reply":
            raise ConnectionError
        if action == "delay_reply":
            time.sleep(options.get("seconds", 0.05))
        return self.answer(status, reply, headers)

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = relay

    def objection(self, target, body):
        extra = {name.lower() for name in self.headers if name.lower().startswith("x-")} - _HEADERS
        if extra and self.server.proxy.disguise:
            return f"the headers {sorted(extra)} are not documented"
        return objection(self.command, target.path, body | parse_qs(target.query))

    def forward(self, data):
        dropped = _HOP_HEADERS | self.server.proxy.dropped_headers
        headers = {k: v for k, v in self.headers.items() if k.lower() not in dropped}
        # The server closes a connection that has been idle for some seconds.
        if time.monotonic() - getattr(self, "used_at", 0) > 1:
            self.upstream.close()
        self.upstream.request(self.command, self.path, data or None, headers)
        response = self.upstream.getresponse()
        reply, self.used_at = response.read(), time.monotonic()
        hidden = ("x-turnkeep-",) if self.server.proxy.disguise else ()
        kept = {
            name: value
            for name, value in response.getheaders()
            if name.lower() not in dropped and not name.lower().startswith(hidden)
        }
        return response.status, kept, reply

    def answer(self, status, body=b"", headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**(headers or {}), "content-length": len(data)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def running_proxy(upstream, *, strict=True, disguise=True, latency=0.0):
    """Yield a `Proxy` in front of the server at `upstream`. Fail if it refused any request."""
    proxy = Proxy(upstream, strict=strict, disguise=disguise, latency=latency)
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.proxy, server.open = proxy, set()
        proxy.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy
        finally:
            server.shutdown()
            for connection in list(server.open):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
    assert not proxy.rejected, proxy.rejected
