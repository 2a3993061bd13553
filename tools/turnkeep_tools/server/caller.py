"""Who is calling: what their key reaches, and what their calls cost."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from turnkeep._backend import Owner
from turnkeep._errors import QuotaError
from turnkeep_backends.sql.backend import Engine
from turnkeep_backends.sql.keys import Key, Keys, Unit
from turnkeep_tools.server.fields import ForUser


@dataclass(slots=True)
class Caller:
    engine: Engine
    keys: Keys
    key: Key
    exhausted: bool = False
    """Whether this request ran into one of the key's limits."""

    @property
    def home_tenant(self) -> str:
        """The tenant of routes that name none."""
        return self.key.tenant or self.engine.default_tenant()

    def tenant(self, tenant: str) -> str:
        """Return `tenant` if the key reaches it. Every tenant in a request comes through here."""
        if self.key.tenant not in (None, tenant):
            raise HTTPException(403, "This API key belongs to another tenant.")
        return tenant

    def owner(self, body: ForUser) -> Owner:
        return Owner(self.tenant(body.tenant_id), body.user_id)

    def reader(self, body: ForUser) -> Owner:
        """Return the owner, after counting a retrieval."""
        owner = self.owner(body)
        self.charge_retrieval()
        return owner

    def charge_add(self, count: int = 1) -> None:
        """Count adds, or raise `QuotaError`."""
        if count:
            self._charge("adds", count)

    def charge_retrieval(self) -> None:
        """Count a retrieval, or raise `QuotaError`."""
        self._charge("retrievals")

    def may_retrieve(self) -> bool:
        """Count a retrieval. False at the limit, where the MemorySync API answers with nothing."""
        try:
            self.charge_retrieval()
        except QuotaError:
            return False
        return True

    @contextmanager
    def atomically(self, owner: Owner) -> Iterator[None]:
        """Join a user's write with its charge, so that one over the limit is undone.

        Writing first tells a retry, which is free, from a write that has to be paid for.
        """
        with self.engine.tables.db.write() as tx:
            tx.queue_for(owner)
            yield

    def _charge(self, unit: Unit, count: int = 1) -> None:
        if not self.keys.charge(self.key, unit, count):
            self.exhausted = True
            raise QuotaError(f"This API key has used all of its {unit}.")


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


Calling = Annotated[Caller, Depends(_caller)]
