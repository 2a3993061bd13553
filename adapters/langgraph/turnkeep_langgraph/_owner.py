"""Which user and thread a LangGraph call is about."""

from collections.abc import Callable, Mapping
from typing import TypeAlias
from uuid import UUID

from langchain_core.runnables import RunnableConfig

from turnkeep import Keep, User
from turnkeep.kit import DirectoryExchange, SharedCache, as_id, as_speaker, resolve_user_id
from turnkeep_langgraph._compat import RUNTIME_KEY

SOURCE = "langgraph"
_MAX_RUNS = 4096
_HOW_TO_SHARE = (
    "To share a thread on purpose, give all who use it one owner, as in "
    'TurnkeepSaver(keep, user=lambda config: "support-team"), or start it with no user_id.'
)

UserId: TypeAlias = User | str | int | UUID
UserOption: TypeAlias = UserId | Callable[[RunnableConfig], UserId | None] | None


def thread_id_of(config: RunnableConfig) -> str:
    return as_id(config.get("configurable", {}).get("thread_id"), "configurable.thread_id")


def is_in_run(config: RunnableConfig) -> bool:
    """Whether a running graph makes the call, rather than `get_state`, `update_state` or a user."""
    return RUNTIME_KEY in config.get("configurable", {})


def user_id_of(keep: Keep, config: RunnableConfig, user: UserOption = None) -> str | None:
    """Return the user whom a call names, or None.

    That is what `user` says if it is given, else `configurable.user_id`, else the `user_id` of
    the runtime context.
    """
    try:
        return resolve_user_id(keep, _configured if user is None else user, config)
    except KeyError:
        # A snapshot's config holds only the ids of its thread and checkpoint.
        return None


def _configured(config: RunnableConfig) -> object:
    configurable = config.get("configurable", {})
    if (user_id := configurable.get("user_id")) is not None:
        return user_id
    context = getattr(configurable.get(RUNTIME_KEY), "context", None)
    if isinstance(context, Mapping):
        return context.get("user_id")
    return getattr(context, "user_id", None)


class Threads:
    """Gives each call the exchange that it belongs to."""

    def __init__(self, keep: Keep, user: UserOption) -> None:
        self.directory = keep.directory(SOURCE)
        self._keep = keep
        self._user = user
        self._runs: SharedCache[tuple[str, str | None], DirectoryExchange] = SharedCache(_MAX_RUNS)

    def user_id(self, config: RunnableConfig) -> str | None:
        return user_id_of(self._keep, config, self._user)

    def speaker(self, config: RunnableConfig) -> str | None:
        """Return the user whom a call names. It does no I/O, which would reorder a run's writes."""
        named = _configured(config)
        if named is None:
            return self.user_id(config)
        return as_speaker(named.id if isinstance(named, User) else named)

    def exchange(self, config: RunnableConfig, *, fresh: bool = False) -> DirectoryExchange:
        """Return the exchange that a run's calls share, or for any other call a new one.

        A run reads its thread before it writes. `fresh` says the same of a call outside a run.
        """
        key, in_run = (thread_id_of(config), self.user_id(config)), is_in_run(config)
        if in_run and (exchange := self._runs.get(key)):
            return exchange
        exchange = DirectoryExchange(
            self.directory, key[0], user_id=key[1], fresh=fresh or in_run, hint=_HOW_TO_SHARE
        )
        return self._runs.setdefault(key, exchange) if in_run else exchange
