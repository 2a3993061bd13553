"""A loopback model provider that refuses what the real one refuses, and caches as it does.

def script(request):
    return "Sunny." if request.results else Call("weather", {"city": "Oslo"})

with Provider("anthropic", script) as provider:
    clients.langchain(provider).invoke("Hello")
    assert not provider.refused

The rules come from the providers' documentation, and the fields from their SDKs' types. A token
is four bytes.
"""

import json
import threading
import uuid
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.providers import chat_api, messages_api, responses_api
from tests.support.providers.prompts import Call, Reply, Request

DIALECTS = {
    "anthropic": messages_api,
    "chat": chat_api,
    "alternating": chat_api,
    "responses": responses_api,
}


class Provider:
    """Serves one of `DIALECTS` at `url` until its `with` block ends.

    `script` maps a `Request` to text, a `Call`, a list of calls or a `Reply`. `thinking` is put
    before a reply that has none, where the dialect can carry it. `allow` names rules to waive,
    for a framework that breaks them by itself. No prefix under `min_cached` tokens is cached.
    """

    def __init__(self, dialect, script=None, *, thinking="Let me see.", allow=(), min_cached=1024):
        self.dialect = dialect
        self.script = script or (lambda request: "Noted.")
        self.requests = []
        self._api = DIALECTS[dialect]
        self.model = self._api.MODEL
        self._thinking, self._allow, self._min_cached = thinking, allow, min_cached
        self._cache = set()
        self._lock = threading.Lock()

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    @property
    def refused(self):
        return [request for request in self.requests if request.faults]

    @property
    def extending_share(self):
        """The share of requests, after the first, that begin with the whole of the one before."""
        return sum(request.extends for request in self.requests[1:]) / (len(self.requests) - 1)

    @property
    def cached_share(self):
        cached = sum(request.cached_tokens for request in self.requests)
        return cached / sum(request.input_tokens for request in self.requests)

    def receive(self, body):
        """Check, log and answer the body of a request, as if it had come over HTTP."""
        request = Request(body, [])
        try:
            request.blocks = self._api.read(body)
            faults = list(self._api.check(body, request.blocks))
            if self.dialect == "alternating":
                faults += chat_api.check_alternation(body)
        except (LookupError, TypeError, AttributeError) as error:
            faults = [("malformed", f"The body is malformed: {error!r}")]
        request.faults = {rule: message for rule, message in faults if rule not in self._allow}
        with self._lock:
            before = self.requests[-1].blocks if self.requests else []
            request.extends = request.blocks[: len(before)] == before
            self.requests.append(request)
            if request.faults:
                return request
            request.cached_tokens = self._api.use_cache(
                request.blocks, self._cache, self._min_cached
            )
        request.reply = self._reply(self.script(request))
        return request

    def _reply(self, reply):
        if isinstance(reply, str):
            reply = Reply(reply)
        elif not isinstance(reply, Reply):
            reply = Reply(calls=[reply] if isinstance(reply, Call) else reply)
        calls = [replace(call, id=call.id or f"call_{_new_id()}") for call in reply.calls]
        return Reply(reply.text, calls, reply.thinking or self._thinking)


def _new_id():
    return uuid.uuid4().hex[:16]


class _Handler(BaseHTTPRequestHandler):
    # HTTP/1.0 closes each connection, so none outlives the event loop of an async client.
    protocol_version = "HTTP/1.0"

    def do_POST(self):
        provider = self.server.provider
        api = DIALECTS[provider.dialect]
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.partition("?")[0] != api.PATH:
            return self._refuse(404, f"This server answers {api.PATH}, not {self.path}")
        try:
            request = provider.receive(body)
        except Exception as error:
            return self._refuse(500, f"The script raised {error!r}")
        if request.faults:
            return self._refuse(400, "; ".join(request.faults.values()))
        answer = api.answer(request, _new_id())
        if not body.get("stream"):
            return self._send(200, json.dumps(answer))
        events = "".join(map(_event, api.stream(answer)))
        end = "data: [DONE]\n\n" if api is chat_api else ""
        return self._send(200, events + end, "text/event-stream")

    def _refuse(self, status, message):
        error = {"type": "invalid_request_error", "message": message}
        self._send(status, json.dumps({"type": "error", "error": error}))

    def _send(self, status, text, content_type="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(data := text.encode())))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


def _event(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"
