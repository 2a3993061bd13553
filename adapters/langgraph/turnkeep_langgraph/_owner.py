"""Which user and thread a LangGraph call is about."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeAlias
from uuid import UUID

from langchain_core.runnables import RunnableConfig

from turnkeep import Keep, OwnershipError, User, ValidationError
from turnkeep_langgraph._beta import RUNTIME_KEY

SOURCE = "langgraph"

UserId: TypeAlias = User | str | int | UUID
UserOption: TypeAlias = UserId | Callable[[RunnableConfig], UserId | None] | None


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
