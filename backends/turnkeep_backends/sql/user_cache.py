"""The one kind of cache that the SQL back end keeps of users' data."""

from collections.abc import Callable, Container, Hashable
from contextlib import AbstractContextManager
from typing import Generic, cast

from turnkeep_backends.sql.users import UserKey
from turnkeep_memory.search.cache import IndexCache, V


class UserCache(Generic[V]):
    """Holds each value under a `UserKey`, so that it can never serve another user or a restore."""

    def __init__(self) -> None:
        self._cache: IndexCache[V] = IndexCache()

    @property
    def max_bytes(self) -> int:
        return self._cache.max_bytes

    def use(
        self, user: UserKey, name: Hashable, create: Callable[[], V]
    ) -> AbstractContextManager[V]:
        """Lend the user's value of this name to one thread at a time."""
        return self._cache.use((user, name), create)

    def drop(self, user_ids: Container[int]) -> None:
        self._cache.drop(lambda key: cast(tuple[UserKey, Hashable], key)[0].id in user_ids)
