"""A bare client of the server, which adds nothing to a request but a key, a tenant and a user."""

import json
import uuid

import httpx

JSON = {"content-type": "application/json"}


class Api:
    def __init__(self, server, http: httpx.Client, **limits):
        self.tenant = f"tenant-{uuid.uuid4().hex[:8]}"
        self.key = server.new_key(self.tenant, **limits)
        self._server = server
        self._http = http

    @property
    def usage(self):
        used = self._server.usage(self.key)
        return used.adds, used.retrievals

    def request(self, method, path, *, headers=None, **options):
        headers = {"X-API-Key": self.key, **(headers or {})}
        return self._http.request(method, self._server.url + path, headers=headers, **options)

    def post(self, path, headers=None, **fields):
        body = json.dumps({"tenant_id": self.tenant, "user_id": "ann", **fields})
        return self.request("POST", path, content=body, headers=JSON | (headers or {}))

    def call(self, path, **fields):
        response = self.post(path, **fields)
        assert response.status_code == 200, response.text
        return response.json()

    def append(self, *turns, session_id="s", **fields):
        turns = [{"role": "user", "content": t} if isinstance(t, str) else t for t in turns]
        return self.call("/v1/history/append", session_id=session_id, turns=turns, **fields)

    def turns(self, session_id="s", **fields):
        return self.call("/v1/history/list", session_id=session_id, **fields)["items"]

    def put(self, key, value, namespace=("n",), **fields):
        fields = {"index": False, **fields}
        return self.call("/v1/state/put", namespace=namespace, key=key, value=value, **fields)

    def keys(self, **fields):
        return [item["key"] for item in self.call("/v1/state/list", **fields)["items"]]

    def settle(self):
        assert self.call("/turnkeep/v1/jobs/wait") == {"idle": True}
