"""A service that shows only what the vendor documents, with our server behind it."""

import uuid
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx
import pytest

import turnkeep
from tests.support.proxy import running_proxy
from turnkeep_backends.http import transport
from turnkeep_backends.packed.layout import CLIENT_SOURCE


class Service:
    def __init__(self, server, proxy, keeps):
        self.server = server
        self.proxy = proxy
        self.tenant = f"test_{uuid.uuid4().hex}"
        self.key = self.new_key()
        self._keeps = keeps

    def new_key(self, **limits):
        return self.server.new_key(tenant=self.tenant, **limits)

    def connect(self, **options):
        """Return a Keep that shares nothing with another, as if in a process of its own."""
        defaults = {"url": self.proxy.url, "api_key": self.key, "embedder": None}
        return self._keeps.enter_context(turnkeep.connect(**defaults | options))

    def user(self, name="ann", **options):
        return self.connect(**options).user(name)

    def direct(self, **options):
        """Return a Keep that can see that the server is Turnkeep's."""
        return self.connect(url=self.server.url, **options)

    def reveal(self):
        """Let the proxy pass everything, so that clients use the server's own routes."""
        self.proxy.strict = self.proxy.disguise = False

    def stored(self, user="ann"):
        """Return the user through a direct connection to the server's database."""
        return self.server.keep._any_user(user, self.tenant)

    def internal_items(self, user="ann"):
        """Return the packs, parts and registry entries under a user."""
        return self.stored(user).state.list(source=CLIENT_SOURCE, limit=None)

    def post(self, path, **body):
        body = {"tenant_id": self.tenant, "user_id": "ann", **body}
        headers = {"x-api-key": self.key}
        reply = httpx.post(self.server.url + path, json=body, headers=headers, verify=False)
        return reply.raise_for_status().json()

    @contextmanager
    def bill(self):
        """Yield what the block costs, as the server counts it."""
        cost, before = SimpleNamespace(), self.server.usage(self.key)
        self.proxy.reset()
        yield cost
        after = self.server.usage(self.key)
        cost.adds, cost.retrievals = after.adds - before.adds, after.retrievals - before.retrievals
        cost.bytes = self.proxy.bytes


@pytest.fixture
def service(server, monkeypatch):
    monkeypatch.setattr(transport, "FIRST_PAUSE", 0.001)
    with running_proxy(server.url) as proxy, ExitStack() as keeps:
        yield Service(server, proxy, keeps)
        proxy.heal()


@pytest.fixture
def proxy(service):
    return service.proxy
