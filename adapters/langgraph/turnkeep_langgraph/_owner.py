"""Which user and thread a LangGraph call is about."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias, TypeVar
from uuid import UUID

from langchain_core.runnables import RunnableConfig

from turnkeep import Keep, OwnershipError, Thread, User, ValidationError
from turnkeep_langgraph._beta import RUNTIME_KEY

SOURCE = "langgraph"
_MAX_OPEN = 1024

Found = TypeVar("Found", bound=Thread | None)
UserId: TypeAlias = User | str | int | UUID
UserOption: TypeAlias = UserId | Callable[[RunnableConfig], UserId | None] | None


def checked_keep(keep: object) -> Keep:
    if not isinstance(keep, Keep):
        raise ValidationError(
            f"keep must come from turnkeep.connect(), not be a {type(keep).__name__}"
        )
    return keep


def as_id(value: object, what: str) -> str:
    """Return a thread's or a user's id as text."""
    if isinstance(value, bool) or not isinstance(value, str | int | UUID):
        raise ValidationError(
            f"{what} must be a string, an integer or a UUID, not {type(value).__name__}"
        )
    return str.__str__(value) if isinstance(value, str) else str(value)


def thread_id_of(config: RunnableConfig) -> str:
    return as_id(config.get("configurable", {}).get("thread_id"), "configurable.thread_id")


def user_id_of(keep: Keep, config: RunnableConfig, user: UserOption = None) -> str | None:
    """Return the user whom a call names, or None.

    That is what `user` says if it is given, else `configurable.user_id`, else the `user_id` of
    the runtime context.
    """
    found: object = user
    if user is None:
        found = _configured(config)
    elif callable(user):
        try:
            found = user(config)
        except KeyError:
            # A snapshot's config holds only the ids of its thread and checkpoint.
            found = None
    if isinstance(found, User):
        if found != keep.user(found.id):
            raise ValidationError(
                "user= gave a user of another Keep or tenant. Thread ids are unique within a "
                "tenant, so each tenant needs its own turnkeep.connect(tenant=...)."
            )
        return found.id
    return None if found is None else as_id(found, "user_id")


def _configured(config: RunnableConfig) -> object:
    configurable = config.get("configurable", {})
    if (user_id := configurable.get("user_id")) is not None:
        return user_id
    context = getattr(configurable.get(RUNTIME_KEY), "context", None)
    if isinstance(context, Mapping):
        return context.get("user_id")
    return getattr(context, "user_id", None)


@contextmanager
def explaining_ownership() -> Iterator[None]:
    """Add to an `OwnershipError` how to share a thread on purpose."""
    try:
        yield
    except OwnershipError as error:
        raise OwnershipError(
            f"{error} To share a thread on purpose, give all who use it one owner, as in "
            'TurnkeepSaver(keep, user=lambda config: "support-team"), or start it with no user_id.'
        ) from None


class Call(NamedTuple):
    thread_id: str
    user_id: str | None
    in_run: bool
    """Whether a running graph makes it. A run reads its thread before it writes."""


class Threads:
    """Finds the thread that a call may use. A run's writes reuse what its read found."""

    def __init__(self, keep: Keep, user: UserOption) -> None:
        self.directory = keep.directory(SOURCE)
        self._keep = keep
        self._user = user
        self._open: OrderedDict[Call, Thread] = OrderedDict()

    def user_id(self, config: RunnableConfig) -> str | None:
        return user_id_of(self._keep, config, self._user)

    def call(self, config: RunnableConfig) -> Call:
        thread_id = thread_id_of(config)
        return Call(thread_id, self.user_id(config), RUNTIME_KEY in config["configurable"])

    def find(self, call: Call, *, cached: bool = False) -> Thread | None:
        return (cached and self._open.get(call)) or self._ask(self.directory.find, call, cached)

    def claim(self, call: Call, *, cached: bool = False) -> Thread:
        return (cached and self._open.get(call)) or self._ask(self.directory.claim, call, cached)

    def already_read(self, config: RunnableConfig) -> Thread | None:
        """Find a thread, without asking the store again if a run is loading it."""
        call = self.call(config)
        return self.find(call, cached=call.in_run)

    def _ask(self, look_up: Callable[..., Found], call: Call, cached: bool) -> Found:
        with explaining_ownership():
            thread = look_up(call.thread_id, user_id=call.user_id, cached=cached)
        self._open.pop(call, None)
        if thread is not None and call.in_run:
            self._open[call] = thread
            if len(self._open) > _MAX_OPEN:
                self._open.popitem(last=False)
        return thread
