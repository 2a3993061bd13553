"""The connection to a service: which kind it is, its tenant, and what calls to it have cost."""

import json
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple

from turnkeep._backend import Owner, Wait
from turnkeep._errors import AuthError, QuotaError
from turnkeep_backends import wire
from turnkeep_backends.http.transport import GatedError, Reply, Transport
from turnkeep_backends.meter import Meter
from turnkeep_backends.wire import parsing


class Service(IntEnum):
    """What answers at the URL. Each kind has all that those before it have."""

    VENDOR = 0
    """The MemorySync API."""
    GATED = 1
    """`turnkeep serve` behind a gateway that passes only that API's routes. Reads take options."""
    FIRST_RELEASE = 2
    """The first release's server, with its own routes for memory, erasure and jobs."""
    TURNKEEP = 3
    """`turnkeep serve`, with its own routes for everything."""


class _Identity(NamedTuple):
    service: Service
    tenant: str | None
    """None for a key that may not list projects, such as the vendor's evaluation keys."""


class Api:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.meter = Meter()
        self._identity: _Identity | None = None
        self.tenants: set[str] = set()
        """Those that this handle has written to. No route lists tenants."""
        self.reports_quota = False
        """Whether the last read said if the quota was used up, so that empty means empty."""

    @property
    def home_tenant(self) -> str:
        """The tenant that the key belongs to, as the vendor's adapters find it."""
        return self._identify().tenant or "default"

    @property
    def knows_tenant(self) -> bool:
        """If not, the routes that name no tenant reach other users than the ones that do."""
        return self._identify().tenant is not None

    @property
    def service(self) -> Service:
        return self._identify().service

    def _identify(self) -> _Identity:
        """Ask once, for free. Nothing undocumented is sent unless the service is Turnkeep's."""
        if self._identity is None:
            self._identity = self._ask_identity()
        return self._identity

    def _ask_identity(self) -> _Identity:
        try:
            projects = self.transport.request("GET", "/org/projects")
        except AuthError:
            return _Identity(Service.VENDOR, None)
        with parsing("The list of projects"):
            tenant = str((projects.body and projects.body[0].get("tenant_id")) or "default")
        is_turnkeep = wire.VERSION_HEADER in projects.headers
        return _Identity(self._probe(tenant) if is_turnkeep else Service.VENDOR, tenant)

    def _probe(self, tenant: str) -> Service:
        try:
            reply = self.call("jobs/wait", tenant, timeout=0)
        except GatedError:
            return Service.GATED
        return Service.TURNKEEP if wire.ROWS_HEADER in reply.headers else Service.FIRST_RELEASE

    def post(self, path: str, who: Owner | str, fields: Mapping[str, Any], **options: Any) -> Reply:
        """Send the fields that are not None, for a user or a tenant."""
        names = (
            {"tenant_id": who}
            if isinstance(who, str)
            else {"tenant_id": who.tenant, "user_id": who.user}
        )
        given = {name: value for name, value in fields.items() if value is not None}
        return self.transport.request("POST", path, names | given, **options)

    def call(self, route: str, who: Owner | str, *, waits: float = 0, **fields: Any) -> Reply:
        """Call one of Turnkeep's own routes, which may hold the request for `waits` seconds."""
        return self.post(f"{wire.PREFIX}/{route}", who, fields, waits=waits)

    def read(self, route: str, who: Owner | str, **fields: Any) -> Any:
        """Like `call` for a route that costs a retrieval. Return the body."""
        return self.retrieved(self.call(route, who, **fields))

    def retrieved(self, reply: Reply) -> Any:
        """Count a read and return its body."""
        quota = reply.headers.get(wire.QUOTA_HEADER)
        self.reports_quota = quota is not None
        if quota == "exhausted":
            raise QuotaError("The service's plan has no retrievals left.")
        self.meter.count(retrievals=1)
        return reply.body

    def options(self, wait: Wait | None = None, **asked: Any) -> dict[str, Any]:
        """Return the arguments of `post` that ask one of the MemorySync API's reads for more.

        They go in a header, which only Turnkeep's server knows, so they are empty for another.
        """
        if self.service is Service.VENDOR or not self.transport.passes_options:
            return {}
        asked |= waiting(wait) if wait else {}
        waits = asked.pop("waits", 0)
        header = json.dumps(asked, default=wire.to_json)
        return {"headers": {wire.OPTIONS_HEADER: header}, "waits": waits}

    def read_with(
        self, options: Mapping[str, Any], path: str, owner: Owner, fields: Mapping[str, Any]
    ) -> Any:
        """Make a read for the sake of its `options`. Return None if they do not reach a server."""
        if not options:
            return None
        reply = self.post(path, owner, fields, **options)
        body = self.retrieved(reply)
        return body if wire.OPTIONS_HEADER in reply.headers else None


def waiting(wait: Wait) -> dict[str, Any]:
    """Return the arguments of `Api.call` for a read that waits for the user's jobs."""
    seconds = min(wait.seconds, wire.MAX_WAIT)
    return {"wait": seconds, "except_session": wait.except_session, "waits": seconds}
