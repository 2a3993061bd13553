"""The connection and the identity that `History`, `State` and `Memory` share."""

from typing import Self

from turnkeep._backend import Backend, Owner
from turnkeep._recalls import Recalls
from turnkeep.threads.cache import ThreadCache


class Scope:
    """A `Keep`'s back end and caches, bound to one user."""

    __slots__ = ("_tenant", "backend", "recalls", "threads", "user")

    def __init__(
        self,
        backend: Backend,
        threads: ThreadCache,
        recalls: Recalls,
        tenant: str | None,
        user: str,
    ) -> None:
        self.backend = backend
        self.threads = threads
        self.recalls = recalls
        self._tenant = tenant
        self.user = user

    @property
    def owner(self) -> Owner:
        # A service names the default tenant, so it is not asked until a call needs it.
        return Owner(self._tenant or self.backend.default_tenant(), self.user)

    @property
    def names(self) -> tuple[str | None, str]:
        """The tenant as it was given and the user, which unlike `owner` never asks a service."""
        return self._tenant, self.user

    def of(self, user: str, tenant: str | None = None) -> "Scope":
        """Return the scope of another user on the same connection."""
        return Scope(self.backend, self.threads, self.recalls, tenant or self._tenant, user)

    def __deepcopy__(self, memo: object) -> Self:
        return self
